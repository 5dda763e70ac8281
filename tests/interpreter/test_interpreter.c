/* What the interpreter adds to computing values: wide runs, faults and phases. Its values are
 * checked against PyTorch in tests/oracle. */
#include "tests/aot/pipeline.h"

static reel_step *eager(pipeline *line, reel_compile_options options)
{
    options.mode = REEL_EAGER;
    return reel_compile(line->tape, &options);
}

static void a_wide_run_rounds_only_its_outputs(void **state)
{
    pipeline *line = *state;
    reel_tensor *x = reel_input(line->tape, "x", REEL_F32, REEL_SHAPE(1));
    reel_output(reel_sub_scalar(reel_add_scalar(x, 1e9), 1e9), "y");
    const graph *joint = pipeline_graph(line, REEL_F32, DIFFERENTIATED);
    *(float *)pipeline_source(line, "x", REEL_F32, 1) = 3;
    map narrow = pipeline_run(line, joint, false);
    map wide = pipeline_run(line, joint, true);
    assert_close(result_named(&narrow, "y").values[0], 0, 0);
    assert_close(result_named(&wide, "y").values[0], 3, 0);
}

static void a_bad_index_is_reported_and_nothing_is_written(void **state)
{
    pipeline *line = *state;
    reel_tensor *count =
        reel_state(line->tape, "count", REEL_F32, REEL_SCALAR, reel_init_constant(5));
    reel_add_(count, reel_scalar(line->tape, 1));
    reel_scope_begin(line->tape, "words");
    reel_tensor *ids = reel_input(line->tape, "ids", REEL_I64, REEL_SHAPE(2));
    reel_output(reel_nn_embedding(ids, "table", 3, 2, NULL), "y");
    reel_step *step = eager(line, (reel_compile_options){0});
    reel_feed(step, "ids", (int64_t[]){1, 3}, 2 * sizeof(int64_t));
    reel_run(step);
    reel_wait(line->ctx);
    assert_contains(reel_error(line->ctx), "words");
    assert_fails_with(line->ctx, "index 3 is out of range for size 3");
    float kept = 0;
    reel_read(line->ctx, "count", &kept, sizeof kept);
    assert_close(kept, 5, 0);
}

static void the_first_nan_is_traced_to_its_op(void **state)
{
    pipeline *line = *state;
    reel_tensor *x = reel_input(line->tape, "x", REEL_F32, REEL_SHAPE(2));
    reel_scope_begin(line->tape, "culprit");
    reel_tensor *y = reel_log(reel_neg(x));
    reel_scope_end(line->tape);
    reel_output(reel_sum_all(reel_exp(y)), "y");
    reel_step *step = eager(line, (reel_compile_options){.checks = REEL_CHECK_NAN});
    reel_feed(step, "x", (float[]){-1, 1}, 2 * sizeof(float));
    reel_run(step);
    reel_wait(line->ctx);
    assert_fails_with(line->ctx, "culprit: log(f32[2])");
}

static void a_later_phase_reads_a_variable_as_it_was_at_the_start(void **state)
{
    pipeline *line = *state;
    reel_tensor *w = reel_state(line->tape, "w", REEL_F32, REEL_SCALAR, reel_init_constant(2));
    reel_tensor *x = reel_input(line->tape, "x", REEL_F32, REEL_SCALAR);
    reel_tensor *upstream = reel_input(line->tape, "upstream", REEL_F32, REEL_SCALAR);
    reel_output(reel_grad_with(reel_neg(x), reel_mul(upstream, w), x), "dx");
    reel_fill_(w, 7);
    reel_step *step = eager(line, (reel_compile_options){.separate_phases = true});
    reel_feed(step, "x", &(float){1}, sizeof(float));
    reel_run_phase(step, REEL_FORWARD);
    reel_feed(step, "upstream", &(float){10}, sizeof(float));
    reel_run_phase(step, REEL_BACKWARD);
    assert_close(fetch_float(step, "dx"), -20, 0);
    assert_ok(line->ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        pipeline_test(a_wide_run_rounds_only_its_outputs),
        pipeline_test(a_bad_index_is_reported_and_nothing_is_written),
        pipeline_test(the_first_nan_is_traced_to_its_op),
        pipeline_test(a_later_phase_reads_a_variable_as_it_was_at_the_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
