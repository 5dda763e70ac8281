/* A saved step does what the step that it was saved from does, with no compiler and no cache. */
#include "device/cpu/levels.h"
#include "device/shared.h"
#include "runtime/context/context.h"
#include "tests/runtime/saved/sequence.h"

#include <string.h>

static const reel_compile_options in_bf16 = {.precision = REEL_BF16, .deterministic = true};

static void close_having_compiled_nothing(reel_context *ctx)
{
    assert_ok(ctx);
    assert_int_equal(ctx->device->shared->kernels_compiled, 0);
    assert_int_equal(ctx->device->shared->kernels_from_cache, 0);
    reel_close(ctx);
}

static void train_and_save(const files *in, uint64_t seed, float *losses)
{
    reel_context *ctx = test_open(seed);
    reel_step *step = reel_compile(record_sequence_model(ctx), &in_bf16);
    run_sequence(step, 0, 2, losses);
    reel_save_step(step, in->step);
    reel_save(ctx, in->checkpoint, NULL);
    assert_ok(ctx);
    run_sequence(step, 2, SEQUENCE_RUNS, losses);
    reel_close(ctx);
}

static void it_resumes_from_a_checkpoint_loaded_before_or_after(void **state)
{
    const files *in = *state;
    float expected[SEQUENCE_RUNS], actual[SEQUENCE_RUNS];
    train_and_save(in, 1, expected);
    for (int before = 0; before < 2; before++) {
        reel_context *ctx = open_without_compiler(in, 99);
        if (before)
            reel_load(ctx, in->checkpoint, NULL);
        reel_step *step = reel_load_step(ctx, in->step);
        if (!before)
            reel_load(ctx, in->checkpoint, NULL);
        assert_ok(ctx);
        run_sequence(step, 2, SEQUENCE_RUNS, actual);
        assert_floats_close(actual + 2, expected + 2, SEQUENCE_RUNS - 2, 0);
        int64_t updates = 0;
        reel_read(ctx, "optimizer.head.weight.update_count", &updates, sizeof updates);
        assert_int_equal(updates, 4);
        close_having_compiled_nothing(ctx);
    }

    /* Without a checkpoint it starts as a tape would, from the seed of its own context. */
    reel_context *ctx = test_open(2);
    run_sequence(reel_compile(record_sequence_model(ctx), &in_bf16), 0, SEQUENCE_RUNS, expected);
    reel_close(ctx);
    ctx = open_without_compiler(in, 2);
    reel_step *step = reel_load_step(ctx, in->step);
    run_sequence(step, 0, SEQUENCE_RUNS, actual);
    assert_floats_close(actual, expected, SEQUENCE_RUNS, 0);

    reel_resize(step, "length", 1);
    reel_feed(step, "ids", &(int64_t){77}, sizeof(int64_t));
    reel_run(step);
    reel_wait(ctx);
    assert_fails_with(ctx, "index 77 is out of range for size 20");
    close_having_compiled_nothing(ctx);
}

static float loss_at_length(reel_step *step, int64_t length)
{
    float loss = 0;
    reel_resize(step, "length", length);
    reel_run(step);
    reel_fetch(step, "loss", &loss, sizeof loss);
    return loss;
}

static void a_scan_keeps_its_loop_and_its_run_time_length(void **state)
{
    const files *in = *state;
    reel_context *ctx = test_open(3);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_randn(tape, REEL_F32, REEL_SHAPE(reel_dim(tape, "length", 9), 2, 3));
    reel_output(reel_sum_all(reel_nn_gru(x, "gru", 3, NULL).output), "loss");
    reel_step *step = reel_compile(tape, NULL);
    reel_save_step(step, in->step);
    const float longer = loss_at_length(step, 9), shorter = loss_at_length(step, 4);
    assert_ok(ctx);
    reel_close(ctx);

    ctx = open_without_compiler(in, 3);
    step = reel_load_step(ctx, in->step);
    assert_true(longer != shorter && loss_at_length(step, 9) == longer);
    assert_true(loss_at_length(step, 4) == shorter);
    close_having_compiled_nothing(ctx);
}

static void save_line(const files *in, const reel_compile_options *options)
{
    reel_context *ctx = test_open(0);
    reel_save_step(reel_compile(record_line(ctx, 1), options), in->step);
    assert_ok(ctx);
    reel_close(ctx);
}

static void it_runs_in_phases_and_can_be_inspected(void **state)
{
    const files *in = *state;
    save_line(in, &(reel_compile_options){.separate_phases = true});
    reel_context *ctx = open_without_compiler(in, 0);
    reel_step *step = reel_load_step(ctx, in->step);
    assert_string_equal(reel_input_name(step, 0), "c");
    assert_string_equal(reel_output_name(step, 1), "updated");
    assert_null(reel_input_name(step, 1));
    assert_null(reel_output_name(step, -1));
    feed_c(step, 3);
    for (reel_phase phase = REEL_FORWARD; phase <= REEL_UPDATE; phase++) {
        assert_close(read_float(ctx, "w"), 0, 0);
        reel_run_phase(step, phase);
    }
    assert_close(read_float(ctx, "w"), -3, 0);

    reel_step_info info;
    int count = 0;
    reel_describe_step(step, &info);
    assert_non_null(reel_profile(step, 1, &count));
    assert_int_equal(count, info.kernels);
    assert_contains(reel_explain(step, REEL_AS_TEXT), "== Memory and launches");
    reel_dump(step, in->folder);
    assert_ok(ctx);
    assert_null(reel_compile(record_line(ctx, 1), NULL));
    assert_fails_with(ctx, "only runs saved steps");
    close_having_compiled_nothing(ctx);
}

static void every_level_of_this_processor_runs(void **state)
{
    if (strcmp(test_device(), "cpu") != 0)
        return;
    const files *in = *state;
    static const char *const levels[] = {"x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4",
                                         "armv8-a"};
    for (int i = 0; i < COUNT_OF(levels); i++) {
        if (!cpu_level_runs_here(cpu_level_named(levels[i])))
            continue;
        save_line(in, &(reel_compile_options){.target = levels[i]});
        reel_context *ctx = open_without_compiler(in, 0);
        reel_step *step = reel_load_step(ctx, in->step);
        feed_c(step, 2);
        reel_run(step);
        assert_close(read_float(ctx, "w"), -2, 0);
        close_having_compiled_nothing(ctx);
    }
}

/* Two weights, whose optimizers accumulate over 2 and 3 runs. */
static reel_step *compile_two_cycles(reel_context *ctx)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *c = reel_input(tape, "c", REEL_F32, REEL_SCALAR);
    for (int i = 0; i < 2; i++) {
        const char *name = i ? "three" : "two";
        reel_tensor *w = reel_param(tape, name, REEL_F32, REEL_SCALAR, reel_init_constant(0));
        reel_minimize(reel_mul(c, w), reel_sgd(reel_scalar(tape, 1), NULL),
                      &(reel_minimize_options){.accumulate = 2 + i, .name = i ? "b" : "a"});
    }
    return reel_compile(tape, NULL);
}

static void unequal_cycles_may_be_flushed_anywhere(void **state)
{
    const files *in = *state;
    reel_context *contexts[] = {test_open(0), open_without_compiler(in, 0)};
    reel_step *steps[] = {compile_two_cycles(contexts[0]), NULL};
    reel_save_step(steps[0], in->step);
    steps[1] = reel_load_step(contexts[1], in->step);
    for (int i = 0; i < 2; i++) {
        for (int runs = 0; runs <= 6; runs++) {
            for (int run = 0; run <= runs; run++) {
                feed_c(steps[i], (float)(runs + run));
                (run == runs ? reel_run_and_flush : reel_run)(steps[i]);
            }
        }
    }
    assert_true(read_float(contexts[0], "two") < 0);
    assert_close(read_float(contexts[1], "two"), read_float(contexts[0], "two"), 0);
    assert_close(read_float(contexts[1], "three"), read_float(contexts[0], "three"), 0);
    reel_close(contexts[0]);
    close_having_compiled_nothing(contexts[1]);
}

static bool read_seven(const first_values *source, void *dense, error_slot *error)
{
    (void)source, (void)error;
    *(float *)dense = 7;
    return true;
}

/* As an imported model's are. */
static void values_from_a_models_file_are_kept_or_asked_for(void **state)
{
    static const first_values seven = {read_seven};
    const files *in = *state;
    reel_context *ctx = test_open(0);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *w = reel_param(tape, "w", REEL_F32, REEL_SCALAR, reel_init_constant(0));
    reel_tensor *table =
        reel_transient(tape, "table", REEL_F32, REEL_SCALAR, reel_init_constant(0));
    reel_output(reel_mul(w, table), "product");
    variable_find(&ctx->variables, "table")->first_values = &seven;
    variable_find(&ctx->variables, "w")->first_values = &seven;
    variable_tie(&ctx->variables, variable_find(&ctx->variables, "w"), "twin");
    reel_save_step(reel_compile(tape, NULL), in->step);
    reel_save(ctx, in->checkpoint, NULL);
    assert_ok(ctx);
    reel_close(ctx);

    ctx = open_without_compiler(in, 0);
    reel_step *step = reel_load_step(ctx, in->step);
    reel_run(step);
    assert_fails_with(ctx, "\"w\" came from a model's file");
    reel_load(ctx, in->checkpoint, NULL);
    reel_run(step);
    assert_close(fetch_float(step, "product"), 49, 0);
    reel_write(ctx, "twin", &(float){2}, sizeof(float));
    assert_close(read_float(ctx, "w"), 2, 0);
    close_having_compiled_nothing(ctx);
}

/* On sm_90 it has tensor maps, and calls of cuBLASLt and cuDNN. */
static reel_tape *record_wide_model(reel_context *ctx)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *images = reel_randn(tape, REEL_F32, REEL_SHAPE(4, 3, 16, 16));
    reel_tensor *x = reel_nn_conv2d(images, "patches", 128, 1, NULL);
    x = reel_transpose(reel_reshape(x, REEL_SHAPE(4, 2, 64, 256)), 2, 3);
    x = reel_attention(
        x, x, reel_nn_linear(x, "values", 64, NULL),
        &(reel_attention_options){.causal = true, .backend = REEL_ATTENTION_GENERATED});
    reel_tensor *loss = reel_mean_all(reel_square(reel_nn_linear(reel_gelu(x), "head", 35, NULL)));
    reel_output(loss, "loss");
    reel_minimize(loss, reel_adamw(reel_scalar(tape, 0.01), NULL), NULL);
    return tape;
}

/* Gives the context that loaded the step. */
static reel_context *check_saved_training(const files *in, reel_tape *(*record)(reel_context *ctx))
{
    reel_context *contexts[] = {test_open(4), open_without_compiler(in, 4)};
    reel_step *steps[] = {reel_compile(record(contexts[0]), &in_bf16), NULL};
    reel_save_step(steps[0], in->step);
    assert_ok(contexts[0]);
    steps[1] = reel_load_step(contexts[1], in->step);
    for (int run = 0; run < 5; run++) {
        reel_run(steps[0]);
        reel_run(steps[1]);
        assert_ok(contexts[1]);
        assert_close(fetch_float(steps[1], "loss"), fetch_float(steps[0], "loss"), 0);
    }
    reel_close(contexts[0]);
    return contexts[1];
}

static void a_gpus_own_kernels_and_libraries_run_without_nvrtc(void **state)
{
    skip_without_gpu();
    close_having_compiled_nothing(check_saved_training(*state, record_wide_model));
}

/* On sm_90 the count of the head's rows lives on the device, and the cell takes the whole card. */
static reel_tape *record_masked_recurrence(reel_context *ctx)
{
    enum { CLASSES = 30522 };
    reel_tape *tape = reel_tape_new(ctx);
    const reel_shape places = REEL_SHAPE(64, 64);
    reel_tensor *x = reel_randn(tape, REEL_F32, REEL_SHAPE(64, 64, 256));
    reel_tensor *ignored = reel_gt_scalar(reel_rand(tape, REEL_F32, places), 0.3);
    reel_tensor *targets = reel_masked_fill(reel_randint(tape, places, CLASSES), ignored, -1);
    x = reel_nn_linear(reel_nn_gru(x, "gru", 256, NULL).output, "head", CLASSES, NULL);
    reel_tensor *loss = reel_cross_entropy(x, targets, -1);
    reel_output(loss, "loss");
    reel_minimize(loss, reel_sgd(reel_scalar(tape, 1), NULL), NULL);
    return tape;
}

static void skipped_rows_and_resident_cells_run_from_a_file(void **state)
{
    skip_without_gpu();
    const files *in = *state;
    reel_context *ctx = check_saved_training(in, record_masked_recurrence);
    if (ctx->device->target.has_wgmma) {
        const char *plan = reel_explain(reel_load_step(ctx, in->step), REEL_AS_TEXT);
        assert_contains(plan, "compact");
        assert_contains(plan, "scan_resident");
        ctx->device->target.processors = 2;
        assert_null(reel_load_step(ctx, in->step));
        assert_fails_with(ctx, "multiprocessors at once");
    }
    close_having_compiled_nothing(ctx);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        files_test(a_scan_keeps_its_loop_and_its_run_time_length),
        files_test(it_resumes_from_a_checkpoint_loaded_before_or_after),
        files_test(it_runs_in_phases_and_can_be_inspected),
        files_test(every_level_of_this_processor_runs),
        files_test(unequal_cycles_may_be_flushed_anywhere),
        files_test(values_from_a_models_file_are_kept_or_asked_for),
        files_test(a_gpus_own_kernels_and_libraries_run_without_nvrtc),
        files_test(skipped_rows_and_resident_cells_run_from_a_file),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
