/* Convolutions whose windows get a treatment of their own: stems, and dilated or long kernels. */
#include "tests/inductor/convolution/layers.h"

static void record_stems(recording *on)
{
    convolve_plainly(on, REEL_SHAPE(dim_n(on, 2), 5, 3, 9, 10), REEL_SHAPE(8, 5, 2, 4, 7), 1,
                     (reel_conv_options){.stride = {1, 3, 2}, .padding = {1, 2, 3}});
    convolve_plainly(on, REEL_SHAPE(2, 3, 7, 9), REEL_SHAPE(8, 3, 3, 3), 1,
                     (reel_conv_options){.padding = {1, 2}});
    if (!test_on_gpu())
        return;
    convolve_plainly(on, REEL_SHAPE(2, 3, 20, 23), REEL_SHAPE(16, 3, 7, 5), 1,
                     (reel_conv_options){.stride = {2, 4}, .padding = {3, 1}});
    convolve_plainly(on, REEL_SHAPE(2, 64, 4, 5, 6), REEL_SHAPE(64, 64, 2, 3, 2), 2,
                     (reel_conv_options){.padding = {1, 0, 2}, .dilation = {2, 1, 3}});
}

static void stems_and_deep_volumes_convolve_in_16_bits(void **state)
{
    (void)state;
    check_agreement(record_stems, (agreement){REEL_F16, .tolerance = 1e-3, AT_SIZES(2, 1)});
}

/* The image has its channels last, so a mask and its column sums are its gradient's epilogue. */
static void derive_image(recording *on, reel_shape image, reel_shape weight,
                         reel_conv_options options)
{
    const int last = image.rank - 1;
    reel_axes channels_first = {image.rank, {0, last}};
    for (int axis = 1; axis < last; axis++)
        channels_first.axes[axis + 1] = axis;
    reel_tensor *operands[] = {some_reals(on, on->dtype, image),
                               some_reals(on, on->dtype, REEL_SHAPE(image.sizes[last]))};
    reel_tensor *x = reel_permute(reel_relu(reel_add(operands[0], operands[1])), channels_first);
    reel_tensor *y = reel_conv(x, some_reals(on, on->dtype, weight), &options);
    reel_tensor *upstream = some_reals(on, on->dtype, reel_shape_of(y));
    for (int i = 0; i < 2; i++)
        expect_result(on, reel_grad_with(y, upstream, operands[i]));
}

/* Columns this long are walked in place of the rows, with the sums of a norm in the epilogue. */
static void record_tall_stems(recording *on)
{
    reel_tensor *weight = some_reals(on, on->dtype, REEL_SHAPE(64, 3, 2, 7, 3));
    reel_tensor *x = some_reals(on, on->dtype, REEL_SHAPE(test_on_gpu() ? 90 : 1, 3, 1, 106, 9));
    reel_tensor *y = reel_conv(x, weight, &(reel_conv_options){{1, 2, 2}, {1, 3, 1}, .groups = 1});
    expect_gradients(on, y, &weight, 1);
    y = reel_reshape(reel_permute(y, REEL_AXES(0, 2, 3, 4, 1)), REEL_SHAPE(-1, 64));
    expect_result(on, reel_sum(reel_cast(y, REEL_F32), 0));
}

static void tall_stems_share_loads_down_their_columns(void **state)
{
    (void)state;
    check_agreement(record_tall_stems, (agreement){.dtype = REEL_F16, .tolerance = 1e-3});
}

/* A real card gets enough tiles for several turns of every block. */
static void convolve_many(recording *on, reel_shape weight, const reel_conv2d_options *options)
{
    reel_tensor *x = some_reals(on, on->dtype, REEL_SHAPE(test_on_gpu() ? 64 : 2, 64, 33, 37));
    expect_result(on, reel_conv2d(x, some_reals(on, on->dtype, weight), options));
}

/* In the first two, whole tiles see only padding under one tap. In the others, a row of taps shares
 * its loads, and lines end anywhere in a tile. */
static void record_dilated(recording *on)
{
    convolve_many(on, REEL_SHAPE(8, 64, 3, 1),
                  &(reel_conv2d_options){.padding = {19, 0}, .dilation = {19, 1}});
    convolve_plainly(on, REEL_SHAPE(2, 128, 25, 15), REEL_SHAPE(8, 128, 3, 1), 1,
                     (reel_conv_options){{2, 1}, {15, 0}, {15, 1}, .groups = 1});
    if (test_on_gpu())
        convolve_many(on, REEL_SHAPE(8, 64, 1, 3),
                      &(reel_conv2d_options){.padding = {0, 2}, .dilation = {1, 2}});
    derive_image(on, REEL_SHAPE(test_on_gpu() ? 55 : 3, 23, 29, 72), REEL_SHAPE(64, 72, 1, 3),
                 (reel_conv_options){.padding = {0, 1}});
}

static void taps_are_skipped_or_share_their_loads(void **state)
{
    (void)state;
    check_agreement(record_dilated, (agreement){.dtype = REEL_F16, .tolerance = 1e-3});
}

/* The strides divide neither axis of the first, and its last column lies under no window. */
static void record_strided(recording *on)
{
    derive_image(on, REEL_SHAPE(test_on_gpu() ? 2000 : 23, 15, 17, 8), REEL_SHAPE(64, 8, 3, 4),
                 (reel_conv_options){.stride = {2, 3}, .padding = {1, 0}});
    if (!test_on_gpu())
        return;
    derive_image(on, REEL_SHAPE(3, 5, 8, 6, 72), REEL_SHAPE(128, 72, 2, 3, 5),
                 (reel_conv_options){{1, 2, 2}, {1, 1, 2}, {2, 1, 1}, .groups = 1});
    convolve_by(on, reel_conv_transpose, REEL_SHAPE(2, 64, 301), REEL_SHAPE(64, 136, 8),
                (reel_conv_options){.stride = {4}, .padding = {2}, .output_padding = {1}});
}

static void strided_gradients_go_comb_by_comb(void **state)
{
    (void)state;
    check_agreement(record_strided, (agreement){.dtype = REEL_F16, .tolerance = 1e-3});
}

/* Lines end anywhere in a step along k. Padding is less than the taps' reach, or none, or more. */
static void record_narrow_weights(recording *on)
{
    convolve_plainly(on, REEL_SHAPE(3, 64, 41, 19), REEL_SHAPE(64, 64, 3, 3), 1,
                     (reel_conv_options){.padding = {1, 1}});
    if (!test_on_gpu())
        return;
    convolve_plainly(on, REEL_SHAPE(4, 64, 30, 45), REEL_SHAPE(128, 64, 3, 3), 1,
                     (reel_conv_options){.stride = {2, 1}, .dilation = {1, 3}});
    convolve_plainly(on, REEL_SHAPE(2, 64, 5, 14, 21), REEL_SHAPE(64, 64, 2, 2, 3), 1,
                     (reel_conv_options){.padding = {1, 0, 3}});
}

static void taps_of_a_weights_gradient_share_their_loads(void **state)
{
    (void)state;
    check_agreement(record_narrow_weights, (agreement){.dtype = REEL_F16, .tolerance = 1e-3});
}

/* The weight is made of two factors, so that its gradient has an epilogue. */
static void convolve_in_odd_groups(recording *on)
{
    reel_tensor *factor = some_reals(on, on->dtype, REEL_SHAPE(40, 8));
    reel_tensor *weight = reel_matmul(factor, some_reals(on, on->dtype, REEL_SHAPE(8, 5)));
    weight = reel_reshape(reel_mul_scalar(weight, 0.5), REEL_SHAPE(40, 5, 1, 1));
    reel_tensor *y = reel_conv(some_reals(on, on->dtype, REEL_SHAPE(2, 40, 6, 5)), weight,
                               &(reel_conv_options){.groups = 8});
    expect_result(on, reel_grad_with(y, some_reals(on, on->dtype, reel_shape_of(y)), factor));
}

/* In the second a tile covers whole groups, and the last tile is short. In the next two, tiles
 * lie 48 channels apart. In the last, groups make more channels than they read. */
static void record_groups(recording *on)
{
    convolve_in_odd_groups(on);
    convolve_plainly(on, REEL_SHAPE(test_on_gpu() ? 90 : 2, 80, 17, 21), REEL_SHAPE(80, 4, 3, 3),
                     test_on_gpu() ? 2 : 1, (reel_conv_options){.padding = {1, 1}, .groups = 20});
    if (test_on_gpu())
        derive_image(on, REEL_SHAPE(64, 14, 14, 120), REEL_SHAPE(120, 24, 3, 3),
                     (reel_conv_options){.padding = {1, 1}, .groups = 5});
    convolve_plainly(on, REEL_SHAPE(test_on_gpu() ? 128 : 2, 72, 14, 14), REEL_SHAPE(72, 24, 1, 3),
                     1, (reel_conv_options){.padding = {0, 1}, .groups = 3});
    convolve_by(on, reel_conv, REEL_SHAPE(2, 72, 6, 5), REEL_SHAPE(120, 12, 3, 2),
                (reel_conv_options){.stride = {2, 1}, .padding = {1, 0}, .groups = 6});
}

static void tiles_read_the_channels_of_their_own_groups(void **state)
{
    (void)state;
    check_agreement(record_groups, (agreement){.dtype = REEL_F16, .tolerance = 1e-3});
}

/* Channels end inside a box, and the filters are not even aligned. The second's are shared out to
 * two boxes. */
static void record_few_channels(recording *on)
{
    convolve_by(on, reel_conv, REEL_SHAPE(test_on_gpu() ? 90 : 2, 48, 17, 21),
                REEL_SHAPE(3, 48, 3, 3), (reel_conv_options){.padding = {1, 1}});
    convolve_by(on, reel_conv, REEL_SHAPE(test_on_gpu() ? 200 : 1, 72, 3, 19),
                REEL_SHAPE(88, 72, 2, 3), (reel_conv_options){.padding = {1, 1}});
    if (test_on_gpu())
        convolve_by(on, reel_conv_transpose, REEL_SHAPE(5, 100, 7, 9), REEL_SHAPE(100, 43, 4, 3),
                    (reel_conv_options){.stride = {2, 2}, .padding = {1, 0}});
}

static void channels_are_padded_with_zeros(void **state)
{
    (void)state;
    check_agreement(record_few_channels, (agreement){.dtype = REEL_F16, .tolerance = 1e-3});
}

static void record_wide_windows(recording *on)
{
    convolve_by(on, reel_conv, REEL_SHAPE(dim_n(on, 2), 36, 90), REEL_SHAPE(32, 18, 64),
                (reel_conv_options){.padding = {32}, .groups = 2});
    if (test_on_gpu())
        convolve_by(on, reel_conv, REEL_SHAPE(2, 1, 301), REEL_SHAPE(16, 1, 70),
                    (reel_conv_options){.stride = {3}});
    convolve_by(on, reel_conv, REEL_SHAPE(2, 3, 17, 16), REEL_SHAPE(16, 3, 8, 4),
                (reel_conv_options){.stride = {8, 5}});
    convolve_by(on, reel_conv_transpose, REEL_SHAPE(2, 16, 3, 5), REEL_SHAPE(16, 8, 2, 3),
                (reel_conv_options){.stride = {2, 3}, .padding = {0, 1}});
}

static void long_kernels_and_separate_windows_convolve(void **state)
{
    (void)state;
    check_agreement(record_wide_windows, (agreement){REEL_F16, .tolerance = 1e-3, AT_SIZES(2, 1)});
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stems_and_deep_volumes_convolve_in_16_bits),
        cmocka_unit_test(tall_stems_share_loads_down_their_columns),
        cmocka_unit_test(taps_are_skipped_or_share_their_loads),
        cmocka_unit_test(strided_gradients_go_comb_by_comb),
        cmocka_unit_test(taps_of_a_weights_gradient_share_their_loads),
        cmocka_unit_test(tiles_read_the_channels_of_their_own_groups),
        cmocka_unit_test(channels_are_padded_with_zeros),
        cmocka_unit_test(long_kernels_and_separate_windows_convolve),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
