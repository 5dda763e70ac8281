/* The GPU's attention kernels where there is no GPU: planned for named cards, compiled for them,
 * and run in the emulator. */
#include "tests/inductor/attention/cases.h"

#include "core/random.h"
#include "runtime/step/step.h"
#include "tests/support/programs.h"

#include <string.h>

/* Needs every part of a kernel: cells, a mask, dropout, shared heads and a ragged end. */
static const attention_case demanding = {.rule = RULE_DOCUMENTS,
                                         .dtype = REEL_F16,
                                         .batch = 2,
                                         .heads = 2,
                                         .key_heads = 1,
                                         .queries = 200,
                                         .size = 40,
                                         .dropout = 0.25,
                                         .packed = true};

static int open_cpu(void **state)
{
    *state = reel_open(&(reel_options){.device = "cpu"});
    return 0;
}

static int close_cpu(void **state)
{
    reel_close(*state);
    return 0;
}

static const program *plan(reel_context *ctx, const char *card, attention_case setup)
{
    reel_step *step = reel_compile(record_attention_case(ctx, &setup, setup.dtype),
                                   &(reel_compile_options){.target = card});
    return step ? step->compiled.variants.items[0]->program : NULL;
}

/* Attention's own launches whose source has this in it; vendor calls have none. */
static int launches_with(const program *planned, const char *part)
{
    int count = 0;
    assert_non_null(planned);
    FOR_EACH (each, planned->launches) {
        const kernel *code = (*each)->kernel;
        count += code && strstr(code->name, "attention") && strstr(code->source, part);
    }
    return count;
}

static void emulated_wgmma(void **state)
{
    (void)state;
    check_attention_case("emulated:sm_90", &demanding);
}

static void emulated_wgmma_on_a_wide_head(void **state)
{
    (void)state;
    check_attention_case("emulated:sm_90", &(attention_case){.rule = RULE_CAUSAL,
                                                             .dtype = REEL_BF16,
                                                             .queries = 100,
                                                             .size = 200,
                                                             .value_size = 72});
}

static void emulated_mma_with_a_learned_bias(void **state)
{
    (void)state;
    check_attention_case(
        "emulated:sm_75",
        &(attention_case){.rule = RULE_LEARNED_BIAS, .dtype = REEL_F16, .queries = 70, .size = 16});
}

static void emulated_multiply_adds(void **state)
{
    (void)state;
    check_attention_case(
        "emulated:sm_80",
        &(attention_case){
            .rule = RULE_CAUSAL, .dtype = REEL_F32, .queries = 70, .keys = 129, .size = 33});
}

static void few_launches(void **state)
{
    attention_case setup = {
        .rule = RULE_CAUSAL, .dtype = REEL_BF16, .heads = 4, .queries = 64, .size = 32};
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), ""), 2);
    setup.queries = 1024;
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), "run_hopper"), 3);
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), ""), 3);
    for (setup.size = 32; setup.size <= 256; setup.size += 16)
        assert_int_equal(launches_with(plan(*state, "sm_90", setup), "run_hopper"), 3);
}

static void wgmma_serves_grouped_heads_of_short_and_odd_lengths(void **state)
{
    attention_case setup = {.rule = RULE_CAUSAL, .dtype = REEL_BF16, .heads = 6, .key_heads = 2};
    for (setup.size = 32; setup.size <= 256; setup.size += 16) {
        setup.queries = setup.size % 32 ? 65 : 333;
        const program *planned = plan(*state, "sm_90", setup);
        assert_int_equal(launches_with(planned, "run_hopper"), 3);
        assert_int_equal(launches_with(planned, "run_warps"), 0);
    }
}

/* The sums of the queries' gradient would be the peak of a step that has little else. */
static void one_visit_takes_no_more_memory(void **state)
{
    attention_case setup = {
        .rule = RULE_CAUSAL, .dtype = REEL_BF16, .heads = 1, .queries = 4096, .size = 128};
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), "run_long_hopper"), 1);
    setup.heads = 16;
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), "run_long_hopper"), 0);
}

static void shared_keys_take_one_visit_sooner(void **state)
{
    attention_case setup = {
        .rule = RULE_CAUSAL, .dtype = REEL_BF16, .heads = 2, .queries = 2048, .size = 128};
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), "run_long_hopper"), 0);
    setup.key_heads = 1;
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), "run_long_hopper"), 1);
}

static void short_heads_are_taken_whole_where_they_fill_the_card(void **state)
{
    attention_case setup = {.dtype = REEL_BF16, .heads = 384, .queries = 256, .size = 64};
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), "consumers = 4"), 1);
    setup.heads = 192;
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), "consumers = 4"), 0);
}

static void only_aligned_neighbours_are_loaded_together(void **state)
{
    attention_case setup = {.rule = RULE_FULL_BIAS, .dtype = REEL_BF16, .queries = 90, .size = 16};
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), "in_pairs(((f32"), 2);
    setup.keys = 91;
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), "in_pairs(((f32"), 0);
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), "in_pairs(((bf16"), 2);
    setup.rule = RULE_LEARNED_BIAS;
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), "in_pairs("), 0);
}

static void cudnn_serves_other_cards_unless_told_otherwise(void **state)
{
    attention_case setup = {.rule = RULE_CAUSAL, .dtype = REEL_BF16, .queries = 1024, .size = 64};
    assert_int_equal(launches_with(plan(*state, "sm_80", setup), ""), 0);
    setup.backend = REEL_ATTENTION_GENERATED;
    assert_int_equal(launches_with(plan(*state, "sm_80", setup), "run_warps"), 3);
    setup.backend = REEL_ATTENTION_CUDNN;
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), ""), 0);
    setup.rule = RULE_ALIBI;
    assert_null(plan(*state, "sm_90", setup));
    assert_fails_with(*state, "cuDNN was asked for");
}

static int cudnn_calls(const program *planned, op_kind op)
{
    int count = 0;
    assert_non_null(planned);
    FOR_EACH (each, planned->launches)
        count += (*each)->call && (*each)->call->op == op;
    return count;
}

static void cudnn_gets_no_backward_over_a_ragged_tile_of_keys(void **state)
{
    attention_case ragged = {.dtype = REEL_BF16, .queries = 1024, .keys = 1000, .size = 64};
    for (int asked = 0; asked < 2; asked++) {
        ragged.backend = asked ? REEL_ATTENTION_CUDNN : REEL_ATTENTION_BEST;
        assert_int_equal(cudnn_calls(plan(*state, "sm_80", ragged), OP_ATTENTION), 1);
        assert_int_equal(cudnn_calls(plan(*state, "sm_80", ragged), OP_ATTENTION_BACKWARD), 0);
    }
    ragged.dropout = 0.1;
    assert_int_equal(cudnn_calls(plan(*state, "sm_80", ragged), OP_ATTENTION), 0);
    ragged.keys = 896;
    assert_int_equal(cudnn_calls(plan(*state, "sm_80", ragged), OP_ATTENTION_BACKWARD), 1);
}

static void memory_is_linear_in_the_length(void **state)
{
    attention_case setup = {.rule = RULE_WINDOW,
                            .dtype = REEL_BF16,
                            .heads = 8,
                            .queries = 8192,
                            .size = 64,
                            .dropout = 0.1};
    size_t bytes = plan(*state, "sm_90", setup)->temporary_bytes;
    setup.queries *= 8;
    assert_in_range(plan(*state, "sm_90", setup)->temporary_bytes, bytes, 8.1 * (double)bytes);
}

static void only_doubtful_indices_are_checked(void **state)
{
    attention_case setup = demanding;
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), "faults"), 0);
    setup.rule = RULE_LEARNED_BIAS;
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), "faults"), 1);
    setup.rule = RULE_ALIBI;
    assert_int_equal(launches_with(plan(*state, "sm_90", setup), "const i64 t"), 0);
}

static void every_head_size_fits_every_card(void **state)
{
    static const char *const cards[] = {"sm_75", "sm_86", "sm_90"};
    attention_case setup = {.queries = 300, .backend = REEL_ATTENTION_GENERATED};
    for (int i = 0; i < 2 * COUNT_OF(cards); i++) {
        setup.dtype = i % 2 ? REEL_F16 : REEL_F32;
        for (setup.size = 8; setup.size <= 256; setup.size += 8) {
            const program *planned = plan(*state, cards[i / 2], setup);
            assert_ok(*state);
            FOR_EACH (code, planned->kernels)
                assert_in_range((*code)->shared_bytes, 0, planned->target.shared_bytes);
        }
    }
    setup.size = 257;
    assert_null(plan(*state, "sm_90", setup));
    assert_fails_with(*state, "the head size is at most 256");
}

static double drop_sign(unsigned query, unsigned key)
{
    unsigned long long seed = random_seed(1, 2);
    return random_attention_keeps(random_attention_word(seed, 3, query, 0),
                                  random_attention_word(seed, 3, key, 1),
                                  random_attention_threshold(0.5))
               ? 1
               : -1;
}

/* A draw is a product of two words, so a rectangle's corners are where a pattern would show. */
static void dropout_has_no_pattern(void **state)
{
    (void)state;
    enum { SIDE = 512 };
    double sums[5] = {0};
    for (unsigned query = 0; query < SIDE; query++)
        for (unsigned key = 0; key < SIDE; key++) {
            double own = drop_sign(query, key), right = drop_sign(query, key + 1);
            double below = drop_sign(query + 1, key);
            sums[0] += own;
            sums[1] += own * right;
            sums[2] += own * below;
            sums[3] += own * right * below * drop_sign(query + 1, key + 1);
            sums[4] += own * drop_sign(key, query);
        }
    /* In standard deviations. */
    for (int i = 0; i < COUNT_OF(sums); i++)
        assert_close(sums[i] / SIDE, 0, 5);
}

/* The templates assert that their shared memory is what the host allowed for. */
static void compile_for(reel_context *ctx, const char *card, int size)
{
    attention_case sized = demanding;
    sized.size = size;
    const program *planned = plan(ctx, card, sized);
    assert_ok(ctx);
    kernel_list chosen = {0};
    arena memory = {.error = &ctx->error};
    FOR_EACH (code, planned->kernels)
        if (strstr((*code)->name, "attention"))
            LIST_PUSH(&memory, chosen, *code);
    assert_true(chosen.count > 0);
    assert_nvrtc_compiles(&planned->target, &chosen);
    arena_release(&memory);
}

static void nvrtc_compiles_them(void **state)
{
    skip_without_nvrtc();
    compile_for(*state, "sm_75", 256);
    compile_for(*state, "sm_80", 64);
    compile_for(*state, "sm_90", 128);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(emulated_wgmma),
        cmocka_unit_test(emulated_wgmma_on_a_wide_head),
        cmocka_unit_test(emulated_mma_with_a_learned_bias),
        cmocka_unit_test(emulated_multiply_adds),
        cmocka_unit_test(few_launches),
        cmocka_unit_test(wgmma_serves_grouped_heads_of_short_and_odd_lengths),
        cmocka_unit_test(one_visit_takes_no_more_memory),
        cmocka_unit_test(shared_keys_take_one_visit_sooner),
        cmocka_unit_test(short_heads_are_taken_whole_where_they_fill_the_card),
        cmocka_unit_test(only_aligned_neighbours_are_loaded_together),
        cmocka_unit_test(cudnn_serves_other_cards_unless_told_otherwise),
        cmocka_unit_test(cudnn_gets_no_backward_over_a_ragged_tile_of_keys),
        cmocka_unit_test(memory_is_linear_in_the_length),
        cmocka_unit_test(only_doubtful_indices_are_checked),
        cmocka_unit_test(every_head_size_fits_every_card),
        cmocka_unit_test(dropout_has_no_pattern),
        cmocka_unit_test(nvrtc_compiles_them),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_cpu);
}
