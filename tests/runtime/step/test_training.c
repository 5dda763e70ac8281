/* Training loops: every mode, accumulation, phases run apart, and steps that share variables. */
#include "tests/runtime/models.h"

#include <math.h>

static float train(reel_mode mode, float *first_loss)
{
    reel_context *ctx = test_open(1);
    reel_step *step =
        reel_compile(record_perceptron(ctx, 1), &(reel_compile_options){.mode = mode});
    run_batch(step, 0);
    assert_ok(ctx);
    *first_loss = fetch_float(step, "loss");
    for (int batch = 1; batch < 100; batch++)
        run_batch(step, batch);
    float last_loss = fetch_float(step, "loss");
    reel_close(ctx);
    return last_loss;
}

static void every_mode_learns_alike(void **state)
{
    (void)state;
    float first = 0;
    float expected = train(REEL_EAGER, &first);
    assert_true(expected < first / 5);
    const reel_mode modes[] = {REEL_DEFAULT, REEL_NO_GRAPH, REEL_MAX_AUTOTUNE};
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++)
        assert_close(train(modes[i], &first), expected, 1e-4);
}

static bool run_with(reel_step *step, float c, bool flush)
{
    bool updated = false;
    feed_c(step, c);
    (flush ? reel_run_and_flush : reel_run)(step);
    assert_int_equal(reel_fetch(step, "updated", &updated, sizeof updated), REEL_OK);
    return updated;
}

static void accumulation_applies_the_mean(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_step *step = reel_compile(record_line(ctx, 4), NULL);
    assert_ok(ctx);
    for (int cycle = 1; cycle <= 2; cycle++) {
        for (int c = 1; c <= 4; c++)
            assert_int_equal(run_with(step, (float)c, false), c == 4);
        assert_close(read_float(ctx, "w"), -2.5 * cycle, 1e-6);
    }
    reel_close(ctx);
}

static void a_flush_ends_the_cycle_early(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_step *step = reel_compile(record_line(ctx, 3), NULL);
    assert_ok(ctx);
    assert_false(run_with(step, 1, false));
    assert_true(run_with(step, 3, true));
    assert_close(read_float(ctx, "w"), -2, 1e-6);
    assert_true(run_with(step, 5, true));
    assert_close(read_float(ctx, "w"), -7, 1e-6);
    for (int i = 0; i < 3; i++)
        assert_int_equal(run_with(step, 1, false), i == 2);
    assert_close(read_float(ctx, "w"), -8, 1e-6);
    reel_close(ctx);
}

static void the_budget_covers_accumulated_gradients(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_tape *tape = record_perceptron(ctx, 2);
    assert_null(reel_compile(tape, &(reel_compile_options){.memory_budget = 1024}));
    assert_fails_with(ctx, "the accumulated gradients alone need 1.1 KiB");
    reel_close(ctx);
}

static void two_steps_share_one_cycle(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_step *one = reel_compile(record_line(ctx, 2), NULL);
    reel_step *other = reel_compile(record_line(ctx, 2), NULL);
    assert_ok(ctx);
    assert_false(run_with(one, 1, false));
    assert_true(run_with(other, 2, false));
    assert_close(read_float(ctx, "w"), -1.5, 1e-6);
    reel_close(ctx);
}

static void run_phases_apart(reel_mode mode)
{
    reel_context *ctx = test_open(1);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *w = reel_param(tape, "w", REEL_F32, REEL_SCALAR, reel_init_constant(3));
    reel_tensor *y = reel_mul(reel_input(tape, "c", REEL_F32, REEL_SCALAR), reel_square(w));
    reel_tensor *upstream = reel_input(tape, "upstream", REEL_F32, REEL_SCALAR);
    reel_output(y, "y");
    reel_output(reel_grad_with(y, upstream, w), "dw");
    reel_minimize_with(y, upstream, reel_sgd(reel_scalar(tape, 0.01), NULL), NULL);
    reel_step *step =
        reel_compile(tape, &(reel_compile_options){.mode = mode, .separate_phases = true});
    feed_c(step, 2);
    reel_run_phase(step, REEL_BACKWARD);
    assert_fails_with(ctx, "the phases go forward, backward, update");

    reel_run_phase(step, REEL_FORWARD);
    assert_ok(ctx);
    float value = fetch_float(step, "y");
    assert_close(value, 18, 0);
    reel_fetch(step, "dw", &value, sizeof value);
    assert_fails_with(ctx, "no run has computed \"dw\"");
    reel_run_phase(step, REEL_BACKWARD);
    assert_fails_with(ctx, "\"upstream\" has not been fed");

    reel_feed(step, "upstream", &(float){10}, sizeof(float));
    reel_run_phase(step, REEL_BACKWARD);
    assert_close(fetch_float(step, "dw"), 120, 0);
    assert_close(read_float(ctx, "w"), 3, 0);
    reel_run_phase(step, REEL_UPDATE);
    assert_close(read_float(ctx, "w"), 1.8, 1e-6);

    reel_run_phase(step, REEL_FORWARD);
    reel_write(ctx, "w", &(float){5}, sizeof(float));
    reel_run_phase(step, REEL_BACKWARD);
    assert_fails_with(ctx, "was written after forward");
    reel_run_phase(step, REEL_FORWARD);
    feed_c(step, 7);
    reel_run_phase(step, REEL_BACKWARD);
    assert_fails_with(ctx, "\"c\" was fed between two phases");
    reel_close(ctx);
}

static void every_forward_draws_a_new_mask(void **state)
{
    (void)state;
    enum { COUNT = 64 };
    reel_context *ctx = test_open(1);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *w = reel_param(tape, "w", REEL_F32, REEL_SHAPE(COUNT), reel_init_constant(1));
    reel_tensor *y = reel_dropout(w, 0.5);
    reel_output(y, "y");
    reel_output(reel_grad(reel_sum_all(y), w), "dw");
    reel_step *step = reel_compile(tape, &(reel_compile_options){.separate_phases = true});
    float masks[2][COUNT], gradient[COUNT];
    for (int round = 0; round < 2; round++) {
        reel_run_phase(step, REEL_FORWARD);
        reel_run_phase(step, REEL_BACKWARD);
        reel_fetch(step, "y", masks[round], sizeof gradient);
        reel_fetch(step, "dw", gradient, sizeof gradient);
        assert_ok(ctx);
        assert_floats_close(gradient, masks[round], COUNT, 0);
    }
    assert_memory_not_equal(masks[0], masks[1], sizeof gradient);
    reel_close(ctx);
}

/* No gradient depends on the norm's bias, though the ReLU's mask could be made from it again. */
static void what_only_forward_reads_may_change_before_backward(void **state)
{
    (void)state;
    enum { WIDTH = 16 };
    reel_context *ctx = test_open(1);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x =
        reel_param(tape, "x", REEL_F32, REEL_SHAPE(WIDTH, WIDTH), reel_init_normal(0, 1));
    reel_tensor *y = reel_relu(reel_nn_batch_norm(x, "norm", NULL));
    reel_output(reel_grad(reel_sum_all(reel_matmul(y, y)), x), "dx");
    reel_step *step = reel_compile(tape, &(reel_compile_options){.separate_phases = true});
    float gradients[2][WIDTH * WIDTH], bias[WIDTH] = {0};
    for (int round = 0; round < 2; round++) {
        reel_run_phase(step, REEL_FORWARD);
        bias[0] = 5 * (float)round;
        reel_write(ctx, "norm.bias", bias, sizeof bias);
        reel_run_phase(step, REEL_BACKWARD);
        reel_fetch(step, "dx", gradients[round], sizeof gradients[round]);
        assert_ok(ctx);
    }
    assert_floats_close(gradients[1], gradients[0], WIDTH * WIDTH, 0);
    reel_close(ctx);
}

static void phases_run_apart_with_the_callers_gradient(void **state)
{
    (void)state;
    run_phases_apart(REEL_DEFAULT);
    run_phases_apart(REEL_EAGER);
}

static float evaluate(reel_step *step)
{
    run_batch(step, 1000);
    return fetch_float(step, "loss");
}

/* The eager step has no 16-bit copies, so it shows what the weights really are. */
static void copies_of_weights_follow_every_write(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_compile_options narrow = {.precision = REEL_BF16};
    reel_step *evaluation = reel_compile(record_perceptron(ctx, 0), &narrow);
    reel_step *reference = reel_compile(
        record_perceptron(ctx, 0), &(reel_compile_options){REEL_EAGER, .precision = REEL_BF16});
    reel_step *trainers[] = {reel_compile(record_perceptron(ctx, 1), &narrow),
                             reel_compile(record_perceptron(ctx, 1), NULL)};
    assert_ok(ctx);
    float before = evaluate(evaluation);
    for (int change = 0; change < 4; change++) {
        float weights[FEATURES] = {4};
        for (int batch = 0; change < 2 && batch < 10; batch++)
            run_batch(trainers[change], batch);
        if (change == 2)
            reel_write(ctx, "fc2.weight", weights, sizeof weights);
        if (change == 3)
            reel_time_with(trainers[1], 10, &(reel_timing){0},
                           &(reel_timing_options){.overwrite_variables = true});
        float after = evaluate(evaluation);
        assert_close(after, evaluate(reference), 5e-3);
        assert_true(fabsf(after - before) > 0.02);
        before = after;
    }
    reel_close(ctx);
}

static void timing_leaves_training_as_it_was(void **state)
{
    (void)state;
    float losses[2];
    for (int timed = 0; timed < 2; timed++) {
        reel_context *ctx = test_open(1);
        reel_step *step =
            reel_compile(record_perceptron(ctx, 2), &(reel_compile_options){.deterministic = true});
        for (int batch = 0; batch < 6; batch++) {
            run_batch(step, batch);
            reel_timing timing;
            if (timed && batch == 2 && reel_time(step, 40, &timing) == REEL_OK) {
                assert_true(timing.min_ms > 0 && timing.min_ms <= timing.median_ms);
                assert_close(timing.forward_ms + timing.backward_ms + timing.update_ms,
                             timing.median_ms, 1e-9);
            }
        }
        assert_ok(ctx);
        losses[timed] = fetch_float(step, "loss");
        reel_close(ctx);
    }
    assert_close(losses[1], losses[0], 0);
}

static void a_profile_lists_every_launch(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_step *step = reel_compile(record_line(ctx, 1), NULL);
    feed_c(step, 1);
    int count = 0;
    const reel_kernel_time *launches = reel_profile(step, 3, &count);
    reel_step_info info;
    reel_describe_step(step, &info);
    assert_ok(ctx);
    assert_true(count > 0 && count == info.kernels);
    for (int i = 0; i < count; i++)
        assert_true(launches[i].ms > 0 && launches[i].name[0]);
    assert_close(read_float(ctx, "w"), 0, 0);
    reel_close(ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_mode_learns_alike),
        cmocka_unit_test(accumulation_applies_the_mean),
        cmocka_unit_test(a_flush_ends_the_cycle_early),
        cmocka_unit_test(the_budget_covers_accumulated_gradients),
        cmocka_unit_test(two_steps_share_one_cycle),
        cmocka_unit_test(phases_run_apart_with_the_callers_gradient),
        cmocka_unit_test(every_forward_draws_a_new_mask),
        cmocka_unit_test(what_only_forward_reads_may_change_before_backward),
        cmocka_unit_test(copies_of_weights_follow_every_write),
        cmocka_unit_test(timing_leaves_training_as_it_was),
        cmocka_unit_test(a_profile_lists_every_launch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
