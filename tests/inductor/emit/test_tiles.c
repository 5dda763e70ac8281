/* Generated kernels whose blocks take tiles of several rows, against the interpreter. The sizes
 * fill the emulated GPU, so that its threads hold their columns and its short rows share warps. */
#include "tests/inductor/agreement.h"

static const agreement in_f32 = {.dtype = REEL_F32, .tolerance = 2e-5};
/* Where the two sides differ in a last bit of f32, a bf16 result may round the other way. */
static const agreement in_bf16 = {.dtype = REEL_BF16, .tolerance = 2e-3};

static void compare_norm(recording *on, bool by_groups, int64_t pixels, int64_t channels)
{
    reel_tensor *x = reel_transpose(parameter(on, REEL_SHAPE(3, pixels, channels)), 1, 2);
    reel_tensor *weight = parameter(on, REEL_SHAPE(channels));
    reel_tensor *bias = parameter(on, REEL_SHAPE(channels));
    reel_tensor *y =
        by_groups
            ? reel_group_norm(x, 4, &(reel_group_norm_options){.weight = weight, .bias = bias})
            : reel_batch_norm(x, &(reel_batch_norm_options){.weight = weight, .bias = bias});
    expect_same(on, reel_transpose(reel_silu(y), 1, 2));
}

/* Neither width is a power of two, and the second takes two tiles. */
static void record_channels(recording *on)
{
    compare_norm(on, true, 461, 24);
    compare_norm(on, false, 131, 264);
}

static void test_channels(void **state)
{
    (void)state;
    check_agreement(record_channels, in_bf16);
}

/* A norm of each row, with a scale and a shift for each sample and a bias for all. The gradient
 * of the scalar before it is a total of those rows. */
static void compare_modulated(recording *on, int64_t rows, int64_t width)
{
    reel_tensor *x = parameter(on, REEL_SHAPE(2, rows, width));
    x = reel_mul(x, parameter(on, REEL_SHAPE(1)));
    x = reel_layer_norm(reel_add(x, parameter(on, REEL_SHAPE(width))), 1e-5);
    x = reel_mul(x, parameter(on, REEL_SHAPE(2, 1, width)));
    expect_same(on, reel_add(x, parameter(on, REEL_SHAPE(2, 1, width))));
}

/* The first rows share warps, and the sums of the second need two warps' registers. */
static void record_modulated_rows(recording *on)
{
    compare_modulated(on, 261, 72);
    compare_modulated(on, 130, 768);
}

static void test_modulated_rows(void **state)
{
    (void)state;
    check_agreement(record_modulated_rows, in_f32);
}

/* Turned loads and stores: in pointwise work, beside a row's reductions and sums, and by index. */
static void record_large_transposition(recording *on)
{
    reel_tensor *x = some_reals(on, REEL_F32, REEL_SHAPE(2, 260, 257));
    reel_tensor *turned = reel_transpose(x, 1, 2);
    expect_result(on, reel_sub(some_reals(on, REEL_F32, REEL_SHAPE(257, 260)), turned));
    reel_tensor *rows = some_reals(on, REEL_F32, REEL_SHAPE(2, 257, 260));
    reel_tensor *index =
        reel_expand(some_indices(on, 257, REEL_SHAPE(1, 260, 257)), reel_shape_of(x));
    reel_tensor *picked = reel_transpose(reel_gather(x, 2, index), 1, 2);
    reel_tensor *y = reel_softmax(reel_add(rows, picked), -1);
    expect_result(on, reel_transpose(y, 1, 2));
    expect_result(on, reel_sum_over(y, REEL_AXES(0, 1)));
    /* One access takes several of its rows, unless they are padding. */
    reel_tensor *halves = some_reals(on, REEL_BF16, REEL_SHAPE(4, 257, 264));
    expect_result(on, reel_pad(reel_transpose(halves, 1, 2), 2, 1, 2, 0));
}

static void test_large_transposition(void **state)
{
    (void)state;
    check_agreement(record_large_transposition, in_f32);
}

/* Operands that get a form of their own: across a broadcast, under a gather of rows, and in a cat.
 * The last tile stays within a sample. */
static void record_refitted_operands(recording *on)
{
    reel_tensor *x = some_reals(on, REEL_F32, REEL_SHAPE(2, 520, 128));
    reel_tensor *turned = reel_transpose(x, 1, 2);
    reel_tensor *scales = some_reals(on, REEL_F32, REEL_SHAPE(16, 2, 128, 520));
    expect_result(on, reel_sum(reel_mul(scales, turned), 3));
    expect_result(on, reel_index_select(turned, 1, some_indices(on, 128, REEL_SHAPE(256))));
    reel_tensor *halves = some_reals(on, REEL_BF16, REEL_SHAPE(9, 8));
    reel_tensor *rest = some_reals(on, REEL_F32, REEL_SHAPE(9, 5));
    reel_tensor *parts[] = {rest, reel_cast(halves, REEL_F32), reel_neg(rest)};
    expect_result(on, reel_cast(reel_cat(parts, 3, 1), REEL_BF16));
    expect_result(on, reel_sub(turned, some_reals(on, REEL_F32, REEL_SHAPE(2, 1, 520))));
}

static void test_refitted_operands(void **state)
{
    (void)state;
    check_agreement(record_refitted_operands, in_f32);
}

/* The loss's gradient is computed again for each of the taps that read it. */
static void record_resampled_loss(recording *on)
{
    reel_tensor *x = reel_permute(parameter(on, REEL_SHAPE(2, 28, 20, 21)), REEL_AXES(0, 3, 1, 2));
    x = reel_interpolate(x, REEL_SHAPE(56, 40), &(reel_interpolate_options){.mode = REEL_LINEAR});
    x = reel_permute(x, REEL_AXES(0, 2, 3, 1));
    expect_same(on, reel_cross_entropy(x, some_indices(on, 21, REEL_SHAPE(2, 56, 40)), 3));
}

static void test_resampled_loss(void **state)
{
    (void)state;
    check_agreement(record_resampled_loss, in_f32);
}

/* The norm's sums start before the gate's gradient is known. */
static void record_excitation(recording *on)
{
    reel_tensor *x = reel_transpose(parameter(on, REEL_SHAPE(3, 140, 8)), 1, 2);
    const reel_batch_norm_options norm = {.weight = parameter(on, REEL_SHAPE(8)),
                                          .bias = parameter(on, REEL_SHAPE(8))};
    x = reel_silu(reel_relu(reel_batch_norm(x, &norm)));
    expect_same(on,
                reel_transpose(reel_mul(x, reel_sin(reel_mul_scalar(reel_mean(x, 2), 30))), 1, 2));
}

static void test_excitation(void **state)
{
    (void)state;
    check_agreement(record_excitation, in_f32);
}

/* Parts of one launch, two of them alike, whose blocks alternate. */
static void record_slices(recording *on)
{
    reel_tensor *x = some_reals(on, REEL_F32, REEL_SHAPE(2048, 256));
    reel_tensor *parts[] = {reel_neg(reel_slice(x, 1, 192, 256, 1)),
                            reel_abs(reel_slice(x, 1, 64, 192, 1)),
                            reel_neg(reel_slice(x, 1, 0, 64, 1))};
    expect_result(on, reel_cat(parts, 3, 1));
}

static void test_slices(void **state)
{
    (void)state;
    check_agreement(record_slices, in_f32);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_channels),
        cmocka_unit_test(test_modulated_rows),
        cmocka_unit_test(test_large_transposition),
        cmocka_unit_test(test_refitted_operands),
        cmocka_unit_test(test_resampled_loss),
        cmocka_unit_test(test_excitation),
        cmocka_unit_test(test_slices),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
