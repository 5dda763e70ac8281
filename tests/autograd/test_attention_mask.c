/* An attention's mask against the softmax written out, and what is left of it in the kernel. */
#include "autograd/record.h"
#include "tests/support/support.h"

#include <math.h>

enum { BATCH = 2, HEADS = 3, LENGTH = 12, WIDTH = 8 };

typedef struct {
    reel_tape *tape;
    reel_tensor *query, *key; /* positions: a column and a row */
    reel_tensor *present;     /* bool[batch, 1, 1, length] */
    reel_tensor *learned;     /* f32[heads, length, length] */
} parts;

static reel_tensor *square(const parts *from, reel_dtype dtype, double value)
{
    return reel_full(from->tape, dtype, REEL_SHAPE(LENGTH, LENGTH), value);
}

static reel_tensor *triangle(const parts *from)
{
    return reel_tril(square(from, REEL_BOOL, 1), 0);
}

static reel_tensor *infinite_triangle(const parts *from)
{
    return reel_triu(square(from, REEL_F32, -INFINITY), 1);
}

static reel_tensor *shifted_triangle(const parts *from)
{
    return reel_slice(reel_tril(reel_full(from->tape, REEL_BOOL, REEL_SHAPE(20, LENGTH), 1), 0), 0,
                      3, 3 + LENGTH, 1);
}

static reel_tensor *causal_and_padded(const parts *from)
{
    reel_tensor *earlier = reel_transpose(reel_le(from->query, from->key), 0, 1);
    return reel_expand(reel_logical_and(earlier, from->present),
                       REEL_SHAPE(BATCH, HEADS, LENGTH, LENGTH));
}

static reel_tensor *low_padding(const parts *from)
{
    reel_tensor *absent = reel_cast(reel_logical_not(from->present), REEL_F32);
    return reel_mul_scalar(reel_expand(absent, REEL_SHAPE(BATCH, 1, LENGTH, LENGTH)), -1e4);
}

static reel_tensor *learned_and_causal(const parts *from)
{
    return reel_add(from->learned, infinite_triangle(from));
}

static reel_tensor *reshaped_pattern(const parts *from)
{
    reel_tensor *counts = reel_reshape(reel_arange(from->tape, 432), REEL_SHAPE(6, 8, 9));
    reel_tensor *mixed = reel_reshape(reel_flip(reel_permute(counts, REEL_AXES(2, 0, 1)), 1),
                                      REEL_SHAPE(HEADS, LENGTH, LENGTH));
    return reel_cast(reel_remainder(mixed, reel_int(from->tape, 5)), REEL_F32);
}

static const struct {
    reel_tensor *(*make)(const parts *from);
    bool causal, visible, score;
    int64_t elements_read; /* by the kernel, beside q, k and v */
} cases[] = {
    {triangle, true, false, false, 0},
    {infinite_triangle, true, false, false, 0},
    {shifted_triangle, false, true, false, 0},
    {causal_and_padded, true, true, false, BATCH *LENGTH},
    {low_padding, false, false, true, BATCH *LENGTH},
    {learned_and_causal, true, false, true, HEADS *LENGTH *LENGTH},
    {reshaped_pattern, false, false, true, 0},
};

static void assert_left_in_kernel(reel_tensor *y, int which)
{
    const node *attention = tensor_read(y)->in[0];
    assert_int_equal(attention->is.attention->causal, cases[which].causal);
    assert_int_equal(attention->is.attention->visible != NULL, cases[which].visible);
    assert_int_equal(attention->is.attention->score != NULL, cases[which].score);
    int64_t elements = 0;
    for (int i = ATTENTION_CAPTURES; i < attention->in_count; i++)
        elements += size_most(shape_elements(attention->in[i]->shape));
    assert_int_equal(elements, cases[which].elements_read);
}

static reel_tensor *written_out(reel_tensor *x, reel_tensor *mask)
{
    reel_tensor *scores = reel_div_scalar(reel_matmul(x, reel_transpose(x, 2, 3)), sqrt(WIDTH));
    scores = reel_dtype_of(mask) == REEL_BOOL
                 ? reel_masked_fill(scores, reel_logical_not(mask), -INFINITY)
                 : reel_add(scores, mask);
    return reel_matmul(reel_softmax(scores, -1), x);
}

static reel_tensor *worst(reel_tensor *so_far, reel_tensor *difference)
{
    return reel_maximum(so_far, reel_max_all(reel_abs(difference)));
}

static void masks_give_the_written_out_results(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_tape *tape = reel_tape_new(ctx);
    reel_init normal = reel_init_normal(0, 1);
    reel_tensor *x =
        reel_param(tape, "x", REEL_F32, REEL_SHAPE(BATCH, HEADS, LENGTH, WIDTH), normal);
    parts from = {.tape = tape, .key = reel_arange(tape, LENGTH)};
    from.query = reel_unsqueeze(from.key, 1);
    from.learned = reel_param(tape, "bias", REEL_F32, REEL_SHAPE(HEADS, LENGTH, LENGTH), normal);
    int64_t lengths[BATCH] = {LENGTH, 7};
    from.present = reel_lt(from.key, reel_constant(tape, REEL_I64, REEL_SHAPE(BATCH, 1, 1, 1),
                                                   lengths, sizeof lengths));
    reel_tensor *values = reel_scalar(tape, 0);
    reel_tensor *loss = reel_scalar(tape, 0);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        reel_tensor *mask = cases[i].make(&from);
        reel_tensor *y = reel_attention(x, x, x, &(reel_attention_options){.mask = mask});
        assert_ok(ctx);
        assert_left_in_kernel(y, i);
        reel_tensor *difference = reel_sub(y, written_out(x, mask));
        values = worst(values, difference);
        loss = reel_add(loss, reel_sum_all(reel_mul(difference, reel_detach(x))));
    }
    reel_output(values, "values");
    reel_output(worst(worst(values, reel_grad(loss, x)), reel_grad(loss, from.learned)),
                "gradients");
    reel_mode mode = test_on_gpu() ? REEL_DEFAULT : REEL_EAGER;
    reel_step *step = reel_compile(tape, &(reel_compile_options){.mode = mode});
    reel_run(step);
    assert_ok(ctx);
    assert_true(fetch_float(step, "values") < 1e-5);
    assert_true(fetch_float(step, "gradients") < 1e-4);
    reel_close(ctx);
}

static void a_mask_must_fit_the_scores(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_zeros(tape, REEL_F32, REEL_SHAPE(BATCH, HEADS, LENGTH, WIDTH));
    assert_null(reel_attention(x, x, x, &(reel_attention_options){.mask = x}));
    assert_fails_with(ctx, "does not broadcast to [2,3,12,12]");
    reel_tensor *numbers = reel_arange(tape, LENGTH);
    assert_null(reel_attention(x, x, x, &(reel_attention_options){.mask = numbers}));
    assert_fails_with(ctx, "the mask must be bool");
    reel_close(ctx);
}

static void a_gradient_that_would_miss_the_attention_is_refused(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_randn(tape, REEL_F32, REEL_SHAPE(BATCH, HEADS, LENGTH, WIDTH));
    reel_tensor *table = reel_input(tape, "table", REEL_F32, REEL_SHAPE(LENGTH, LENGTH));
    reel_tensor *bias = reel_mul_scalar(table, 0.5), *compared = reel_neg(table);
    reel_tensor *mask = reel_masked_fill(bias, reel_gt_scalar(compared, 1), -INFINITY);
    reel_tensor *y = reel_attention(x, x, x, &(reel_attention_options){.mask = mask});
    assert_non_null(reel_grad(reel_sum_all(y), table));
    assert_non_null(reel_grad(reel_sum_all(y), compared));
    assert_null(reel_grad(reel_sum_all(y), bias));
    assert_fails_with(ctx, "part of its mask");
    reel_close(ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(masks_give_the_written_out_results),
        cmocka_unit_test(a_mask_must_fit_the_scores),
        cmocka_unit_test(a_gradient_that_would_miss_the_attention_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
