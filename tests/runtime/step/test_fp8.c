/* Training in fp8: which products take part, and how their scales live from run to run. */
#include "tests/support/support.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { ROWS = 32, WIDTH = 48, ELEMENTS = ROWS * WIDTH, WEIGHTS = WIDTH * WIDTH };

static const reel_compile_options in_fp8 = {.precision = REEL_FP8, .fp8_least_size = 1};
static const reel_compile_options interpreted = {REEL_EAGER, REEL_FP8, .fp8_least_size = 1};
static const reel_compile_options in_bf16 = {REEL_EAGER, .precision = REEL_BF16};

/* e5m2 has two bits of fraction, which leave a gradient about 8% off. */
static const double rounding_noise = 0.15;

/* The recipe is the same on every device, so only one case trains on the device under test. */
static reel_context *open_cpu(void)
{
    return reel_open(&(reel_options){.device = "cpu", .seed = 1});
}

static reel_tape *record(reel_context *ctx, int accumulate)
{
    const reel_linear_options plain = {.no_bias = true};
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(ROWS, WIDTH));
    reel_scope_begin(tape, "block.0");
    reel_tensor *hidden = reel_relu(reel_nn_linear(x, "up", WIDTH, &plain));
    reel_scope_end(tape);
    reel_tensor *y = reel_nn_linear(hidden, "head", WIDTH, &plain);
    reel_tensor *loss = reel_mean_all(reel_square(reel_sub(y, x)));
    reel_output(y, "y");
    reel_output(loss, "loss");
    if (accumulate)
        reel_minimize(loss, reel_adamw(reel_scalar(tape, 1e-2), NULL),
                      &(reel_minimize_options){.accumulate = accumulate});
    else
        reel_output(reel_grad(loss, reel_variable(tape, "head.weight")), "gradient");
    return tape;
}

static void run_on(reel_step *step, uint64_t seed, float size)
{
    float x[ELEMENTS];
    fill_random(x, ELEMENTS, seed);
    for (int i = 0; i < ELEMENTS; i++)
        x[i] *= size;
    reel_feed(step, "x", x, sizeof x);
    reel_run(step);
}

typedef struct {
    reel_context *ctx;
    reel_step *steps[2]; /* in fp8 and in bf16 */
} twins;

static twins open_twins(reel_compile_options options)
{
    reel_context *ctx = open_cpu();
    reel_tape *tape = record(ctx, 0);
    return (twins){ctx, {reel_compile(tape, &options), reel_compile(tape, &in_bf16)}};
}

static double gradient_error(const twins *both, float size)
{
    float gradients[2][WEIGHTS];
    for (int side = 0; side < 2; side++) {
        run_on(both->steps[side], 7, size);
        reel_fetch(both->steps[side], "gradient", gradients[side], sizeof gradients[side]);
    }
    assert_ok(both->ctx);
    return relative_error(gradients[0], gradients[1], WEIGHTS);
}

static void the_first_run_is_right_at_any_magnitude(void **state)
{
    (void)state;
    const float sizes[] = {1e-7F, 1e7F};
    for (int i = 0; i < 2; i++) {
        twins both = open_twins(interpreted);
        const double error = gradient_error(&both, sizes[i]);
        assert_true(error > 0.01 && error < rounding_noise);
        reel_close(both.ctx);
    }
}

static void scales_survive_zeros_and_outliers_and_follow_a_change(void **state)
{
    (void)state;
    twins both = open_twins(interpreted);
    assert_true(gradient_error(&both, 0) == 0);
    assert_true(gradient_error(&both, 1) < rounding_noise);
    for (int run = 0; run < 40; run++)
        run_on(both.steps[0], 7, 0);
    assert_true(gradient_error(&both, 1) < rounding_noise);
    assert_true(isfinite(gradient_error(&both, 1e8F)));
    assert_true(gradient_error(&both, 1) < rounding_noise);
    run_on(both.steps[0], 7, INFINITY);
    run_on(both.steps[0], 7, NAN);
    assert_true(isnan(fetch_float(both.steps[0], "loss")));
    assert_true(gradient_error(&both, 1) < rounding_noise);
    for (int run = 0; run < 8; run++)
        run_on(both.steps[0], 7, 1e4F);
    assert_true(gradient_error(&both, 1e4F) < rounding_noise);
    reel_close(both.ctx);
}

static void written_weights_are_rounded_anew(void **state)
{
    (void)state;
    twins both = open_twins(in_fp8);
    gradient_error(&both, 1);
    float weight[WEIGHTS], y[2][ELEMENTS];
    fill_random(weight, WEIGHTS, 2);
    for (int i = 0; i < WEIGHTS; i++)
        weight[i] *= 1e5F;
    reel_write(both.ctx, "head.weight", weight, sizeof weight);
    gradient_error(&both, 1);
    for (int side = 0; side < 2; side++)
        reel_fetch(both.steps[side], "y", y[side], sizeof y[side]);
    assert_true(relative_error(y[0], y[1], ELEMENTS) < rounding_noise);
    reel_close(both.ctx);
}

static float train(reel_step *step, int first, int end)
{
    for (int run = first; run < end; run++)
        run_on(step, (uint64_t)run, (float)(1 + run % 3));
    return fetch_float(step, "loss");
}

static void training_learns_and_resumes_bit_for_bit(void **state)
{
    (void)state;
    enum { STOP = 41, RUNS = 60 };
    char *folder = test_folder_new(), checkpoint[4096], saved[4096];
    snprintf(checkpoint, sizeof checkpoint, "%s/state.safetensors", folder);
    snprintf(saved, sizeof saved, "%s/train.step", folder);
    reel_context *ctx = test_open(1), *resumed = test_open(2), *plain = open_cpu();
    reel_step *step = reel_compile(record(ctx, 2), &in_fp8);
    train(step, 0, STOP);
    reel_save(ctx, checkpoint, NULL);
    reel_save_step(step, saved);
    const float loss = train(step, STOP, RUNS);
    assert_ok(ctx);

    reel_step *loaded = reel_load_step(resumed, saved);
    reel_load(resumed, checkpoint, NULL);
    assert_ok(resumed);
    assert_true(train(loaded, STOP, RUNS) == loss);

    reel_step *wide = reel_compile(record(plain, 2), &in_bf16);
    const float early = train(wide, 0, 3), late = train(wide, 3, RUNS);
    assert_true(late < early / 2 && fabsf(loss / late - 1) < 0.05F);
    reel_load(plain, checkpoint, NULL); /* whose scales it has no use for */
    assert_ok(plain);
    reel_close(ctx);
    reel_close(resumed);
    reel_close(plain);
    test_folder_remove(folder);
}

/* Its copies are rounded by the old weight's maximum, which says nothing here. */
static void a_weight_may_start_from_zero(void **state)
{
    (void)state;
    float y[2][ELEMENTS];
    for (int side = 0; side < 2; side++) {
        reel_context *ctx = open_cpu();
        reel_step *step = reel_compile(record(ctx, 2), side ? &in_bf16 : &in_fp8);
        reel_write(ctx, "head.weight", (float[WEIGHTS]){0}, sizeof(float[WEIGHTS]));
        train(step, 0, 3);
        reel_fetch(step, "y", y[side], sizeof y[side]);
        assert_ok(ctx);
        reel_close(ctx);
    }
    assert_true(relative_error(y[0], y[1], ELEMENTS) < 0.5);
}

static int count_of(const char *part, const char *whole)
{
    int count = 0;
    for (const char *at = whole; (at = strstr(at, part)); at++)
        count++;
    return count;
}

static int fp8_launches(reel_tape *tape, reel_compile_options options)
{
    options.target = "sm_89";
    const char *text = reel_explain(reel_compile(tape, &options), REEL_AS_TEXT);
    return text ? count_of("ward scaled_matmul ", text) : -1;
}

static void small_products_and_excepted_scopes_stay_in_bf16(void **state)
{
    (void)state;
    reel_context *ctx = open_cpu();
    reel_tape *tape = record(ctx, 1);
    reel_compile_options options = in_fp8;
    assert_int_equal(fp8_launches(tape, (reel_compile_options){.precision = REEL_FP8}), 0);
    assert_int_equal(fp8_launches(tape, options), 5);
    options.fp8_except = "head";
    assert_int_equal(fp8_launches(tape, options), 2);
    options.fp8_except = "nothing|block.?";
    assert_int_equal(fp8_launches(tape, options), 3);
    options.fp8_except = "haed";
    assert_int_equal(fp8_launches(tape, options), -1);
    assert_fails_with(ctx, "matches no scope");

    tape = reel_tape_new(ctx);
    reel_tape_set_autocast(tape, false);
    reel_tensor *x = reel_input(tape, "x", REEL_BF16, REEL_SHAPE(WIDTH, WIDTH));
    reel_output(reel_grad(reel_sum_all(reel_sin(reel_matmul(x, x))), x), "gradient");
    assert_int_equal(fp8_launches(tape, in_fp8), 0);

    assert_null(
        reel_compile(tape, &(reel_compile_options){.precision = REEL_FP8, .target = "sm_86"}));
    assert_fails_with(ctx, "fp8 needs a GPU of sm_89 or later, and this is sm_86");
    reel_close(ctx);
}

static void a_gradient_reaches_the_update_in_bf16_and_with_its_norm(void **state)
{
    (void)state;
    enum { TOKENS = 256, WIDE = 8192, NARROW = 2048 };
    reel_context *ctx = open_cpu();
    reel_tape *tape = reel_tape_new(ctx);
    const reel_linear_options plain = {.no_bias = true};
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(TOKENS, NARROW));
    x = reel_nn_linear(reel_relu(reel_nn_linear(x, "up", WIDE, &plain)), "down", NARROW, &plain);
    reel_minimize(reel_mean_all(reel_square(x)), reel_sgd(reel_scalar(tape, 1), NULL),
                  &(reel_minimize_options){.clip_norm = 1});
    reel_compile_options options = in_fp8;
    options.target = "sm_90";
    reel_step *step = reel_compile(tape, &options);
    reel_step_info info;
    reel_describe_step(step, &info);
    assert_ok(ctx);
    assert_in_range(info.temporary_bytes, 0, 3 * 2 * WIDE * NARROW);
    assert_int_equal(count_of("int totals = 1;", reel_explain(step, REEL_AS_TEXT)), 2);
    reel_close(ctx);
}

enum { HEAD_WIDTH = 16, WORDS = 4096 };

/* As many tokens as words. With a budget, the logits alone would take all of it. */
static reel_step *compile_wide_head(reel_context *ctx, bool tight, const char *target)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x =
        reel_state(tape, "x", REEL_F32, REEL_SHAPE(WORDS, HEAD_WIDTH), reel_init_normal(0, 1));
    reel_tensor *logits = reel_nn_linear(reel_sin(x), "head", WORDS, NULL);
    reel_tensor *loss = reel_cross_entropy(logits, reel_arange(tape, WORDS), -1);
    reel_output(reel_grad(loss, reel_variable(tape, "head.weight")), "gradient");
    reel_compile_options options = in_fp8;
    options.memory_budget = tight ? (size_t)2 * WORDS * WORDS : 0;
    options.target = target;
    return reel_compile(tape, &options);
}

static void a_budget_takes_the_loss_in_chunks(void **state)
{
    (void)state;
    static float gradients[2][WORDS * HEAD_WIDTH];
    for (int side = 0; side < 2; side++) {
        reel_context *ctx = open_cpu();
        reel_step *step = compile_wide_head(ctx, side, NULL);
        reel_run(step);
        reel_fetch(step, "gradient", gradients[side], sizeof gradients[side]);
        assert_ok(ctx);
        reel_close(ctx);
    }
    assert_true(relative_error(gradients[1], gradients[0], (size_t)WORDS * HEAD_WIDTH) < 1e-2);
    reel_context *ctx = open_cpu();
    compile_wide_head(ctx, true, "sm_90");
    assert_ok(ctx);
    reel_close(ctx);
}

static void a_softmax_has_its_sums_promoted_sooner(void **state)
{
    (void)state;
    reel_context *ctx = open_cpu();
    const char *plan = reel_explain(compile_wide_head(ctx, false, "sm_90"), REEL_AS_TEXT);
    assert_ok(ctx);
    assert_int_equal(count_of("promoted_terms = 512;", plan), 1);
    reel_close(ctx);
}

static void phases_need_no_history(void **state)
{
    (void)state;
    reel_compile_options options = interpreted;
    options.separate_phases = true;
    twins both = open_twins(options);
    assert_true(gradient_error(&both, 1) < rounding_noise);
    assert_true(gradient_error(&both, 1e6F) < rounding_noise);
    assert_false(reel_has_variable(both.ctx, "fp8.head.weight.input.scale"));
    reel_close(both.ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_run_is_right_at_any_magnitude),
        cmocka_unit_test(scales_survive_zeros_and_outliers_and_follow_a_change),
        cmocka_unit_test(written_weights_are_rounded_anew),
        cmocka_unit_test(training_learns_and_resumes_bit_for_bit),
        cmocka_unit_test(a_weight_may_start_from_zero),
        cmocka_unit_test(small_products_and_excepted_scopes_stay_in_bf16),
        cmocka_unit_test(a_gradient_reaches_the_update_in_bf16_and_with_its_norm),
        cmocka_unit_test(a_budget_takes_the_loss_in_chunks),
        cmocka_unit_test(a_softmax_has_its_sums_promoted_sooner),
        cmocka_unit_test(phases_need_no_history),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
