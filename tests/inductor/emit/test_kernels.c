/* Every family of generated kernel, at the sizes where its form changes, against the interpreter.
 */
#include "tests/inductor/agreement.h"

#define EACH(item, ...)                                                                            \
    for (const int64_t *item = (const int64_t[]){__VA_ARGS__, -1}; *(item) >= 0; (item)++)

static const agreement in_f32 = {.dtype = REEL_F32, .tolerance = 2e-5};
/* Where the two sides differ in a last bit of f32, a bf16 result may round the other way. */
static const agreement in_bf16 = {.dtype = REEL_BF16, .tolerance = 2e-3};

static void record_pointwise(recording *on)
{
    EACH (width, 1, 3, 8, 257, 2056) {
        reel_tensor *x = parameter(on, REEL_SHAPE(5, *width));
        reel_tensor *shifted = reel_add(x, parameter(on, REEL_SHAPE(*width)));
        expect_same(on, reel_mul(reel_gelu(shifted), parameter(on, REEL_SHAPE(5, 1))));
    }
}

static reel_tensor *norm_of_sum(recording *on, reel_tensor *x)
{
    reel_tensor *gain = parameter(on, REEL_SHAPE(reel_size(x, -1)));
    return reel_mul(reel_layer_norm(reel_add(x, reel_tanh(x)), 1e-5), gain);
}

static void record_rows(recording *on)
{
    EACH (width, 5, 65, 768, 1025)
        expect_same(on, norm_of_sum(on, parameter(on, REEL_SHAPE(131, *width))));
    expect_same(on, norm_of_sum(on, parameter(on, REEL_SHAPE(4, 4104))));
}

static void record_long_rows(recording *on)
{
    EACH (width, 33001, 40008)
        expect_same(on, reel_softmax(parameter(on, REEL_SHAPE(2, *width)), -1));
    expect_same(on, reel_max(parameter(on, REEL_SHAPE(2, 20011)), -1));
    expect_same(on, reel_sum_all(reel_square(parameter(on, REEL_SHAPE(300, 128)))));
}

/* Shared memory holds capped logits, a whole row for one block, and a part of one. */
static void record_stashed_rows(recording *on)
{
    EACH (width, 40008, 70000, 150000) {
        reel_tensor *logits = parameter(on, REEL_SHAPE(1, *width));
        if (*width < 100000)
            logits = reel_mul_scalar(reel_tanh(reel_div_scalar(logits, 3)), 3);
        expect_same(on, reel_log_softmax(logits, -1));
    }
}

/* Past its first few steps, offsets and constants reach the kernels as arguments. */
static void record_unrolled_loop(recording *on)
{
    reel_tensor *x = parameter(on, REEL_SHAPE(4, 24)), *state = parameter(on, REEL_SHAPE(4, 8));
    reel_tensor *all = reel_clone(parameter(on, REEL_SHAPE(9, 4, 8)));
    for (int i = 0; i < 9; i++) {
        state = reel_add(reel_mul_scalar(state, -1.0 / (i + 2)), reel_slice(x, 1, i, i + 8, 1));
        state = reel_softmax(state, 0);
        state = reel_softmax(state, 1);
        reel_copy_(reel_select(all, 0, i), state);
    }
    expect_same(on, all);
}

static void record_columns(recording *on)
{
    expect_same(on, reel_softmax(parameter(on, REEL_SHAPE(300, 48)), 0));
    expect_same(on, reel_softmax(parameter(on, REEL_SHAPE(3, 17, 7)), 1));
    expect_same(on, reel_min(parameter(on, REEL_SHAPE(4200, 6)), 0));
    expect_same(on, reel_sum(parameter(on, REEL_SHAPE(2, 4201, 4)), 1));
    expect_same(on, reel_mean_over(parameter(on, REEL_SHAPE(6, 5, 4, 3)), REEL_AXES(0, 2, 3)));
}

static void record_views(recording *on)
{
    reel_tensor *x = parameter(on, REEL_SHAPE(4, 6, 32));
    reel_tensor *turned = reel_permute(x, REEL_AXES(2, 0, 1));
    expect_same(on, reel_exp(reel_reshape(turned, REEL_SHAPE(16, 48))));
    expect_same(on, reel_softmax(reel_tanh(turned), -1));
    expect_same(on, reel_flip(reel_slice(x, 2, 1, 30, 3), 1));
    expect_same(on, reel_pad(reel_pad(reel_sin(x), 2, 8, 3, 0.5), 1, 1, 0, 0));
    reel_tensor *halves[] = {reel_neg(reel_slice(x, 2, 16, 32, 1)), reel_slice(x, 2, 0, 16, 1)};
    expect_same(on, reel_mul(reel_cat(halves, 2, 2), x));
    reel_tensor *square = parameter(on, REEL_SHAPE(24, 24));
    expect_same(on, reel_add(square, reel_transpose(square, 0, 1)));
    reel_tensor *parts[] = {reel_matmul(square, square), reel_cos(square), square};
    expect_same(on, reel_matmul(square, reel_cat(parts, 3, 1)));
}

/* Reshapes that merge axes which lie apart in memory, as a group norm does to an image with its
 * channels last. */
static void record_merged_axes(recording *on)
{
    reel_tensor *image =
        reel_permute(parameter(on, REEL_SHAPE(3, 5, 30, 12)), REEL_AXES(0, 3, 1, 2));
    reel_tensor *groups = reel_reshape(image, REEL_SHAPE(3, 4, 1, -1));
    expect_same(on,
                reel_mul(reel_reshape(reel_layer_norm(groups, 1e-5), reel_shape_of(image)), image));
    reel_tensor *mixed = reel_add(groups, parameter(on, REEL_SHAPE(4, 1, 450)));
    expect_same(on, reel_sum_over(reel_mul(mixed, parameter(on, REEL_SHAPE(1, 1, 1, 1))),
                                  REEL_AXES(0, 2, 3)));
    expect_same(
        on,
        reel_softmax(reel_add(reel_flatten(image, 1, 3), parameter(on, REEL_SHAPE(3, 1800))), 1));
    expect_same(on, reel_interpolate(image, REEL_SHAPE(7, 20),
                                     &(reel_interpolate_options){.mode = REEL_LINEAR}));
    expect_same(on, reel_tanh(reel_reshape(image, REEL_SHAPE(27, 200))));
}

/* Products whose rows are two swapped axes: alone, with a stack, and beside rows in order. */
static void record_swapped_rows(recording *on)
{
    reel_tensor *x = reel_transpose(parameter(on, REEL_SHAPE(2, 3, 8)), 0, 1);
    reel_tensor *y = reel_linear(x, parameter(on, REEL_SHAPE(8, 8)));
    reel_tensor *stacked = reel_stack((reel_tensor *[]){y, x}, 2, 2);
    y = reel_linear(reel_flatten(stacked, 2, 3), parameter(on, REEL_SHAPE(4, 16)));
    expect_same(on, reel_transpose(y, 0, 1));
    expect_same(on, reel_matmul(reel_transpose(reel_flatten(x, 0, 1), 0, 1),
                                parameter(on, REEL_SHAPE(6, 4))));
    y = reel_transpose(reel_reshape(x, REEL_SHAPE(3, 4, 4)), 0, 1);
    expect_same(on, reel_reshape(y, REEL_SHAPE(2, 2, 3, 4)));
}

static void record_loss(recording *on)
{
    EACH (classes, 65, 17003) {
        reel_tensor *hidden = parameter(on, REEL_SHAPE(6, 16));
        reel_tensor *logits = reel_linear(hidden, parameter(on, REEL_SHAPE(*classes, 16)));
        reel_tensor *targets = reel_mul(reel_arange(on->tape, 6), reel_int(on->tape, *classes / 6));
        expect_same(on, reel_cross_entropy(logits, targets, 0));
    }
}

static void record_run_time_sizes(recording *on)
{
    int64_t n = reel_dim(on->tape, "n", 300);
    reel_tensor *x = reel_slice(parameter(on, REEL_SHAPE(300, 40)), 0, 0, n, 1);
    expect_same(on, norm_of_sum(on, x));
    expect_same(on, reel_softmax(reel_transpose(reel_tanh(x), 0, 1), -1));
    expect_same(on, reel_logsumexp(
                        reel_cat((reel_tensor *[]){x, parameter(on, REEL_SHAPE(3, 40))}, 2, 0), 0));
    expect_same(on, reel_sum_all(reel_square(x)));
    expect_same(on,
                reel_sum(reel_tanh(reel_unflatten(reel_flatten(reel_transpose(x, 0, 1), 0, 1), 0,
                                                  REEL_SHAPE(4, reel_size_mul(on->tape, n, 10)))),
                         1));
    expect_same(on, reel_sigmoid(reel_flatten(reel_transpose(x, 0, 1), 0, 1)));
}

#define IN_BOTH_PRECISIONS(family)                                                                 \
    static void test_##family(void **state)                                                        \
    {                                                                                              \
        (void)state;                                                                               \
        check_agreement(record_##family, in_f32);                                                  \
        check_agreement(record_##family, in_bf16);                                                 \
    }
IN_BOTH_PRECISIONS(pointwise)
IN_BOTH_PRECISIONS(rows)
IN_BOTH_PRECISIONS(long_rows)
IN_BOTH_PRECISIONS(columns)
IN_BOTH_PRECISIONS(unrolled_loop)
IN_BOTH_PRECISIONS(views)
IN_BOTH_PRECISIONS(merged_axes)
IN_BOTH_PRECISIONS(loss)

static void test_swapped_rows(void **state)
{
    (void)state;
    check_agreement(record_swapped_rows, in_f32);
}

static void test_run_time_sizes(void **state)
{
    (void)state;
    agreement how = in_f32;
    how.sizes = (const int64_t[]){300, 0, 1, 7, 129};
    how.size_count = 5;
    check_agreement(record_run_time_sizes, how);
}

static void test_bounds_checks_change_nothing(void **state)
{
    (void)state;
    agreement how = in_f32;
    how.options.checks = REEL_CHECK_BOUNDS;
    check_agreement(record_views, how);
}

static void test_stashed_rows(void **state)
{
    (void)state;
    check_agreement(record_stashed_rows, in_bf16);
}

/* The short forms that 16-bit operands and 1 + tanh get, far into both tails and seen in f32. */
static void record_rough_forms(recording *on)
{
    reel_tensor *spread = reel_pow_scalar(some_reals(on, REEL_BF16, REEL_SHAPE(4000)), 3);
    reel_tensor *x = reel_cast(reel_cast(spread, REEL_BF16), REEL_F32);
    reel_tensor *results[] = {reel_gelu(x), reel_add_scalar(reel_tanh(x), 1)};
    for (int i = 0; i < 2; i++) {
        expect_result(on, results[i]);
        expect_result(on, reel_grad(reel_sum_all(results[i]), x));
    }
}

static void test_rough_forms(void **state)
{
    (void)state;
    check_agreement(record_rough_forms, (agreement){.tolerance = 6e-6, .each_element = true});
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_pointwise),
        cmocka_unit_test(test_rough_forms),
        cmocka_unit_test(test_rows),
        cmocka_unit_test(test_long_rows),
        cmocka_unit_test(test_stashed_rows),
        cmocka_unit_test(test_columns),
        cmocka_unit_test(test_unrolled_loop),
        cmocka_unit_test(test_views),
        cmocka_unit_test(test_merged_axes),
        cmocka_unit_test(test_swapped_rows),
        cmocka_unit_test(test_loss),
        cmocka_unit_test(test_run_time_sizes),
        cmocka_unit_test(test_bounds_checks_change_nothing),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
