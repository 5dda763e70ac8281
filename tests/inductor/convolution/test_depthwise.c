/* Depthwise convolutions: as pointwise work, and on their template. */
#include "tests/inductor/convolution/layers.h"

/* The last has more padding than its kernel reaches. */
static void record_taps(recording *on)
{
    const int64_t length = dim_n(on, 12);
    const reel_conv_options options[] = {{.padding = {3}, .groups = 6},
                                         {.dilation = {2}, .groups = 6},
                                         {.padding = {5}, .groups = 6}};
    for (int i = 0; i < 3; i++) {
        reel_tensor *operands[] = {some_reals(on, on->dtype, REEL_SHAPE(2, length, 6)),
                                   some_reals(on, on->dtype, REEL_SHAPE(6, 1, 4 - i))};
        reel_tensor *y = reel_conv(reel_transpose(operands[0], 1, 2), operands[1], &options[i]);
        expect_result(on, y);
        for (int operand = 0; operand < 2; operand++)
            expect_result(on, reel_grad_with(y, reel_detach(reel_cos(y)), operands[operand]));
    }
}

static void short_depthwise_kernels_convolve_along_a_sequence(void **state)
{
    (void)state;
    check_agreement(
        record_taps,
        (agreement){.tolerance = 1e-5, AT_SIZES(12, 5, 1, 0), .options.checks = REEL_CHECK_BOUNDS});
}

/* No option is the same along height and width, and no strip or band divides its axis. */
static void record_depthwise(recording *on)
{
    reel_tensor *operands[] = {some_reals(on, on->dtype, REEL_SHAPE(dim_n(on, 3), 24, 19, 13)),
                               some_reals(on, on->dtype, REEL_SHAPE(24, 1, 3, 5))};
    const reel_conv_options options = {.stride = {2, 1}, .padding = {1, 3}, .groups = 24};
    reel_tensor *y = reel_conv(operands[0], operands[1], &options);
    reel_tensor *wide = reel_cast(y, REEL_F32);
    expect_result(on, reel_sum_over(reel_abs(wide), REEL_AXES(0, 2, 3)));
    expect_result(on, reel_sum_over(reel_square(wide), REEL_AXES(0, 2, 3)));
    expect_gradients(on, y, operands, 2);
    convolve_plainly(on, REEL_SHAPE(2, 144, 9, 24), REEL_SHAPE(144, 1, 7, 6), 2,
                     (reel_conv_options){.stride = {1, 2}, .padding = {3, 0}, .groups = 144});
    if (!test_on_gpu())
        return;
    convolve_plainly(on, REEL_SHAPE(3, 16, 45), REEL_SHAPE(16, 1, 31), 2,
                     (reel_conv_options){.padding = {30}, .groups = 16});
    /* Enough strips for several turns of every block. */
    convolve_by(on, reel_conv, REEL_SHAPE(900, 8, 26, 30), REEL_SHAPE(8, 1, 2, 3),
                (reel_conv_options){.stride = {2, 2}, .padding = {0, 1}, .groups = 8});
}

static void each_channel_convolves_by_itself(void **state)
{
    (void)state;
    check_agreement(record_depthwise, (agreement){REEL_BF16, .tolerance = 4e-3, AT_SIZES(3, 1, 0)});
}

/* No tile or chunk of channels divides its axis. A real card gets several turns for every block. */
static void record_many_taps(recording *on)
{
    const reel_shape image = REEL_SHAPE(dim_n(on, test_on_gpu() ? 70 : 2), 40, 31, 26);
    reel_tensor *operands[] = {some_reals(on, on->dtype, image),
                               some_reals(on, on->dtype, REEL_SHAPE(40, 1, 5, 8))};
    reel_tensor *y =
        reel_conv(operands[0], operands[1], &(reel_conv_options){.padding = {1, 5}, .groups = 40});
    reel_tensor *wide = reel_cast(y, REEL_F32);
    expect_result(on, reel_sum_over(reel_abs(wide), REEL_AXES(0, 2, 3)));
    expect_result(on, reel_sum_over(reel_square(wide), REEL_AXES(0, 2, 3)));
    expect_gradients(on, y, operands, 2);
    if (test_on_gpu())
        convolve_by(on, reel_conv, REEL_SHAPE(2, 4256, 16, 7), REEL_SHAPE(4256, 1, 8, 9),
                    (reel_conv_options){.padding = {3, 4}, .groups = 4256});
}

static void many_taps_run_on_the_matrix_units(void **state)
{
    (void)state;
    check_agreement(record_many_taps, (agreement){REEL_BF16, .tolerance = 4e-3,
                                                  AT_SIZES(test_on_gpu() ? 70 : 2, 1, 0)});
}

static reel_tensor *sum_up_depthwise(reel_tensor *x, reel_tensor *weight)
{
    const reel_conv_options options = {.groups = 128};
    weight = reel_reshape(reel_slice(weight, 0, 0, 1, 1), REEL_SHAPE(128, 1, 3, 3));
    reel_tensor *y = reel_conv(reel_permute(x, REEL_AXES(0, 3, 1, 2)), weight, &options);
    return reel_sum_over(reel_relu(y), REEL_AXES(0, 2, 3));
}

static void a_depthwise_layer_starts_the_sums_of_its_channels(void **state)
{
    (void)state;
    assert_int_equal(launches_of(sum_up_depthwise, "sm_80"), 2);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(short_depthwise_kernels_convolve_along_a_sequence),
        cmocka_unit_test(each_channel_convolves_by_itself),
        cmocka_unit_test(many_taps_run_on_the_matrix_units),
        cmocka_unit_test(a_depthwise_layer_starts_the_sums_of_its_channels),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
