/* Holds compiled code against the interpreter. */
#include "tests/inductor/agreement.h"

#include "runtime/step.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    char text[24];
} name;

static name numbered(const char *stem, int number)
{
    name made;
    snprintf(made.text, sizeof made.text, "%s%d", stem, number);
    return made;
}

reel_tensor *parameter(recording *on, reel_shape shape)
{
    return reel_param(on->tape, numbered("x", on->parameters++).text, on->dtype, shape,
                      reel_init_normal(0, 1));
}

static void add_output(recording *on, reel_tensor *y)
{
    reel_output(reel_cast(y, REEL_F32), numbered("y", on->results++).text);
}

void expect_same(recording *on, reel_tensor *y)
{
    add_output(on, y);
    reel_tensor *wide = reel_cast(y, REEL_F32);
    reel_tensor *weights = reel_rand(on->tape, REEL_F32, reel_shape_of(y));
    reel_tensor *term = reel_sum_all(reel_mul(wide, reel_add_scalar(weights, -0.25)));
    on->loss = on->loss ? reel_add(on->loss, term) : term;
}

static reel_step *compile_side(reel_context *ctx, void (*record)(recording *on), reel_dtype dtype,
                               const reel_compile_options *options, int *results)
{
    recording on = {.tape = reel_tape_new(ctx), .dtype = dtype};
    record(&on);
    for (int i = 0; i < on.parameters; i++)
        add_output(&on, reel_grad(on.loss, reel_variable(on.tape, numbered("x", i).text)));
    *results = on.results;
    reel_step *step = reel_compile(on.tape, options);
    assert_ok(ctx);
    return step;
}

static void compare_output(reel_step *const *steps, const char *output, double tolerance)
{
    reel_tensor_info info;
    assert_int_equal(reel_describe_output(steps[0], output, &info), REEL_OK);
    float *values[2];
    for (int side = 0; side < 2; side++) {
        values[side] = malloc(info.bytes + 1);
        assert_int_equal(reel_fetch(steps[side], output, values[side], info.bytes), REEL_OK);
    }
    double error = relative_error(values[0], values[1], info.bytes / sizeof(float));
    free(values[0]);
    free(values[1]);
    if (!(error <= tolerance))
        fail_msg("%s, of %zu elements, is off by %g", output, info.bytes / sizeof(float), error);
}

static void verify_programs(reel_step *step)
{
    FOR_EACH (each, step->variants)
        if ((*each)->program)
            program_verify((*each)->program, &step->memory);
    assert_ok(step->context);
}

void check_agreement(void (*record)(recording *on), agreement how)
{
    reel_context *contexts[] = {test_open(5),
                                reel_open(&(reel_options){.device = "cpu", .seed = 5})};
    reel_compile_options plain = {.mode = REEL_EAGER, .precision = how.options.precision};
    int results;
    reel_step *steps[] = {compile_side(contexts[0], record, how.dtype, &how.options, &results),
                          compile_side(contexts[1], record, how.dtype, &plain, &results)};
    verify_programs(steps[0]);
    for (int turn = 0; turn < (how.size_count ? how.size_count : 2); turn++) {
        for (int side = 0; side < 2; side++) {
            if (how.size_count)
                reel_resize(steps[side], "n", how.sizes[turn]);
            reel_run(steps[side]);
            reel_wait(contexts[side]);
            assert_ok(contexts[side]);
        }
        for (int i = 0; i < results; i++)
            compare_output(steps, numbered("y", i).text, how.tolerance);
    }
    reel_close(contexts[0]);
    reel_close(contexts[1]);
}
