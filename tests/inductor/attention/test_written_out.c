/* Attention that is written out as products around a softmax: what a GPU's plan makes of it. */
#include "tests/inductor/agreement.h"

#include "runtime/step/step.h"

#include <math.h>
#include <string.h>

enum { BATCH = 2, HEADS = 2, LENGTH = 40, SIZE = 16 };

typedef enum {
    CAUSAL,
    BIASED_AND_DROPPED,
    WATCHED,
    WATCHED_BIAS,
    BIAS_FOR_EVERY_SCORE,
    LEARNED_FACTOR
} form;

/* The first product has the heads among its batch, as bmm needs them. */
static void record_form(recording *on, form kind)
{
    const reel_shape rows = REEL_SHAPE(BATCH, HEADS, LENGTH, SIZE);
    reel_tensor *q = parameter(on, rows), *k = parameter(on, rows), *v = parameter(on, rows);
    reel_tensor *queries = reel_flatten(q, 0, 1);
    reel_tensor *scores = reel_matmul(queries, reel_transpose(reel_flatten(k, 0, 1), 1, 2));
    scores = reel_unflatten(reel_div_scalar(scores, 4), 0, REEL_SHAPE(BATCH, HEADS));
    reel_tensor *key = reel_arange(on->tape, LENGTH);
    reel_tensor *bias = NULL;
    if (kind == WATCHED_BIAS) {
        bias = reel_mul_scalar(parameter(on, REEL_SHAPE(LENGTH, LENGTH)), 0.5);
        scores = reel_add(scores, bias);
    } else if (kind == BIASED_AND_DROPPED) {
        reel_tensor *lengths = some_indices(on, LENGTH, REEL_SHAPE(BATCH, 1, 1, 1));
        scores = reel_add(reel_tanh(scores), parameter(on, REEL_SHAPE(HEADS, LENGTH, LENGTH)));
        scores = reel_masked_fill(scores, reel_gt(key, lengths), -1e4);
    } else if (kind == BIAS_FOR_EVERY_SCORE) {
        scores = reel_add(scores, parameter(on, reel_shape_of(scores)));
    } else if (kind == LEARNED_FACTOR) {
        scores = reel_mul(scores, parameter(on, REEL_SHAPE(HEADS, 1, 1)));
    } else {
        scores = reel_masked_fill(scores, reel_gt(key, reel_unsqueeze(key, 1)), -INFINITY);
    }
    reel_tensor *weights = reel_softmax(scores, -1);
    if (kind == WATCHED)
        expect_result(on, weights);
    expect_same(on, reel_matmul(reel_dropout(weights, kind == BIASED_AND_DROPPED ? 0.25 : 0), v));
    if (bias)
        expect_result(on, reel_grad(on->loss, bias));
    expect_result(on, reel_grad(on->loss, queries));
}

static void record_both(recording *on)
{
    record_form(on, CAUSAL);
    record_form(on, BIASED_AND_DROPPED);
}

/* Whether there is a fused forward kernel whose source has this in it. */
static bool is_fused_with(form kind, const char *part)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    recording on = {.tape = reel_tape_new(ctx), .dtype = REEL_F32};
    record_form(&on, kind);
    expect_parameter_gradients(&on);
    reel_step *step =
        reel_compile(on.tape, &(reel_compile_options){.target = "sm_90", .precision = REEL_BF16});
    assert_ok(ctx);
    bool found = false;
    FOR_EACH (code, step->compiled.variants.items[0]->program->kernels)
        found |= strstr((*code)->name, "attention_forward") && strstr((*code)->source, part);
    reel_close(ctx);
    return found;
}

static void a_triangle_and_a_factor_need_no_callback(void **state)
{
    (void)state;
    assert_true(is_fused_with(CAUSAL, "causal = 1"));
    assert_true(is_fused_with(CAUSAL, "has_visible = 0"));
    assert_true(is_fused_with(CAUSAL, "has_score = 0"));
    assert_true(is_fused_with(CAUSAL, "job.scale = 0x1p-2"));
}

static void other_pointwise_work_becomes_a_callback(void **state)
{
    (void)state;
    assert_true(is_fused_with(BIASED_AND_DROPPED, "has_score = 1"));
    assert_true(is_fused_with(BIASED_AND_DROPPED, "has_dropout = 1"));
}

static void what_would_not_gain_stays(void **state)
{
    (void)state;
    assert_false(is_fused_with(WATCHED, ""));
    assert_false(is_fused_with(WATCHED_BIAS, ""));
    assert_false(is_fused_with(LEARNED_FACTOR, ""));
    assert_false(is_fused_with(BIAS_FOR_EVERY_SCORE, ""));
}

/* The same weights are dropped, too. */
static void fused_agrees_with_written_out(void **state)
{
    (void)state;
    if (strcmp(test_device(), "cpu") == 0)
        skip_without_gpu();
    check_agreement(record_both, (agreement){.dtype = REEL_F16, .tolerance = 4e-3});
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_triangle_and_a_factor_need_no_callback),
        cmocka_unit_test(other_pointwise_work_becomes_a_callback),
        cmocka_unit_test(what_would_not_gain_stays),
        cmocka_unit_test(fused_agrees_with_written_out),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
