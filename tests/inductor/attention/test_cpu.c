/* The CPU's attention, on either side of its tile sizes. */
#include "tests/inductor/agreement.h"

#include <string.h>

static void record_packed_causal(recording *on)
{
    dim_n(on, 129);
    reel_tensor *packed = some_reals(on, REEL_F32, REEL_SHAPE(2, on->n, 4, 33)), *qkv[3];
    reel_split(reel_transpose(packed, 1, 2), 1, (int64_t[]){2, 1, 1}, 3, qkv);
    reel_attention_options options = {.causal = true, .dropout = 0.25};
    expect_gradients(on, reel_attention(qkv[0], qkv[1], qkv[2], &options), &packed, 1);
}

static void grouped_heads_drop_alike(void **state)
{
    (void)state;
    check_agreement(
        record_packed_causal,
        (agreement){.tolerance = 2e-5, AT_SIZES(129, 64, 37, 1, 0), .each_element = true});
}

static reel_tensor *add_bias(reel_tensor *score, const reel_position *at, void *table)
{
    reel_tensor *place[] = {at->head, reel_sub(at->query, at->key)};
    return reel_add(reel_tanh(score), reel_index(table, place, 2));
}

/* Query 0 sees nothing, and the bias table has no entry for a pair that is not seen. */
static reel_tensor *is_recent(const reel_position *at, void *table)
{
    reel_tape *tape = reel_tape_of(table);
    reel_tensor *distance = reel_sub(at->query, at->key);
    return reel_logical_and(reel_gt(distance, reel_int(tape, 0)),
                            reel_lt(distance, reel_int(tape, 9)));
}

static void record_learned_bias(recording *on)
{
    reel_dtype dtype = on->dtype;
    reel_tensor *all[] = {some_reals(on, dtype, REEL_SHAPE(9, 2, 140, 8)),
                          some_reals(on, dtype, REEL_SHAPE(9, 2, 135, 8)),
                          some_reals(on, dtype, REEL_SHAPE(9, 2, 135, 8)),
                          some_reals(on, dtype, REEL_SHAPE(2, 9))};
    reel_attention_options options = {.score = add_bias, .visible = is_recent, .user = all[3]};
    expect_gradients(on, reel_attention(all[0], all[1], all[2], &options), all, 4);
}

static void callbacks_see_only_visible_pairs(void **state)
{
    (void)state;
    check_agreement(record_learned_bias,
                    (agreement){REEL_F64, .tolerance = 1e-7, .each_element = true});
}

static void halves_are_computed_wide(void **state)
{
    (void)state;
    check_agreement(record_learned_bias,
                    (agreement){REEL_F16, .tolerance = 4e-3, .each_element = true});
}

static void record_decoding(recording *on)
{
    dim_n(on, 100);
    reel_tensor *q = some_reals(on, REEL_F32, REEL_SHAPE(2, 2, 4, 33));
    reel_tensor *k = some_reals(on, REEL_F32, REEL_SHAPE(2, 1, on->n, 33));
    reel_tensor *v = some_reals(on, REEL_F32, REEL_SHAPE(2, 1, on->n, 33));
    reel_attention_options options = {.score = add_bias, .visible = is_recent};
    options.user = some_reals(on, REEL_F32, REEL_SHAPE(2, 9));
    expect_result(on, reel_attention(q, k, v, &options));
    expect_result(on, reel_attention(q, k, v, &(reel_attention_options){.dropout = 0.25}));
}

static void few_queries_decode(void **state)
{
    (void)state;
    check_agreement(record_decoding,
                    (agreement){.tolerance = 2e-5, AT_SIZES(100, 1, 0), .each_element = true});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(grouped_heads_drop_alike),
        cmocka_unit_test(callbacks_see_only_visible_pairs),
        cmocka_unit_test(few_queries_decode),
        cmocka_unit_test(halves_are_computed_wide),
    };
    if (strcmp(test_device(), "cpu") == 0)
        return cmocka_run_group_tests(tests, NULL, NULL);
    print_message("skipped: needs the CPU\n");
    return TEST_SKIPPED;
}
