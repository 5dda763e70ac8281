/* Convolutions and both their gradients. */
#include "tests/inductor/agreement.h"

static void convolve(recording *on, int64_t images, const reel_conv2d_options *options)
{
    reel_tensor *operands[] = {some_reals(on, REEL_F32, REEL_SHAPE(images, 4, 9, 8)),
                               some_reals(on, REEL_F32, REEL_SHAPE(6, 4 / options->groups, 3, 2))};
    expect_gradients(on, reel_conv2d(operands[0], operands[1], options), operands, 2);
}

static void record_plain(recording *on)
{
    convolve(on, dim_n(on, 3), &(reel_conv2d_options){.groups = 1});
}

static void record_all_options(recording *on)
{
    convolve(on, 2, &(reel_conv2d_options){{2, 1}, {1, 2}, {1, 3}, .groups = 2});
}

static void convolve_with(recording *on, reel_shape weight, const reel_conv2d_options *options)
{
    reel_tensor *operands[] = {
        some_reals(on, on->dtype, REEL_SHAPE(3, weight.sizes[1] * options->groups, 9, 8)),
        some_reals(on, on->dtype, weight)};
    expect_gradients(on, reel_conv2d(operands[0], operands[1], options), operands, 2);
}

static void record_shallow(recording *on)
{
    convolve_with(on, REEL_SHAPE(24, 16, 1, 1), &(reel_conv2d_options){.groups = 1});
    convolve_with(on, REEL_SHAPE(8, 5, 1, 1), &(reel_conv2d_options){{2, 3}, {0, 1}, .groups = 1});
    convolve_with(on, REEL_SHAPE(6, 2, 1, 1), &(reel_conv2d_options){{2, 2}, .groups = 3});
    convolve_with(on, REEL_SHAPE(32, 3, 3, 3),
                  &(reel_conv2d_options){.padding = {1, 1}, .groups = 1});
}

static void single_taps_and_few_channels_convolve(void **state)
{
    (void)state;
    check_agreement(record_shallow,
                    (agreement){.dtype = REEL_F32, .tolerance = 1e-4, .each_element = true});
    check_agreement(record_shallow, (agreement){.dtype = REEL_F16, .tolerance = 1e-3});
}

static void any_batch_convolves(void **state)
{
    (void)state;
    check_agreement(record_plain,
                    (agreement){.tolerance = 1e-4, AT_SIZES(3, 1, 0), .each_element = true});
}

static void stride_padding_dilation_and_groups_combine(void **state)
{
    (void)state;
    check_agreement(record_all_options, (agreement){.tolerance = 1e-4, .each_element = true});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_batch_convolves),
        cmocka_unit_test(single_taps_and_few_channels_convolve),
        cmocka_unit_test(stride_padding_dilation_and_groups_combine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
