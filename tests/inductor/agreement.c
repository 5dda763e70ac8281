/* Holds compiled code against the interpreter. */
#include "tests/inductor/agreement.h"

#include "core/clock.h"
#include "runtime/context/context.h"
#include "tests/support/programs.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

int64_t dim_n(recording *on, int64_t most)
{
    on->most_n = most;
    return on->n = reel_dim(on->tape, "n", most);
}

/* A variable at the dim's bound, cut to the shape. */
static reel_tensor *some_values(recording *on, reel_dtype dtype, reel_shape shape, reel_init init)
{
    reel_shape most = shape;
    for (int axis = 0; axis < shape.rank; axis++)
        most.sizes[axis] = shape.sizes[axis] == on->n ? on->most_n : shape.sizes[axis];
    reel_tensor *values = reel_state(on->tape, numbered("s", on->states++).text, dtype, most, init);
    for (int axis = 0; axis < shape.rank; axis++)
        if (most.sizes[axis] != shape.sizes[axis])
            values = reel_slice(values, axis, 0, on->n, 1);
    return values;
}

reel_tensor *some_reals(recording *on, reel_dtype dtype, reel_shape shape)
{
    return some_values(on, dtype, shape, reel_init_normal(0, 1));
}

reel_tensor *some_indices(recording *on, int64_t limit, reel_shape shape)
{
    reel_init below_limit = reel_init_uniform(0, (double)limit);
    return reel_cast(some_values(on, REEL_F64, shape, below_limit), REEL_I64);
}

void expect_result(recording *on, reel_tensor *y)
{
    reel_output(reel_cast(y, REEL_F32), numbered("y", on->results++).text);
}

void expect_gradients(recording *on, reel_tensor *y, reel_tensor *const *sources, int count)
{
    reel_tensor *upstream = some_reals(on, reel_dtype_of(y), reel_shape_of(y));
    expect_result(on, y);
    for (int i = 0; i < count; i++)
        expect_result(on, reel_grad_with(y, upstream, sources[i]));
}

void expect_same(recording *on, reel_tensor *y)
{
    expect_result(on, y);
    reel_tensor *wide = reel_cast(y, REEL_F32);
    reel_tensor *weights = reel_rand(on->tape, REEL_F32, reel_shape_of(y));
    reel_tensor *term = reel_sum_all(reel_mul(wide, reel_add_scalar(weights, -0.25)));
    on->loss = on->loss ? reel_add(on->loss, term) : term;
}

void expect_parameter_gradients(recording *on)
{
    for (int i = 0; i < on->parameters; i++)
        expect_result(on, reel_grad(on->loss, reel_variable(on->tape, numbered("x", i).text)));
}

static reel_step *compile_side(reel_context *ctx, void (*record)(recording *on), reel_dtype dtype,
                               const reel_compile_options *options, int *results)
{
    recording on = {.tape = reel_tape_new(ctx), .dtype = dtype};
    record(&on);
    expect_parameter_gradients(&on);
    *results = on.results;
    reel_step *step = reel_compile(on.tape, options);
    assert_ok(ctx);
    return step;
}

void compare_output(reel_step *const *steps, const char *output, const agreement *how)
{
    reel_tensor_info info;
    assert_int_equal(reel_describe_output(steps[0], output, &info), REEL_OK);
    float *values[2];
    for (int side = 0; side < 2; side++) {
        values[side] = malloc(info.bytes + 1);
        assert_int_equal(reel_fetch(steps[side], output, values[side], info.bytes), REEL_OK);
    }
    size_t count = info.bytes / sizeof(float);
    if (how->each_element)
        assert_floats_close(values[0], values[1], count, how->tolerance);
    double error = how->each_element ? 0 : relative_error(values[0], values[1], count);
    free(values[0]);
    free(values[1]);
    if (!(error <= how->tolerance))
        fail_msg("%s, of %zu elements, is off by %g", output, count, error);
}

typedef struct {
    int contests, dropped;
} tuning_tally;

/* A contest's line gives a time for each candidate, and one candidate alone is no contest. */
static void tally_tuning(reel_log_level level, const char *message, void *user)
{
    tuning_tally *tally = user;
    const char *first_time = strstr(message, " us");
    tally->contests += strstr(message, "tuning ") && first_time && strstr(first_time + 1, " us");
    if (level == REEL_LOG_WARNING && strstr(message, "dropped")) {
        print_error("%s\n", message);
        tally->dropped++;
    }
}

/* Verdicts are cached for each model of device, and a cached one would be taken without a trial. */
static void forget_verdicts(device *on)
{
    size_t used = strlen(on->model);
    snprintf(on->model + used, sizeof on->model - used, " at %.6f", clock_seconds());
}

void check_agreement(void (*record)(recording *on), agreement how)
{
    reel_context *contexts[] = {test_open(5),
                                reel_open(&(reel_options){.device = "cpu", .seed = 5})};
    reel_compile_options plain = {.mode = REEL_EAGER,
                                  .precision = how.options.precision,
                                  .fp8_least_size = how.options.fp8_least_size};
    int results;
    tuning_tally tally = {0};
    forget_verdicts(contexts[0]->device);
    if (how.hold_back)
        how.hold_back(&contexts[0]->device->target);
    contexts[0]->options.log = tally_tuning;
    contexts[0]->options.log_user = &tally;
    reel_step *steps[] = {compile_side(contexts[0], record, how.dtype, &how.options, &results),
                          compile_side(contexts[1], record, how.dtype, &plain, &results)};
    if (how.options.mode != REEL_EAGER || contexts[0]->device->target.cuda)
        assert_compiled_without_races(steps[0]);
    assert_int_equal(tally.dropped, 0);
    assert_in_range(tally.contests, how.least_contests, INT_MAX);
    for (int turn = 0; turn < (how.size_count ? how.size_count : 2); turn++) {
        for (int side = 0; side < 2; side++) {
            if (how.size_count)
                reel_resize(steps[side], "n", how.sizes[turn]);
            reel_run(steps[side]);
            reel_wait(contexts[side]);
            assert_ok(contexts[side]);
        }
        for (int i = 0; i < results; i++)
            compare_output(steps, numbered("y", i).text, &how);
    }
    reel_close(contexts[0]);
    reel_close(contexts[1]);
}
