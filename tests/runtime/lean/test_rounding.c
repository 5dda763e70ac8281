/* Weights and moments that every update rounds, and updates that do not wait for each other. */
#include "tests/runtime/lean/model.h"
#include "tests/support/programs.h"

#include <math.h>
#include <stdio.h>

enum { SIDE = 64, COUNT = SIDE * SIDE };

static void read_output(reel_step *step, float *values)
{
    assert_int_equal(reel_fetch(step, "seen", values, COUNT * sizeof *values), REEL_OK);
}

static double mean_of(const float *values)
{
    double sum = 0;
    for (int i = 0; i < COUNT; i++)
        sum += values[i];
    return sum / COUNT;
}

/* Each update is a sixteenth of bf16's step below 1, and rounding to nearest would lose it. */
static void small_updates_add_up_in_bf16(void **state)
{
    (void)state;
    const reel_dtype declared[] = {REEL_F32, REEL_BF16};
    for (int i = 0; i < 2; i++) {
        reel_context *ctx = test_open(1);
        reel_store_params(ctx, "w", REEL_IN_BF16);
        reel_tape *tape = reel_tape_new(ctx);
        reel_tensor *w =
            reel_param(tape, "w", declared[i], REEL_SHAPE(SIDE, SIDE), reel_init_constant(1));
        assert_int_equal(reel_dtype_of(w), declared[i]);
        reel_output(reel_cast(w, REEL_F32), "seen");
        reel_minimize(reel_sum_all(w), reel_sgd(reel_scalar(tape, 0x1p-12), NULL), NULL);
        reel_step *step = reel_compile(tape, NULL);
        for (int run = 0; run <= 64; run++)
            reel_run(step);
        assert_ok(ctx);
        float seen[COUNT];
        read_output(step, seen);
        /* The mean of these walks has a deviation of 0.03 steps. */
        assert_close((1 - mean_of(seen)) / 0x1p-8, 4, 0.03);
        reel_tensor_info info;
        reel_describe_variable(ctx, "w", &info);
        assert_int_equal(info.dtype, REEL_BF16);
        reel_close(ctx);
    }
}

/* Keeps a slow mean of the input `user`, and outputs it as the run found it. */
static void slow_mean(const reel_update *update, void *user)
{
    reel_tape *tape = reel_tape_of(update->param);
    reel_tensor *mean =
        reel_state(tape, "mean", REEL_F32, reel_shape_of(update->param), reel_init_constant(0));
    reel_output(mean, "seen");
    reel_lerp_(mean, user, reel_input(tape, "rate", REEL_F32, REEL_SCALAR));
}

static reel_step *compile_slow_mean(reel_context *ctx, reel_storage moments, reel_mode mode)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_shape shape = REEL_SHAPE(SIDE, SIDE);
    reel_custom_optimizer_options rule = {.user = reel_input(tape, "goal", REEL_F32, shape)};
    reel_minimize(reel_sum_all(reel_param(tape, "w", REEL_F32, shape, reel_init_constant(0))),
                  reel_custom_optimizer(tape, slow_mean, &rule),
                  &(reel_minimize_options){.moments = moments});
    return reel_compile(tape, &(reel_compile_options){.mode = mode});
}

static void move_towards(reel_step *step, const float *goal, float rate, int runs, float *seen)
{
    reel_feed(step, "goal", goal, COUNT * sizeof *goal);
    reel_feed(step, "rate", &rate, sizeof rate);
    for (int run = 0; run <= runs; run++)
        reel_run(step);
    read_output(step, seen);
}

static void slow_means_move_in_8_bits(void **state)
{
    (void)state;
    reel_context *ctx = test_open(2);
    reel_step *step = compile_slow_mean(ctx, REEL_IN_8_BITS, REEL_DEFAULT);
    float goal[COUNT], seen[COUNT];
    for (int i = 0; i < COUNT; i++)
        goal[i] = 0.9F;
    move_towards(step, goal, 1, 1, seen);
    for (int i = 0; i < COUNT; i++)
        goal[i] = 0;
    move_towards(step, goal, 0.002F, 100, seen);
    assert_close(mean_of(seen), 0.9 * pow(0.998, 100), 0.004);
    reel_close(ctx);
}

static void moments_keep_their_range_and_their_oddities(void **state)
{
    (void)state;
    const reel_mode modes[] = {REEL_DEFAULT, REEL_EAGER};
    float goal[COUNT] = {0}, seen[COUNT], read[COUNT];
    for (int i = 0; i < 256; i++)
        goal[i] = ldexpf(i % 2 ? -3 : 3, -i / 4);
    goal[256] = NAN;
    for (int mode = 0; mode < mode_count(); mode++) {
        for (reel_storage moments = REEL_IN_BF16; moments <= REEL_IN_8_BITS; moments++) {
            reel_context *ctx = test_open(3);
            reel_step *step = compile_slow_mean(ctx, moments, modes[mode]);
            move_towards(step, goal, 0.25F, 1, seen);
            for (int i = 0; i < 256; i++) {
                double ratio = seen[i] / (0.25 * goal[i]);
                assert_true(i < 16 ? fabs(ratio - 1) < 0.06 : ratio > 0);
            }
            assert_true(isnan(seen[256]));
            assert_true(seen[COUNT - 1] == 0);
            if (moments == REEL_IN_8_BITS) {
                /* The host's rounding, and its reading, agree with the kernels'. */
                reel_write(ctx, "optimizer.w.mean", goal, sizeof goal);
                reel_read(ctx, "optimizer.w.mean", read, sizeof read);
                move_towards(step, goal, 0, 0, seen);
                assert_floats_close(seen, read, COUNT, 0);
                assert_floats_close(read, goal, 256, 0.02);
            }
            assert_ok(ctx);
            reel_close(ctx);
        }
    }
}

static void a_saved_step_rounds_alike(void **state)
{
    (void)state;
    char *folder = test_folder_new(), path[1024];
    snprintf(path, sizeof path, "%s/mean.step", folder);
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu", .seed = 4});
    reel_context *fresh = reel_open(&(reel_options){.device = "cpu", .seed = 4});
    reel_step *step = compile_slow_mean(ctx, REEL_IN_8_BITS, REEL_DEFAULT);
    reel_save_step(step, path);
    float goal[COUNT], expected[COUNT], seen[COUNT];
    fill_random(goal, COUNT, 1);
    move_towards(step, goal, 0.1F, 3, expected);
    move_towards(reel_load_step(fresh, path), goal, 0.1F, 3, seen);
    assert_memory_equal(seen, expected, sizeof seen);
    reel_close(fresh);
    reel_close(ctx);
    test_folder_remove(folder);
}

static setup leanest(void)
{
    setup how = usual_setup();
    how.weights = REEL_IN_BF16;
    how.update = (reel_minimize_options){.moments = REEL_IN_8_BITS, .update_early = true};
    return how;
}

static void lean_training_follows_the_usual(void **state)
{
    (void)state;
    enum { UPDATES = 12 };
    trainer usual = trainer_start(usual_setup());
    float first = train(usual, 0, 1), gain = first - train(usual, 1, UPDATES);
    assert_true(gain > 0.2 * first);
    setup how = leanest();
    /* Moments in bf16 are rounded as the weights are, so a GPU has no new kernel to show. */
    for (how.update.moments = test_on_gpu() ? REEL_IN_8_BITS : REEL_IN_BF16;
         how.update.moments <= REEL_IN_8_BITS; how.update.moments++) {
        trainer lean = trainer_start(how);
        assert_compiled_without_races(lean.step);
        assert_close((first - train(lean, 0, UPDATES)) / gain, 1, 0.01);
        reel_close(lean.ctx);
    }
    reel_close(usual.ctx);
}

static void check_resuming(setup how, const char *path, bool loads_first)
{
    trainer whole = trainer_start(how);
    train(whole, 0, 3);
    reel_save(whole.ctx, path, NULL);
    trainer resumed = trainer_open(how);
    if (loads_first)
        reel_load(resumed.ctx, path, NULL);
    trainer_compile(&resumed);
    if (!loads_first)
        reel_load(resumed.ctx, path, NULL);
    assert_true(train(resumed, 3, 6) == train(whole, 3, 6));
    assert_same_variables(resumed.ctx, whole.ctx);
    reel_close(resumed.ctx);
    reel_close(whole.ctx);
}

static void checkpoints_resume_exactly(void **state)
{
    (void)state;
    char *folder = test_folder_new(), path[1024];
    snprintf(path, sizeof path, "%s/lean.safetensors", folder);
    check_resuming(leanest(), path, true);
    check_resuming(leanest(), path, false);

    /* Moments in 8 bits must not be passed over for zeros. */
    trainer plain = trainer_start(usual_setup());
    reel_load(plain.ctx, path, NULL);
    assert_fails_with(plain.ctx, "was saved with REEL_IN_8_BITS");
    trainer early = trainer_open(usual_setup());
    reel_load(early.ctx, path, NULL);
    trainer_compile(&early);
    assert_fails_with(early.ctx, "was saved with REEL_IN_8_BITS");
    reel_close(early.ctx);

    /* The other way round, they are rounded. */
    train(plain, 0, 4);
    reel_save(plain.ctx, path, NULL);
    trainer lean = trainer_open(leanest());
    reel_load(lean.ctx, path, NULL);
    trainer_compile(&lean);
    assert_close(train(lean, 4, 8), train(plain, 4, 8), 0.005);
    reel_close(lean.ctx);
    reel_close(plain.ctx);

    setup accumulating = leanest();
    accumulating.muon = true;
    accumulating.update =
        (reel_minimize_options){.moments = REEL_IN_8_BITS, .accumulate = 2, .clip_norm = 1};
    if (!test_on_gpu())
        check_resuming(accumulating, path, true);
    test_folder_remove(folder);
}

static void early_updates_change_no_number(void **state)
{
    (void)state;
    setup how = leanest();
    trainer early = trainer_start(how);
    how.update.update_early = false;
    trainer late = trainer_start(how);
    assert_true(train(early, 0, 3) == train(late, 0, 3));
    assert_same_variables(early.ctx, late.ctx);
    reel_close(early.ctx);
    reel_close(late.ctx);
}

static reel_step_info plan(setup how)
{
    trainer run = trainer_start(how);
    assert_compiled_without_races(run.step);
    reel_step_info info = facts_of(run);
    reel_close(run.ctx);
    return info;
}

static void each_option_saves_its_bytes(void **state)
{
    (void)state;
    setup how = {.width = 1024, .layers = 4, .batch = 1, .length = 128};
    how.compile = (reel_compile_options){.precision = REEL_BF16, .target = "sm_90"};
    const double weights = 4 * 12 * 1024.0 * 1024;
    reel_step_info usual = plan(how);
    assert_close((double)usual.variable_bytes / weights, 14, 0.01);
    assert_true((double)usual.temporary_bytes > 4 * weights);
    how.update.update_early = true;
    assert_true((double)plan(how).temporary_bytes < weights);
    how.weights = how.update.moments = REEL_IN_BF16;
    assert_close((double)plan(how).variable_bytes / weights, 6, 0.01);
    how.update.moments = REEL_IN_8_BITS;
    reel_step_info lean = plan(how);
    assert_close((double)lean.variable_bytes / weights, 4, 0.01);
    assert_true((double)lean.temporary_bytes < weights);

    /* Small updates wait to share a launch, but only so many of them. */
    how.width = 256;
    how.layers = 48;
    how.length = 16;
    assert_true((double)plan(how).temporary_bytes < 48 * 12 * 256 * 256 * 2.0);
}

static void check_refusal(setup how, const char *message)
{
    trainer run = trainer_open(how);
    trainer_compile(&run);
    assert_null(run.step);
    assert_fails_with(run.ctx, message);
    reel_close(run.ctx);
}

static void options_that_clash_are_refused(void **state)
{
    (void)state;
    setup how = leanest();
    how.update.clip_norm = 1;
    check_refusal(how, "update_early cannot go with clip_norm");
    how = leanest();
    how.update.accumulate = 2;
    check_refusal(how, "update_early cannot go with clip_norm or accumulate");
    how = leanest();
    how.compile.precision = REEL_F16;
    check_refusal(how, "update_early cannot go with f16");
    how = leanest();
    how.compile.separate_phases = true;
    check_refusal(how, "update_early cannot go with separate_phases");
    how = leanest();
    how.update.moments = REEL_IN_4_BITS;
    check_refusal(how, "moments must be");

    trainer run = trainer_start(leanest());
    run.how.update.moments = REEL_IN_BF16;
    trainer_compile(&run);
    assert_fails_with(run.ctx, "stored otherwise");
    reel_close(run.ctx);
}

int main(void)
{
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(small_updates_add_up_in_bf16),
        cmocka_unit_test(slow_means_move_in_8_bits),
        cmocka_unit_test(moments_keep_their_range_and_their_oddities),
        cmocka_unit_test(a_saved_step_rounds_alike),
        cmocka_unit_test(lean_training_follows_the_usual),
        cmocka_unit_test(checkpoints_resume_exactly),
        cmocka_unit_test(early_updates_change_no_number),
        cmocka_unit_test(each_option_saves_its_bytes),
        cmocka_unit_test(options_that_clash_are_refused),
    };
    return cmocka_run_group_tests(cases, NULL, NULL);
}
