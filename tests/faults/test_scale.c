/* Faults of scale: tensors beyond 32-bit indices, and compilers that grow faster than their input.
 */
#include "tests/aot/pipeline.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ROWS = 48 * 1024, CLASSES = 50304 };

static void an_index_beyond_32_bits_is_computed_in_64(void **state)
{
    (void)state;
    reel_context *ctx = test_open(0);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *all =
        reel_reshape(reel_arange(tape, (int64_t)ROWS * CLASSES), REEL_SHAPE(ROWS, CLASSES));
    reel_output(reel_select(reel_select(reel_neg(all), 1, -1), 0, -1), "last");
    reel_step *step = reel_compile(tape, NULL);
    int64_t last = 0;
    reel_run(step);
    reel_fetch(step, "last", &last, sizeof last);
    assert_ok(ctx);
    assert_true(last == -2472542207);
    reel_close(ctx);
}

/* The losses of the last `rows` of one fixed batch, and the gradient of the very last. */
static reel_step *compile_head(reel_context *ctx, int64_t rows, const char *target)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_param(tape, "x", REEL_F32, REEL_SHAPE(ROWS, 16), reel_init_normal(0, 1));
    reel_tensor *targets = reel_slice(reel_arange(tape, ROWS), 0, ROWS - rows, ROWS, 1);
    reel_tensor *logits =
        reel_nn_linear(reel_slice(x, 0, ROWS - rows, ROWS, 1), "head", CLASSES, NULL);
    reel_tensor *losses = reel_cross_entropy_with(
        logits, targets, -1, &(reel_cross_entropy_options){.per_target = true});
    reel_output(reel_select(losses, 0, -1), "loss");
    reel_output(reel_select(reel_grad(reel_sum_all(losses), x), 0, -1), "gradient");
    return reel_compile(tape, &(reel_compile_options){.precision = REEL_BF16, .target = target});
}

static void logits_beyond_32_bits_are_planned_whole(void **state)
{
    pipeline *line = *state;
    reel_step_info info;
    reel_describe_step(compile_head(line->ctx, ROWS, "sm_90"), &info);
    assert_ok(line->ctx);
    assert_in_range(info.temporary_bytes, 2 * 2472542208ULL, 5 * 2472542208ULL);
}

static void the_last_row_of_such_logits_is_right(void **state)
{
    (void)state;
    skip_without_gpu();
    reel_context *ctx = test_open(0);
    float losses[2];
    float gradients[2][16];
    for (int all = 0; all < 2; all++) {
        reel_step *step = compile_head(ctx, all ? ROWS : 8, NULL);
        reel_run(step);
        reel_fetch(step, "gradient", gradients[all], sizeof *gradients);
        assert_ok(ctx);
        losses[all] = fetch_float(step, "loss");
    }
    assert_close(losses[1], losses[0], 1e-3);
    assert_true(relative_error(gradients[1], gradients[0], 16) < 1e-2);
    reel_close(ctx);
}

static reel_tensor *layers(reel_tape *tape, int count)
{
    return record_gpt(tape, (gpt_sizes){4, 256, count, 256, 1000, 0.1});
}

static reel_tensor *unrolled_loop(reel_tape *tape, int count)
{
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(10 * (int64_t)count, 8, 32));
    reel_tensor *hidden = reel_zeros(tape, REEL_F32, REEL_SHAPE(8, 32));
    for (int i = 0; i < 10 * count; i++)
        hidden =
            reel_tanh(reel_add(reel_nn_linear(hidden, "cell", 32, NULL), reel_select(x, 0, i)));
    return reel_sum_all(hidden);
}

/* The least processor time of three, which other processes hardly disturb. */
static double planning_seconds(reel_tensor *(*record)(reel_tape *, int), int count)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_minimize(record(tape, count), reel_adamw(reel_scalar(tape, 1e-3), NULL),
                  &(reel_minimize_options){.clip_norm = 1});
    double least = INFINITY;
    for (int i = 0; i < 3; i++) {
        clock_t start = clock();
        reel_step_free(
            reel_compile(tape, &(reel_compile_options){.precision = REEL_BF16, .target = "sm_90"}));
        least = fmin(least, (double)(clock() - start) / CLOCKS_PER_SEC);
    }
    assert_ok(ctx);
    reel_close(ctx);
    return least;
}

/* Ten times the work takes 10 times as long if linear, and 100 times if quadratic. */
static void assert_linear(reel_tensor *(*record)(reel_tape *, int))
{
    double small = planning_seconds(record, 12);
    double large = planning_seconds(record, 120);
    print_message("%.3f s for 12, %.3f s for 120\n", small, large);
    assert_true(large < 30 * small);
}

static void planning_grows_linearly(void **state)
{
    (void)state;
    assert_linear(layers);
    assert_linear(unrolled_loop);
}

/* Each step has its own place in the result, its own window of the input, and its own decay. */
static int distinct_kernels(int steps, const char *target)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(16, 32 + steps));
    reel_tensor *hidden = reel_zeros(tape, REEL_F32, REEL_SHAPE(16, 32));
    reel_tensor *all = reel_zeros(tape, REEL_F32, REEL_SHAPE(steps, 16, 32));
    for (int i = 0; i < steps; i++) {
        hidden = reel_mul_scalar(reel_nn_linear(hidden, "cell", 32, NULL), 1.0 / (i + 2));
        hidden = reel_tanh(reel_add(hidden, reel_slice(x, 1, i, i + 32, 1)));
        reel_copy_(reel_select(all, 0, i), hidden);
    }
    reel_minimize(reel_mean_all(reel_square(all)), reel_adamw(reel_scalar(tape, 1e-3), NULL), NULL);
    reel_step_info info;
    reel_describe_step(reel_compile(tape, &(reel_compile_options){.target = target}), &info);
    assert_ok(ctx);
    reel_close(ctx);
    return info.distinct_kernels;
}

static void an_unrolled_loop_needs_few_kernels(void **state)
{
    (void)state;
    assert_in_range(distinct_kernels(200, "cpu"), 1, 50);
    assert_in_range(distinct_kernels(200, "sm_90"), 1, 50);
}

static void check_long_mean(reel_shape shape, int axis)
{
    reel_context *ctx = test_open(0);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_expand(reel_input(tape, "x", REEL_F32, REEL_SHAPE(1, 1)), shape);
    x = reel_add(
        x, reel_expand(reel_input(tape, "zeros", REEL_F32, REEL_SHAPE(shape.sizes[0], 1)), shape));
    x = reel_add(x, reel_input(tape, "more zeros", REEL_F32, REEL_SHAPE(1, shape.sizes[1])));
    /* The mean feeds back, so that its row stays whole. */
    reel_output(reel_max_all(reel_abs(reel_sub(x, reel_mean(x, axis)))), "drift");
    reel_step *step = reel_compile(tape, NULL);
    float value = 0.48F, drift = NAN,
          *zeros = calloc((size_t)(shape.sizes[0] + shape.sizes[1]), sizeof(float));
    reel_feed(step, "x", &value, sizeof value);
    reel_feed(step, "zeros", zeros, (size_t)shape.sizes[0] * sizeof(float));
    reel_feed(step, "more zeros", zeros, (size_t)shape.sizes[1] * sizeof(float));
    reel_run(step);
    reel_fetch(step, "drift", &drift, sizeof drift);
    assert_ok(ctx);
    assert_true(drift < 1e-5F * value);
    free(zeros);
    reel_close(ctx);
}

static void long_sums_do_not_drift(void **state)
{
    (void)state;
    check_long_mean(REEL_SHAPE(12000000, 3), 0);
    check_long_mean(REEL_SHAPE(3, 12000000), 1);
    check_long_mean(REEL_SHAPE(4, 131072), 1);
    check_long_mean(REEL_SHAPE(256, 500000), 1);
}

static void a_long_dot_product_does_not_drift(void **state)
{
    (void)state;
    enum { LENGTH = 4000037 };
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_state(tape, "x", REEL_F32, REEL_SHAPE(LENGTH), reel_init_constant(0.7));
    reel_output(reel_div_scalar(reel_matmul(x, x), LENGTH), "mean");
    reel_step *step = reel_compile(tape, NULL);
    reel_run(step);
    assert_true(fabsf(fetch_float(step, "mean") - 0.49F) < 1e-4F * 0.49F);
    reel_close(ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_index_beyond_32_bits_is_computed_in_64),
        pipeline_test(logits_beyond_32_bits_are_planned_whole),
        cmocka_unit_test(the_last_row_of_such_logits_is_right),
        pipeline_test(planning_grows_linearly),
        cmocka_unit_test(an_unrolled_loop_needs_few_kernels),
        cmocka_unit_test(long_sums_do_not_drift),
        cmocka_unit_test(a_long_dot_product_does_not_drift),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
