/* Getting data into and out of a step, and what wrong calls say. */
#include "tests/runtime/models.h"

/* "y" = 2 "x", over a run-time "length" of at most `most`. */
static reel_step *compile_doubler(reel_context *ctx, int64_t most)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(reel_dim(tape, "length", most)));
    reel_output(reel_mul_scalar(x, 2), "y");
    reel_step *step = reel_compile(tape, NULL);
    reel_tape_free(tape);
    assert_ok(ctx);
    return step;
}

static void wrong_calls_are_named_and_change_nothing(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_step *step = compile_doubler(ctx, 2);
    float values[2] = {1, 2};
    assert_int_equal(reel_run(step), REEL_INVALID);
    assert_fails_with(ctx, "the input \"x\" has not been fed");
    reel_feed(step, "x", values, sizeof values);
    reel_fetch(step, "y", values, sizeof values);
    assert_fails_with(ctx, "no run has computed \"y\"");
    reel_feed(step, "z", values, sizeof values);
    assert_fails_with(ctx, "no input \"z\", only x");
    reel_feed(step, "x", values, 4);
    assert_fails_with(ctx, "\"x\" is f32[2], which takes 8 bytes, not 4");
    reel_feed(step, "x", NULL, 8);
    assert_fails_with(ctx, "is NULL");
    reel_resize(step, "length", 3);
    assert_fails_with(ctx, "goes from 0 to 2, so it cannot be 3");
    reel_resize(step, "width", 1);
    assert_fails_with(ctx, "no dim \"width\"");
    reel_run_phase(step, REEL_FORWARD);
    assert_fails_with(ctx, "separate_phases");
    reel_run(step);
    reel_fetch(step, "y", values, sizeof values);
    assert_floats_close(values, ((float[]){2, 4}), 2, 0);
    reel_close(ctx);
}

static void nothing_runs_while_an_error_stands(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_step *step = reel_compile(record_line(ctx, 1), NULL);
    feed_c(step, 1);
    reel_feed(step, "first", NULL, 0);
    reel_feed(step, "second", NULL, 0);
    assert_int_equal(reel_run(step), REEL_INVALID);
    assert_int_equal(reel_write(ctx, "w", &(float){5}, sizeof(float)), REEL_INVALID);
    assert_fails_with(ctx, "\"first\"");
    assert_close(read_float(ctx, "w"), 0, 0);
    reel_close(ctx);
}

static void null_passes_through(void **state)
{
    (void)state;
    float value = 0;
    reel_timing timing;
    assert_null(reel_tape_new(NULL));
    assert_null(reel_compile(NULL, NULL));
    assert_null(reel_explain(NULL, REEL_AS_TEXT));
    assert_null(reel_file_open(NULL, "file"));
    assert_true(reel_feed(NULL, "x", &value, 4) && reel_run(NULL) && reel_resize(NULL, "n", 1));
    assert_true(reel_fetch(NULL, "y", &value, 4) && reel_time(NULL, 1, &timing) && reel_wait(NULL));
    assert_true(reel_save(NULL, "file", NULL) && reel_load(NULL, "file", NULL));
    assert_contains(reel_error(NULL), "out of memory");
    reel_step_free(NULL);
    reel_close(NULL);
}

static void wrong_options_are_refused(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "tpu"});
    reel_clear_error(ctx);
    assert_contains(reel_error(ctx), "\"tpu\"");
    assert_null(reel_tape_new(ctx));
    reel_close(ctx);

    ctx = test_open(1);
    reel_tape *tape = record_line(ctx, 1);
    reel_compile(tape, &(reel_compile_options){.reserved[0] = 1});
    assert_fails_with(ctx, "newer reel");
    reel_compile(tape, &(reel_compile_options){.precision = REEL_I32});
    assert_fails_with(ctx, "the precision must be");
    reel_compile(tape, &(reel_compile_options){.target = "sm_1"});
    assert_fails_with(ctx, "no target \"sm_1\"");
    reel_compile(tape, &(reel_compile_options){.target = "sm_75", .precision = REEL_BF16});
    assert_fails_with(ctx, "use f16");
    reel_run(reel_compile(tape, &(reel_compile_options){.target = "sm_90"}));
    assert_fails_with(ctx, "only planned");
    reel_close(ctx);
}

static void a_model_that_cannot_fit_is_refused_at_once(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *huge =
        reel_param(tape, "huge", REEL_F32, REEL_SHAPE(1 << 20, 1 << 20), reel_init_normal(0, 1));
    reel_output(reel_sum_all(huge), "sum");
    assert_null(reel_compile(tape, NULL));
    assert_int_equal(reel_error_status(ctx), REEL_OUT_OF_MEMORY);
    assert_contains(reel_error(ctx), "need 4.0 TiB");
    assert_fails_with(ctx, "\"huge\", f32[1048576,1048576]");
    reel_close(ctx);
}

static void a_resize_needs_a_new_feed_and_keeps_the_last_output(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_step *step = compile_doubler(ctx, 3);
    float values[3] = {1, 2, 3};
    reel_feed(step, "x", values, sizeof values);
    reel_run(step);
    reel_resize(step, "length", 1);
    reel_run(step);
    assert_fails_with(ctx, "has not been fed at its present size");
    reel_fetch(step, "y", values, sizeof values);
    assert_floats_close(values, ((float[]){2, 4, 6}), 3, 0);
    reel_feed(step, "x", values, sizeof(float));
    reel_run(step);
    assert_close(fetch_float(step, "y"), 4, 0);
    reel_resize(step, "length", 0);
    reel_run(step);
    assert_int_equal(reel_fetch(step, "y", NULL, 0), REEL_OK);
    reel_close(ctx);
}

/* Nothing waits between the runs, and the one host buffer is overwritten at once. */
static void check_queued_runs(int64_t length)
{
    enum { RUNS = 12 };
    reel_context *ctx = test_open(1);
    reel_step *step = compile_doubler(ctx, length);
    size_t bytes = length * sizeof(float);
    float *values = test_malloc(bytes);
    assert_false(reel_fetch_ready(step, "y"));
    for (int run = 0; run < RUNS; run++) {
        for (int64_t i = 0; i < length; i++)
            values[i] = (float)run;
        reel_feed(step, "x", values, bytes);
        reel_run(step);
        reel_fetch_start(step, "y");
    }
    reel_wait(ctx);
    for (int run = 0; run < RUNS; run++) {
        assert_true(reel_fetch_ready(step, "y"));
        reel_fetch_finish(step, "y", values, bytes);
        assert_true(values[0] == 2.0F * run && values[length - 1] == 2.0F * run);
    }
    reel_fetch_finish(step, "y", values, bytes);
    assert_fails_with(ctx, "no copy of \"y\" has been started");
    test_free(values);
    reel_close(ctx);
}

static void feeds_and_fetches_queue_in_order(void **state)
{
    (void)state;
    check_queued_runs(5);
    check_queued_runs(1 << 18);
}

static void steps_pass_device_memory_without_copies(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_step *first = compile_doubler(ctx, 4);
    reel_step *second = compile_doubler(ctx, 4);
    reel_step *third = compile_doubler(ctx, 4);
    float values[4] = {1, 2, 3, 4};
    const char *between = reel_output_pointer(first, "y");
    reel_bind_input(second, "x", between + 4, sizeof values);
    assert_fails_with(ctx, "a multiple of 256");
    reel_bind_input(second, "x", between, 8);
    assert_fails_with(ctx, "needs 16 bytes");
    reel_bind_input(second, "x", between, sizeof values);
    reel_bind_output(second, "y", reel_input_pointer(third, "x"), sizeof values);
    reel_feed(first, "x", values, sizeof values);
    reel_run(first);
    reel_run(second);
    reel_run(third);
    reel_feed(first, "x", reel_output_pointer(third, "y"), sizeof values);
    reel_run(first);
    reel_fetch(first, "y", values, sizeof values);
    assert_ok(ctx);
    assert_floats_close(values, ((float[]){16, 32, 48, 64}), 4, 0);
    reel_close(ctx);
}

static void an_index_out_of_range_fails_the_next_wait(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *ids = reel_input(tape, "ids", REEL_I64, REEL_SHAPE(2));
    reel_output(reel_nn_embedding(ids, "table", 3, 4, NULL), "rows");
    reel_step *step = reel_compile(tape, NULL);
    reel_feed(step, "ids", (int64_t[]){0, 3}, 2 * sizeof(int64_t));
    reel_run(step);
    assert_int_equal(reel_wait(ctx), REEL_INVALID);
    assert_fails_with(ctx, "index 3");
    reel_feed(step, "ids", (int64_t[]){0, 2}, 2 * sizeof(int64_t));
    reel_run(step);
    assert_int_equal(reel_wait(ctx), REEL_OK);
    reel_close(ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wrong_calls_are_named_and_change_nothing),
        cmocka_unit_test(nothing_runs_while_an_error_stands),
        cmocka_unit_test(null_passes_through),
        cmocka_unit_test(wrong_options_are_refused),
        cmocka_unit_test(a_model_that_cannot_fit_is_refused_at_once),
        cmocka_unit_test(a_resize_needs_a_new_feed_and_keeps_the_last_output),
        cmocka_unit_test(feeds_and_fetches_queue_in_order),
        cmocka_unit_test(steps_pass_device_memory_without_copies),
        cmocka_unit_test(an_index_out_of_range_fails_the_next_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
