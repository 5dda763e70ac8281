/* Convolutions whose windows get a treatment of their own: stems, and dilated or long kernels. */
#include "tests/inductor/convolution/layers.h"

static void record_stems(recording *on)
{
    convolve_plainly(on, REEL_SHAPE(dim_n(on, 2), 5, 3, 9, 10), REEL_SHAPE(8, 5, 2, 4, 7), 1,
                     (reel_conv_options){.stride = {1, 3, 2}, .padding = {1, 2, 3}});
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

/* A real card gets enough tiles for several turns of every block. */
static void convolve_many(recording *on, reel_shape weight, const reel_conv2d_options *options)
{
    reel_tensor *x = some_reals(on, on->dtype, REEL_SHAPE(test_on_gpu() ? 64 : 2, 64, 33, 37));
    expect_result(on, reel_conv2d(x, some_reals(on, on->dtype, weight), options));
}

/* In the first, whole tiles see only padding under one tap. In the second, a row of taps shares its
 * loads, and lines end anywhere in a tile. */
static void record_dilated(recording *on)
{
    convolve_many(on, REEL_SHAPE(8, 64, 3, 1),
                  &(reel_conv2d_options){.padding = {19, 0}, .dilation = {19, 1}});
    convolve_many(on, REEL_SHAPE(8, 64, 1, 3),
                  &(reel_conv2d_options){.padding = {0, 1}, .dilation = {1, 2}});
}

static void taps_are_skipped_or_share_their_loads(void **state)
{
    (void)state;
    check_agreement(record_dilated, (agreement){.dtype = REEL_F16, .tolerance = 1e-3});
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stems_and_deep_volumes_convolve_in_16_bits),
        cmocka_unit_test(taps_are_skipped_or_share_their_loads),
        cmocka_unit_test(long_kernels_and_separate_windows_convolve),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
