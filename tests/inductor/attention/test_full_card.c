/* The kernels and the orders of work that attention has for more heads than a card takes at once.
 * The card is made to look small, so that the interpreter has little to do. */
#include "tests/inductor/attention/cases.h"

#include <string.h>

static void check_filling(attention_case setup)
{
    if (strcmp(test_device(), "cpu") == 0)
        skip_without_gpu();
    setup.dtype = REEL_F16;
    setup.backend = REEL_ATTENTION_GENERATED;
    setup.small_card = true;
    check_attention_case(test_device(), &setup);
}

static void short_heads_hold_their_learned_sums(void **state)
{
    (void)state;
    check_filling((attention_case){.rule = RULE_LEARNED_BIAS,
                                   .batch = 13,
                                   .heads = 2,
                                   .queries = 49,
                                   .size = 24,
                                   .any_order = true});
}

static void short_heads_take_many_keys(void **state)
{
    (void)state;
    check_filling((attention_case){.rule = RULE_DOCUMENTS,
                                   .batch = 2,
                                   .heads = 2,
                                   .queries = 60,
                                   .keys = 150,
                                   .size = 16,
                                   .value_size = 40,
                                   .dropout = 0.2});
}

static void a_collector_serves_two_groups(void **state)
{
    (void)state;
    check_filling((attention_case){.rule = RULE_LEARNED_BIAS,
                                   .batch = 4,
                                   .heads = 3,
                                   .queries = 100,
                                   .keys = 200,
                                   .size = 8,
                                   .any_order = true});
}

static void works_add_to_the_same_keys(void **state)
{
    (void)state;
    check_filling((attention_case){.rule = RULE_DOCUMENTS,
                                   .batch = 2,
                                   .heads = 2,
                                   .queries = 400,
                                   .size = 40,
                                   .dropout = 0.2,
                                   .packed = true});
}

static void wide_heads_follow_each_other(void **state)
{
    (void)state;
    check_filling((attention_case){
        .rule = RULE_DOCUMENTS, .batch = 2, .heads = 2, .queries = 260, .size = 72});
}

static void four_groups_take_a_whole_head(void **state)
{
    (void)state;
    check_filling((attention_case){.batch = 4, .heads = 4, .queries = 197, .keys = 70, .size = 8});
    check_filling((attention_case){
        .rule = RULE_CAUSAL, .heads = 3, .queries = 256, .size = 8, .dropout = 0.25});
}

static void blocks_share_few_keys(void **state)
{
    (void)state;
    check_filling((attention_case){
        .heads = 3, .key_heads = 1, .queries = 1100, .keys = 70, .size = 16, .value_size = 24});
}

/* Works are first, in the middle and last in a tile's sum, and some keys see no queries. */
static void keys_add_to_the_same_queries(void **state)
{
    (void)state;
    check_filling((attention_case){.rule = RULE_CAPPED_CAUSAL,
                                   .heads = 4,
                                   .key_heads = 2,
                                   .queries = 330,
                                   .keys = 400,
                                   .size = 72,
                                   .value_size = 24,
                                   .kernel = "summed_gradients"});
}

/* A mask takes works out of a tile's sum, and leaves some tiles with none. */
static void few_keys_add_to_the_same_queries(void **state)
{
    (void)state;
    check_filling((attention_case){.rule = RULE_CAPPED_DOCUMENTS,
                                   .batch = 3,
                                   .queries = 700,
                                   .size = 16,
                                   .dropout = 0.2,
                                   .kernel = "summed_gradients"});
}

/* Whole tiles load the bias in pairs, and add its gradient by rows; the last tiles do neither. */
static void a_bias_for_every_score_is_learned(void **state)
{
    (void)state;
    check_filling((attention_case){.rule = RULE_FULL_BIAS,
                                   .heads = 2,
                                   .key_heads = 1,
                                   .queries = 90,
                                   .keys = 150,
                                   .size = 16,
                                   .any_order = true,
                                   .kernel = "summed_gradients"});
}

/* With whole tiles and three groups, the last block of queries starts at row -64. CUDA 13.0 has
 * widened such a row without its sign, and read far out of bounds. */
static void a_block_starts_before_the_first_query(void **state)
{
    (void)state;
    check_filling((attention_case){.rule = RULE_CAUSAL,
                                   .heads = 2,
                                   .key_heads = 1,
                                   .queries = 320,
                                   .size = 16,
                                   .kernel = "query_gradient"});
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(short_heads_hold_their_learned_sums),
        cmocka_unit_test(short_heads_take_many_keys),
        cmocka_unit_test(a_collector_serves_two_groups),
        cmocka_unit_test(works_add_to_the_same_keys),
        cmocka_unit_test(wide_heads_follow_each_other),
        cmocka_unit_test(four_groups_take_a_whole_head),
        cmocka_unit_test(blocks_share_few_keys),
        cmocka_unit_test(keys_add_to_the_same_queries),
        cmocka_unit_test(few_keys_add_to_the_same_queries),
        cmocka_unit_test(a_bias_for_every_score_is_learned),
        cmocka_unit_test(a_block_starts_before_the_first_query),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
