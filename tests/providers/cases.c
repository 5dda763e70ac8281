/* The device under test against the interpreter. */
#include "tests/providers/cases.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    char text[16];
} numbered_name;

static numbered_name name_of(int number)
{
    numbered_name name;
    (void)snprintf(name.text, sizeof name.text, "%d", number);
    return name;
}

/* A variable at the dim's bound, cut to the shape. */
static reel_tensor *some_values(recording *on, reel_dtype dtype, reel_shape shape, reel_init init)
{
    reel_shape most = shape;
    for (int axis = 0; axis < shape.rank; axis++)
        most.sizes[axis] =
            on->bound && shape.sizes[axis] == on->length ? on->bound : shape.sizes[axis];
    reel_tensor *values = reel_state(on->tape, name_of(on->variables++).text, dtype, most, init);
    for (int axis = 0; axis < shape.rank; axis++)
        if (most.sizes[axis] != shape.sizes[axis])
            values = reel_slice(values, axis, 0, on->length, 1);
    return values;
}

reel_tensor *some_reals(recording *on, reel_dtype dtype, reel_shape shape)
{
    return some_values(on, dtype, shape, reel_init_normal(0, 1));
}

reel_tensor *some_indices(recording *on, int64_t limit, reel_shape shape)
{
    return reel_cast(some_values(on, REEL_F64, shape, reel_init_uniform(0, (double)limit)),
                     REEL_I64);
}

void compare(recording *on, reel_tensor *x)
{
    reel_output(reel_cast(x, REEL_F64), name_of(on->outputs++).text);
}

void compare_with_gradients(recording *on, reel_tensor *y, reel_tensor *const *of, int count)
{
    reel_tensor *upstream = some_reals(on, reel_dtype_of(y), reel_shape_of(y));
    compare(on, y);
    for (int i = 0; i < count; i++)
        compare(on, reel_grad_with(y, upstream, of[i]));
}

static reel_step *compile(reel_context *ctx, const test_case *which, reel_mode mode, int *outputs)
{
    recording on = {.tape = reel_tape_new(ctx), .bound = which->lengths[0]};
    if (on.bound)
        on.length = reel_dim(on.tape, "length", on.bound);
    which->record(&on, which->data);
    *outputs = on.outputs;
    reel_step *step = reel_compile(
        on.tape, &(reel_compile_options){.mode = mode, .deterministic = which->deterministic});
    assert_ok(ctx);
    return step;
}

static double *fetch(reel_context *ctx, reel_step *step, int output, size_t *count)
{
    reel_tensor_info info;
    reel_describe_output(step, name_of(output).text, &info);
    double *values = malloc(info.bytes + 1);
    reel_fetch(step, name_of(output).text, values, info.bytes);
    assert_ok(ctx);
    *count = info.bytes / sizeof *values;
    return values;
}

void check_case(const test_case *which)
{
    reel_context *contexts[] = {test_open(1), reel_open(&(reel_options){"cpu", .seed = 1})};
    int outputs = 0;
    reel_step *steps[] = {compile(contexts[0], which, REEL_DEFAULT, &outputs),
                          compile(contexts[1], which, REEL_EAGER, &outputs)};
    assert_true(outputs > 0);
    for (const int64_t *length = which->lengths;; length++) {
        for (int side = 0; side < 2; side++) {
            if (which->lengths[0])
                reel_resize(steps[side], "length", *length);
            reel_run(steps[side]);
        }
        for (int output = 0; output < outputs; output++) {
            size_t count = 0;
            double *actual = fetch(contexts[0], steps[0], output, &count);
            double *expected = fetch(contexts[1], steps[1], output, &count);
            for (size_t i = 0; i < count; i++)
                if (!is_close(actual[i], expected[i], which->tolerance))
                    fail_msg("length %lld, output %d[%zu]: %.9g is not %.9g", (long long)*length,
                             output, i, actual[i], expected[i]);
            free(actual);
            free(expected);
        }
        if (!*length)
            break;
    }
    reel_close(contexts[0]);
    reel_close(contexts[1]);
}
