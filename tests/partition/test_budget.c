/* Memory budgets: plans at full size, and the values of small models under them. */
#include "partition/cut.h"
#include "tests/aot/pipeline.h"

#define MIB ((size_t)1 << 20)

static reel_step_info plan(reel_tape *tape, size_t budget)
{
    reel_step_info info;
    reel_step *step =
        reel_compile(tape, &(reel_compile_options){
                               .precision = REEL_BF16, .memory_budget = budget, .target = "sm_90"});
    reel_describe_step(step, &info);
    reel_step_free(step);
    return info;
}

static void a_tighter_budget_costs_more_work_until_it_is_refused(void **state)
{
    pipeline *line = *state;
    reel_tensor *loss = record_gpt(line->tape, (gpt_sizes){12, 1024, 12, 768, 50304, 0});
    reel_minimize(loss, reel_adamw(reel_scalar(line->tape, 1e-3), NULL), NULL);
    reel_step_info free_hand = plan(line->tape, 0);
    reel_step_info loose = plan(line->tape, 2560 * MIB);
    reel_step_info tight = plan(line->tape, 1536 * MIB);
    assert_ok(line->ctx);
    assert_in_range(loose.temporary_bytes, 2300 * MIB, 2560 * MIB);
    assert_in_range(tight.temporary_bytes, 1400 * MIB, 1536 * MIB);
    assert_true(loose.flops < 1.05 * free_hand.flops);
    assert_true(loose.flops < tight.flops && tight.flops < 1.15 * free_hand.flops);

    plan(line->tape, 400 * MIB);
    assert_contains(reel_error(line->ctx), "400.0 MiB are free");
    assert_fails_with(line->ctx, "largest tensors");
}

static void the_smallest_chunks_do_not_wait_for_each_other(void **state)
{
    pipeline *line = *state;
    reel_tensor *x = reel_input(line->tape, "x", REEL_F32, REEL_SHAPE(8192, 256));
    reel_tensor *targets = reel_input(line->tape, "targets", REEL_I64, REEL_SHAPE(8192));
    reel_minimize(reel_cross_entropy(reel_nn_linear(x, "head", 32000, NULL), targets, -1),
                  reel_sgd(reel_scalar(line->tape, 1), NULL), NULL);
    assert_in_range(plan(line->tape, 80 * MIB).temporary_bytes, 1, 80 * MIB);
}

static void a_plain_deep_stack_is_checkpointed_in_segments(void **state)
{
    pipeline *line = *state;
    reel_tensor *x = reel_input(line->tape, "x", REEL_F32, REEL_SHAPE(65536, 128));
    for (int layer = 0; layer < 36; layer++) {
        reel_scope_begin(line->tape, "%d", layer);
        x = reel_tanh(reel_nn_linear(x, "fc", 128, NULL));
        reel_scope_end(line->tape);
    }
    reel_minimize(reel_mean_all(x), reel_sgd(reel_scalar(line->tape, 0.1), NULL), NULL);
    size_t whole = plan(line->tape, 0).temporary_bytes;
    assert_in_range(plan(line->tape, whole / 2).temporary_bytes, 1, whole / 2);
    assert_ok(line->ctx);
}

/* Recomputing everything holds several wide layers at once, which takes twice this budget. */
static void a_budget_that_only_a_middling_price_meets_is_met(void **state)
{
    pipeline *line = *state;
    reel_tensor *x = reel_input(line->tape, "x", REEL_F32, REEL_SHAPE(8192, 256));
    for (int layer = 0; layer < 8; layer++)
        x = reel_nn_linear(reel_gelu(reel_nn_linear(x, "in", 2048, NULL)), "out", 256, NULL);
    reel_minimize(reel_mean_all(reel_square(x)), reel_sgd(reel_scalar(line->tape, 0.1), NULL),
                  NULL);
    reel_step_info found = plan(line->tape, 152 * MIB);
    assert_ok(line->ctx);
    assert_in_range(found.temporary_bytes, 1, 152 * MIB);
}

typedef struct {
    const graph *joint;
    chunked_graph chunked;
} chunking;

static void chunk(void *data)
{
    chunking *job = data;
    job->chunked = chunk_widest_layer(job->joint, 1000);
    if (!job->chunked.graph)
        return;
    graph_verify(job->chunked.graph);
    cut_policy policy = {1000, true, 1, job->chunked.pinned};
    job->chunked.graph = partition_by(job->chunked.graph, &policy, &job->chunked.extra);
    graph_verify(job->chunked.graph);
}

enum { BATCH = 3, LENGTH = 7, CLASSES = 50 };

/* Returns whether each chunk's backward has moved up beside its forward. */
static bool check_chunks(pipeline *line, reel_tensor *loss, int64_t batch)
{
    output_all_gradients(loss);
    chunking job = {.joint = pipeline_graph(line, REEL_F32, SIMPLIFIED)};
    error_guard(line->error, chunk, &job);
    assert_ok(line->ctx);
    assert_non_null(job.chunked.graph);
    FOR_EACH (item, job.chunked.graph->nodes)
        assert_true(size_most(shape_elements((*item)->shape)) < BATCH * LENGTH * CLASSES / 2);
    line->dims[0] = batch;
    assert_same_results(line, job.chunked.graph, job.joint, 1e-6);
    return job.chunked.pinned;
}

static reel_tensor *wide_layer(reel_tape *tape, int64_t batch)
{
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(batch, LENGTH, 3));
    return reel_nn_linear(reel_sin(reel_nn_linear(x, "hidden", 4, NULL)), "head", CLASSES, NULL);
}

static reel_tensor *classify(reel_tape *tape, int64_t batch, reel_cross_entropy_options options)
{
    reel_tensor *logits = reel_tanh(wide_layer(tape, batch));
    reel_tensor *targets = reel_input(tape, "targets", REEL_I64, REEL_SHAPE(batch, LENGTH));
    return reel_cross_entropy_with(logits, targets, 0, &options);
}

static void chunks_of_a_mean_loss_run_both_directions_at_once(void **state)
{
    pipeline *line = *state;
    reel_cross_entropy_options smoothed = {.label_smoothing = 0.1};
    assert_true(check_chunks(line, classify(line->tape, BATCH, smoothed), BATCH));
}

static void chunks_follow_a_run_time_batch(void **state)
{
    pipeline *line = *state;
    int64_t batch = reel_dim(line->tape, "batch", BATCH);
    assert_true(
        check_chunks(line, classify(line->tape, batch, (reel_cross_entropy_options){0}), 2));
}

static void chunks_are_recomputed_where_backward_needs_the_whole_loss(void **state)
{
    pipeline *line = *state;
    reel_tensor *loss = classify(line->tape, BATCH, (reel_cross_entropy_options){0});
    assert_false(check_chunks(line, reel_square(loss), BATCH));
}

static void chunks_serve_a_loss_written_from_primitives(void **state)
{
    pipeline *line = *state;
    reel_tensor *chances = reel_log_softmax(wide_layer(line->tape, BATCH), -1);
    reel_tensor *targets = reel_input(line->tape, "targets", REEL_I64, REEL_SHAPE(BATCH, LENGTH));
    reel_tensor *weights = reel_input(line->tape, "weights", REEL_F32, REEL_SHAPE(LENGTH, 1));
    reel_tensor *picked = reel_mul(reel_mul(chances, reel_one_hot(targets, CLASSES)), weights);
    assert_true(check_chunks(line, reel_mean_all(picked), BATCH));
}

static size_t train(size_t budget, float *losses, int steps)
{
    enum { TOKENS = 4 * 32, VOCABULARY = 512 };
    reel_context *ctx = test_open(3);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *loss = record_gpt(tape, (gpt_sizes){4, 32, 2, 16, VOCABULARY, 0.2});
    reel_output(loss, "loss");
    reel_minimize(loss, reel_sgd(reel_scalar(tape, 0.5), NULL), NULL);
    reel_step *step = reel_compile(tape, &(reel_compile_options){.memory_budget = budget});
    assert_ok(ctx);
    int64_t ids[TOKENS + 1];
    for (int i = 0; i <= TOKENS; i++)
        ids[i] = i * i % VOCABULARY;
    reel_feed(step, "ids", ids, TOKENS * sizeof *ids);
    reel_feed(step, "targets", ids + 1, TOKENS * sizeof *ids);
    for (int i = 0; i < steps; i++) {
        reel_run(step);
        losses[i] = fetch_float(step, "loss");
    }
    reel_step_info info;
    reel_describe_step(step, &info);
    assert_ok(ctx);
    reel_close(ctx);
    return info.temporary_bytes;
}

static void training_under_a_budget_follows_the_same_losses(void **state)
{
    (void)state;
    float expected[5];
    float actual[5];
    size_t whole = train(0, expected, COUNT_OF(expected));
    assert_in_range(train(whole / 2, actual, COUNT_OF(actual)), 1, whole / 2);
    assert_floats_close(actual, expected, COUNT_OF(actual), 1e-5);
    assert_true(expected[4] < expected[0] - 0.1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        pipeline_test(a_tighter_budget_costs_more_work_until_it_is_refused),
        pipeline_test(the_smallest_chunks_do_not_wait_for_each_other),
        pipeline_test(a_plain_deep_stack_is_checkpointed_in_segments),
        pipeline_test(a_budget_that_only_a_middling_price_meets_is_met),
        pipeline_test(chunks_of_a_mean_loss_run_both_directions_at_once),
        pipeline_test(chunks_follow_a_run_time_batch),
        pipeline_test(chunks_are_recomputed_where_backward_needs_the_whole_loss),
        pipeline_test(chunks_serve_a_loss_written_from_primitives),
        cmocka_unit_test(training_under_a_budget_follows_the_same_losses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
