/* Attention against the interpreter, on the device under test. An argument picks tests by a glob.
 * REEL_TARGET=sm_75 or sm_80 runs those cards' kernels on a later GPU. */
#include "tests/inductor/attention/cases.h"
#include "tests/support/shares.h"

#include <math.h>
#include <string.h>

static int open_device(void **state)
{
    *state = test_open(0);
    return 0;
}

static int close_device(void **state)
{
    reel_close(*state);
    return 0;
}

static reel_dtype half_of(reel_context *ctx)
{
    reel_device_info device;
    reel_describe_device(ctx, &device);
    return device.has_bf16 ? REEL_BF16 : REEL_F16;
}

/* A GPU has a kernel for 16 bits and one for wider elements, and time for long sequences. */
static void check_dtypes(reel_context *ctx, attention_case setup)
{
    setup.backend = REEL_ATTENTION_GENERATED;
    setup.dtype = REEL_F32;
    check_attention_case(test_device(), &setup);
    setup.dtype = half_of(ctx);
    if (strcmp(test_device(), "cpu") != 0)
        check_attention_case(test_device(), &setup);
}

static void check_rule(reel_context *ctx, attention_rule rule)
{
    int longest = test_on_gpu() ? 1000 : 200;
    check_dtypes(ctx, (attention_case){.rule = rule,
                                       .batch = rule == RULE_DOCUMENTS ? 2 : 1,
                                       .heads = rule == RULE_DOCUMENTS ? 1 : 2,
                                       .queries = longest,
                                       .size = test_on_gpu() ? 64 : 16,
                                       .lengths = {1, 37, 128, 129, longest, 129}});
}

#define RULE_TEST(name, rule)                                                                      \
    static void name(void **state)                                                                 \
    {                                                                                              \
        check_rule(*state, rule);                                                                  \
    }
RULE_TEST(rule_causal, RULE_CAUSAL)
RULE_TEST(rule_window, RULE_WINDOW)
RULE_TEST(rule_documents, RULE_DOCUMENTS)
RULE_TEST(rule_prefix, RULE_PREFIX)
RULE_TEST(rule_alibi, RULE_ALIBI)
RULE_TEST(rule_soft_cap, RULE_SOFT_CAP)
RULE_TEST(rule_learned_bias, RULE_LEARNED_BIAS)

static void shape_packed_grouped_with_dropout(void **state)
{
    check_dtypes(*state, (attention_case){.rule = RULE_CAUSAL,
                                          .batch = 2,
                                          .heads = 4,
                                          .key_heads = 2,
                                          .queries = 256,
                                          .size = 32,
                                          .dropout = 0.3,
                                          .packed = true});
    check_dtypes(*state, (attention_case){.rule = RULE_ALIBI,
                                          .batch = 2,
                                          .heads = 2,
                                          .queries = 64,
                                          .size = 32,
                                          .dropout = 0.3,
                                          .packed = true});
}

static void shape_unequal_lengths(void **state)
{
    check_dtypes(*state, (attention_case){
                             .heads = 3, .key_heads = 1, .queries = 1, .keys = 300, .size = 64});
    check_dtypes(*state, (attention_case){.rule = RULE_WINDOW,
                                          .queries = 200,
                                          .keys = 70,
                                          .size = 40,
                                          .value_size = 72,
                                          .scale = -0.1});
}

/* Some rows far outgrow their old peaks, and others do not. */
static void shape_peaked(void **state)
{
    check_attention_case(test_device(), &(attention_case){.dtype = REEL_F16,
                                                          .queries = 100,
                                                          .keys = 400,
                                                          .size = 64,
                                                          .scale = 0.6,
                                                          .backend = REEL_ATTENTION_GENERATED});
    (void)state;
}

static void shape_odd_head(void **state)
{
    check_dtypes(*state,
                 (attention_case){.rule = RULE_CAUSAL, .heads = 2, .queries = 129, .size = 33});
    check_attention_case(
        test_device(),
        &(attention_case){.rule = RULE_LEARNED_BIAS, .dtype = REEL_F64, .queries = 70, .size = 5});
}

static void shape_wide_heads(void **state)
{
    skip_without_gpu();
    check_dtypes(*state,
                 (attention_case){.rule = RULE_CAUSAL, .heads = 2, .queries = 200, .size = 128});
    check_dtypes(*state, (attention_case){.rule = RULE_LEARNED_BIAS, .queries = 200, .size = 256});
    check_dtypes(*state, (attention_case){.queries = 100, .size = 192, .value_size = 128});
}

static void shape_too_wide_for_the_kernels(void **state)
{
    attention_case setup = {.rule = RULE_LEARNED_BIAS,
                            .dtype = REEL_F32,
                            .heads = 2,
                            .key_heads = 1,
                            .queries = 12,
                            .size = 264,
                            .dropout = 0.25};
    check_attention_case(test_device(), &setup);
    const reel_compile_options for_a_gpu = {.target = "sm_90"};
    assert_non_null(reel_compile(record_attention_case(*state, &setup, REEL_BF16), &for_a_gpu));
}

static void shape_every_step_of_the_head(void **state)
{
    skip_without_gpu();
    for (int size = 48; size <= 240; size += 32)
        check_attention_case(test_device(), &(attention_case){.rule = RULE_CAUSAL,
                                                              .dtype = half_of(*state),
                                                              .heads = 2,
                                                              .key_heads = 1,
                                                              .queries = 150,
                                                              .size = size,
                                                              .value_size = size + 16,
                                                              .backend = REEL_ATTENTION_GENERATED});
}

/* More blocks than a card holds at once, and than a grid's second axis has. */
static void shape_many_heads(void **state)
{
    skip_without_gpu();
    check_dtypes(*state,
                 (attention_case){.rule = RULE_CAUSAL, .batch = 70000, .queries = 2, .size = 8});
    check_dtypes(*state,
                 (attention_case){
                     .rule = RULE_DOCUMENTS, .batch = 7, .heads = 22, .queries = 200, .size = 8});
}

/* Their log-sum-exp is rounded so coarsely that backward must correct their weights. */
static void rows_of_very_low_scores(void **state)
{
    check_dtypes(*state, (attention_case){.rule = RULE_LOWERED, .queries = 200, .size = 16});
}

static void cudnn_agrees(void **state)
{
    skip_without_gpu();
    attention_case setup = {.rule = RULE_CAUSAL,
                            .dtype = REEL_F16,
                            .heads = 2,
                            .queries = 200,
                            .size = 64,
                            .packed = true,
                            .backend = REEL_ATTENTION_CUDNN};
    if (!reel_compile(record_attention_case(*state, &setup, setup.dtype), NULL)) {
        assert_fails_with(*state, "cuDNN was asked for");
        skip_for_lack_of("a GPU on which cuDNN serves attention");
    }
    check_attention_case(test_device(), &setup);
    setup.queries = 256; /* whole tiles of keys, for which every version runs the backward too */
    check_attention_case(test_device(), &setup);
}

static reel_tensor *below_limit(const reel_position *at, void *limits)
{
    reel_tensor **tables = limits;
    return reel_lt(
        at->key, reel_index(tables[1], (reel_tensor *[]){reel_index(tables[0], &at->query, 1)}, 1));
}

static void bad_index_in_a_callback_is_an_error(void **state)
{
    enum { LENGTH = 100 };
    reel_context *ctx = *state;
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_full(tape, REEL_F32, REEL_SHAPE(1, 1, LENGTH, 8), 1);
    reel_tensor *tables[] = {reel_input(tape, "kinds", REEL_I64, REEL_SHAPE(LENGTH)),
                             reel_full(tape, REEL_I64, REEL_SHAPE(3), LENGTH)};
    reel_output(reel_sum_all(reel_attention(
                    x, x, x, &(reel_attention_options){.visible = below_limit, .user = tables})),
                "sum");
    reel_step *step = reel_compile(tape, NULL);
    int64_t kinds[LENGTH] = {[LENGTH - 1] = 2};
    reel_feed(step, "kinds", kinds, sizeof kinds);
    reel_run(step);
    assert_close(fetch_float(step, "sum"), 8 * LENGTH, 1e-5);
    kinds[LENGTH - 1] = 5000000000;
    reel_feed(step, "kinds", kinds, sizeof kinds);
    reel_run(step);
    reel_wait(ctx);
    assert_fails_with(ctx, "5000000000");
}

static reel_tensor *sum_of_score(reel_tensor *score, const reel_position *at, void *user)
{
    (void)at, (void)user;
    return reel_cumsum(reel_unsqueeze(score, 0), 0);
}

static reel_tensor *plus_a_vector(reel_tensor *score, const reel_position *at, void *user)
{
    (void)user;
    return reel_add(score, reel_arange(reel_tape_of(at->key), 3));
}

static reel_tensor *distance(const reel_position *at, void *user)
{
    (void)user;
    return reel_sub(at->query, at->key);
}

static void bad_callback_names_its_op(void **state)
{
    static const struct {
        reel_attention_options options;
        const char *complaint;
    } cases[] = {
        {{.score = sum_of_score}, "cumsum(f32[1]): it cannot go into an attention kernel"},
        {{.score = plus_a_vector}, "must give one number, but its add gives f32[3]"},
        {{.visible = distance}, "must give one bool, but its sub gives i64"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        reel_tensor *x = reel_full(reel_tape_new(*state), REEL_F32, REEL_SHAPE(1, 1, 3, 8), 1);
        assert_null(reel_attention(x, x, x, &cases[i].options));
        assert_fails_with(*state, cases[i].complaint);
    }
}

/* Every query's best key wins outright, and with no keys at all the output is zero. */
static void check_huge_scores(reel_context *ctx, reel_dtype dtype, reel_attention_options options)
{
    enum { KEYS = 130, SIZE = 8 };
    reel_tape *tape = reel_tape_new(ctx);
    int64_t keys = reel_dim(tape, "keys", KEYS);
    reel_tensor *ramp = reel_expand(reel_unsqueeze(reel_cast(reel_arange(tape, keys), dtype), -1),
                                    REEL_SHAPE(1, 1, keys, SIZE));
    reel_tensor *q = reel_full(tape, dtype, REEL_SHAPE(1, 1, 1, SIZE), 1), *v = reel_clone(ramp);
    reel_tensor *sum = reel_sum_all(reel_cast(reel_attention(q, ramp, v, &options), REEL_F32));
    reel_output(sum, "sum");
    reel_output(reel_sum_all(reel_cast(reel_grad(sum, v), REEL_F32)), "dv");
    reel_step *step = reel_compile(tape, NULL);
    for (int count = KEYS; count >= 0; count -= KEYS / 2) {
        reel_resize(step, "keys", count);
        reel_run(step);
        assert_close(fetch_float(step, "sum"), count ? SIZE * (count - 1) : 0, 0);
        assert_close(fetch_float(step, "dv"), count ? SIZE : 0, 0);
    }
}

static reel_tensor *magnify(reel_tensor *score, const reel_position *at, void *user)
{
    (void)at, (void)user;
    return reel_mul_scalar(score, 1e14);
}

static void huge_scores_and_no_keys(void **state)
{
    check_huge_scores(*state, REEL_F32, (reel_attention_options){.scale = 1e14});
    check_huge_scores(*state, half_of(*state), (reel_attention_options){.score = magnify});
    /* The last tile's weights would be 2^92 by the peak of the one before. */
    if (half_of(*state) == REEL_BF16)
        check_huge_scores(*state, REEL_BF16, (reel_attention_options){.scale = 4});
}

/* The winner's weight must be exactly 1, even if it comes after other tiles have set the peak. */
static void a_late_winner_passes_its_value_whole(void **state)
{
    enum { QUERIES = 128, KEYS = 256, WINNER = 200, SIZE = 8, VALUE = 255 };
    reel_tape *tape = reel_tape_new(*state);
    reel_tensor *rows[] = {reel_add_scalar(reel_div_scalar(reel_arange(tape, QUERIES), QUERIES), 1),
                           reel_eq(reel_arange(tape, KEYS), reel_int(tape, WINNER))};
    for (int i = 0; i < 2; i++)
        rows[i] = reel_expand(reel_unsqueeze(reel_cast(rows[i], half_of(*state)), -1),
                              REEL_SHAPE(1, 1, i ? KEYS : QUERIES, SIZE));
    reel_tensor *out = reel_attention(rows[0], rows[1], reel_mul_scalar(rows[1], VALUE),
                                      &(reel_attention_options){.scale = 2});
    reel_output(reel_sum_all(reel_abs(reel_sub_scalar(reel_cast(out, REEL_F32), VALUE))), "error");
    reel_step *step = reel_compile(tape, NULL);
    reel_run(step);
    assert_close(fetch_float(step, "error"), 0, 0);
}

#define DEVICE_TEST(name) cmocka_unit_test_setup_teardown(name, open_device, close_device)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(rule_causal),
        DEVICE_TEST(rule_window),
        DEVICE_TEST(rule_documents),
        DEVICE_TEST(rule_prefix),
        DEVICE_TEST(rule_alibi),
        DEVICE_TEST(rule_soft_cap),
        DEVICE_TEST(rule_learned_bias),
        DEVICE_TEST(shape_packed_grouped_with_dropout),
        DEVICE_TEST(shape_unequal_lengths),
        DEVICE_TEST(shape_peaked),
        DEVICE_TEST(shape_odd_head),
        DEVICE_TEST(shape_wide_heads),
        DEVICE_TEST(shape_too_wide_for_the_kernels),
        DEVICE_TEST(shape_every_step_of_the_head),
        DEVICE_TEST(shape_many_heads),
        DEVICE_TEST(rows_of_very_low_scores),
        DEVICE_TEST(cudnn_agrees),
        DEVICE_TEST(bad_index_in_a_callback_is_an_error),
        DEVICE_TEST(bad_callback_names_its_op),
        DEVICE_TEST(huge_scores_and_no_keys),
        DEVICE_TEST(a_late_winner_passes_its_value_whole),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return run_share_of(tests);
}
