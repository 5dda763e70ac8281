#include "tests/faults/sheet.h"

#include "core/dtype.h"

#include <stdlib.h>

static const reel_mode modes[] = {REEL_EAGER, REEL_NO_GRAPH, REEL_DEFAULT};

static numbers kept(sheet *on, numbers values)
{
    values.items = arena_copy(&on->memory, values.items, (size_t)values.count * sizeof(double));
    return values;
}

reel_tensor *given(sheet *on, reel_dtype dtype, reel_shape shape, numbers values)
{
    entry input = {arena_printf(&on->memory, "x%d", on->inputs.count), dtype, kept(on, values), 0};
    LIST_PUSH(&on->memory, on->inputs, input);
    reel_shape repeated = {shape.rank + 1, {on->copies}};
    for (int axis = 0; axis < shape.rank; axis++)
        repeated.sizes[axis + 1] = shape.sizes[axis];
    return reel_input(on->tape, input.name, dtype, repeated);
}

void expect_at(sheet *on, reel_tensor *x, double tolerance, numbers values, int line)
{
    const char *name = arena_printf(&on->memory, "output %d, of line %d", on->outputs.count, line);
    LIST_PUSH(&on->memory, on->outputs,
              (entry){name, reel_dtype_of(x), kept(on, values), tolerance});
    reel_output(x, name);
}

static void feed(reel_step *step, const entry *input)
{
    reel_tensor_info info = {0};
    reel_describe_input(step, input->name, &info);
    void *data = malloc(info.bytes + 1);
    assert_non_null(data);
    for (int64_t i = 0; i < (int64_t)(info.bytes / dtype_bytes(input->dtype)); i++) {
        scalar value = {.real = input->values.items[i % input->values.count]};
        scalar_store(data, input->dtype, i, scalar_cast(value, REEL_F64, input->dtype));
    }
    reel_feed(step, input->name, data, info.bytes);
    free(data);
}

static void compare(reel_step *step, const entry *output)
{
    reel_tensor_info info = {0};
    assert_int_equal(reel_describe_output(step, output->name, &info), REEL_OK);
    int64_t count = (int64_t)(info.bytes / dtype_bytes(output->dtype));
    assert_true(count > 0 && count % output->values.count == 0);
    void *data = malloc(info.bytes + 1);
    assert_int_equal(reel_fetch(step, output->name, data, info.bytes), REEL_OK);
    for (int64_t i = 0; i < count; i++) {
        double actual =
            scalar_cast(scalar_load(data, output->dtype, i), output->dtype, REEL_F64).real;
        double expected = output->values.items[i % output->values.count];
        if (!is_close(actual, expected, output->tolerance))
            fail_msg("%s: element %lld is %.9g, not %.9g", output->name, (long long)i, actual,
                     expected);
    }
    free(data);
}

static void run_with(reel_context *ctx, reel_step *step, const sheet *on, int64_t copies)
{
    reel_resize(step, "copies", copies);
    FOR_EACH (input, on->inputs)
        feed(step, input);
    reel_run(step);
    reel_run(step);
    reel_wait(ctx);
    assert_ok(ctx);
    FOR_EACH (output, on->outputs)
        compare(step, output);
}

void check_sheet(void (*record)(sheet *on), int64_t most_copies)
{
    error_slot error = {0};
    reel_context *ctx = test_open(0);
    sheet on = {.memory.error = &error, .tape = reel_tape_new(ctx)};
    on.copies = reel_dim(on.tape, "copies", most_copies);
    record(&on);
    for (int i = 0; i < COUNT_OF(modes); i++) {
        reel_step *step = reel_compile(on.tape, &(reel_compile_options){.mode = modes[i]});
        run_with(ctx, step, &on, 1);
        if (modes[i] == REEL_DEFAULT)
            run_with(ctx, step, &on, most_copies);
        reel_step_free(step);
    }
    reel_close(ctx);
    arena_release(&on.memory);
}

void in_every_mode(void (*check)(reel_context *ctx, reel_tape *tape,
                                 const reel_compile_options *how))
{
    for (int i = 0; i < COUNT_OF(modes); i++) {
        reel_context *ctx = test_open(0);
        check(ctx, reel_tape_new(ctx), &(reel_compile_options){.mode = modes[i]});
        assert_ok(ctx);
        reel_close(ctx);
    }
}
