/* Convolutions and both their gradients. */
#include "tests/inductor/convolution/layers.h"
#include "tests/support/shares.h"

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
    convolve_with(on, REEL_SHAPE(8, 3, 3, 2), &(reel_conv2d_options){{3, 2}, .groups = 1});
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

static void convolve_deep(recording *on, reel_shape image, reel_shape weight,
                          const reel_conv2d_options *options)
{
    reel_tensor *operands[] = {some_reals(on, on->dtype, image), some_reals(on, on->dtype, weight)};
    expect_gradients(on, reel_conv2d(operands[0], operands[1], options), operands, 2);
}

/* No option is the same along height and width. The last has enough depth to be split unevenly. */
static void record_deep(recording *on)
{
    convolve_deep(on, REEL_SHAPE(3, 64, 9, 8), REEL_SHAPE(64, 64, 3, 2),
                  &(reel_conv2d_options){.padding = {1, 3}, .dilation = {1, 2}});
    convolve_deep(on, REEL_SHAPE(2, 128, 12, 7), REEL_SHAPE(24, 128, 2, 3),
                  &(reel_conv2d_options){.stride = {3, 2}, .padding = {0, 1}});
    convolve_deep(on, REEL_SHAPE(1, 40, 1, 5), REEL_SHAPE(192, 40, 1, 5), NULL);
    convolve_deep(on, REEL_SHAPE(1, 64, 7, 2), REEL_SHAPE(8, 64, 7, 7),
                  &(reel_conv2d_options){.padding = {2, 3}});
    /* On a real card, enough tiles for several turns of every block. */
    if (test_on_gpu())
        convolve_deep(on, REEL_SHAPE(9, 64, 101, 83), REEL_SHAPE(64, 64, 1, 2), NULL);
}

static void record_layers(recording *on)
{
    const reel_conv2d_options same = {.padding = {1, 1}};
    reel_tensor *operands[] = {some_reals(on, on->dtype, REEL_SHAPE(dim_n(on, 7), 64, 5, 6)),
                               some_reals(on, on->dtype, REEL_SHAPE(64, 64, 3, 3)),
                               some_reals(on, on->dtype, REEL_SHAPE(64, 1, 1))};
    reel_tensor *weight = reel_mul_scalar(operands[1], 0.03125);
    reel_tensor *hidden = reel_tanh(reel_add(reel_conv2d(operands[0], weight, &same), operands[2]));
    expect_result(on, hidden);
    expect_gradients(on, reel_add(reel_conv2d(hidden, weight, &same), operands[0]), operands, 3);
}

/* Sums in another order round a few 16-bit results the other way. */
static void check_tuned_too(void (*record)(recording *on), agreement how)
{
    how.tolerance = how.dtype == REEL_BF16 ? 4e-3 : 1e-3;
    check_agreement(record, how);
    how.options.mode = REEL_MAX_AUTOTUNE;
    if (test_on_gpu())
        check_agreement(record, how);
}

static void many_channels_convolve_in_16_bits(void **state)
{
    (void)state;
    check_tuned_too(record_deep, (agreement){.dtype = REEL_BF16});
}

static void biases_activations_and_residuals_follow_a_convolution(void **state)
{
    (void)state;
    check_tuned_too(record_layers, (agreement){.dtype = REEL_F16, AT_SIZES(7, 0, 1)});
}

static reel_tensor *convolve_channels_last(reel_tensor *x, reel_tensor *weight)
{
    const reel_axes first = REEL_AXES(0, 3, 1, 2);
    reel_tensor *y = reel_conv2d(reel_permute(x, first), reel_permute(weight, first), NULL);
    return reel_permute(y, REEL_AXES(0, 2, 3, 1));
}

/* The halves of a batch of 4 change places. */
static reel_tensor *convolve_halves(reel_tensor *x, reel_tensor *weight)
{
    reel_tensor *halves[] = {convolve_channels_last(reel_slice(x, 0, 2, 4, 1), weight),
                             convolve_channels_last(reel_slice(x, 0, 0, 2, 1), weight)};
    return reel_cat(halves, 2, 0);
}

static void record_offsets(recording *on)
{
    enum { ELEMENTS = 4 * 5 * 5 * 64 };
    reel_tensor *operands[] = {some_reals(on, on->dtype, REEL_SHAPE(ELEMENTS + 1)),
                               some_reals(on, on->dtype, REEL_SHAPE(64, 3, 3, 64))};
    for (int start = 0; start < 2; start++) {
        reel_tensor *x = reel_slice(operands[0], 0, start, start + ELEMENTS, 1);
        x = reel_reshape(x, REEL_SHAPE(4, 5, 5, 64));
        expect_gradients(on, convolve_halves(x, operands[1]), operands, 2);
    }
}

static void images_may_begin_anywhere_in_their_tensor(void **state)
{
    (void)state;
    check_tuned_too(record_offsets, (agreement){.dtype = REEL_BF16});
}

static reel_tensor *convolve_and_activate(reel_tensor *x, reel_tensor *weight)
{
    return reel_relu(convolve_channels_last(x, weight));
}

static void on_sm_90_a_layer_with_its_channels_last_is_one_launch(void **state)
{
    (void)state;
    assert_int_equal(launches_of(convolve_and_activate, "sm_90"), 1);
    assert_int_equal(launches_of(convolve_and_activate, "sm_80"), 2);
}

static void parts_of_a_batch_are_not_copied(void **state)
{
    (void)state;
    assert_int_equal(launches_of(convolve_halves, "sm_90"), 2);
    assert_int_equal(launches_of(convolve_halves, "sm_80"), 2);
}

static void record_volumes(recording *on)
{
    convolve_by(on, reel_conv, REEL_SHAPE(dim_n(on, 2), 8, 4, 5, 6), REEL_SHAPE(8, 8, 2, 3, 2),
                (reel_conv_options){{1, 2, 1}, {1, 0, 2}, {2, 1, 1}, .groups = 1});
    convolve_by(on, reel_conv_transpose, REEL_SHAPE(1, 3, 2, 1, 3), REEL_SHAPE(3, 1, 3, 2, 2),
                (reel_conv_options){{2, 1, 3}, .output_padding = {1, 0, 2}, .groups = 3});
}

static void volumes_convolve(void **state)
{
    (void)state;
    check_agreement(record_volumes, (agreement){.tolerance = 1e-5, AT_SIZES(2, 1)});
    if (!test_on_gpu())
        return;
    check_agreement(record_volumes, (agreement){REEL_F64, .tolerance = 1e-12, AT_SIZES(2)});
    check_agreement(record_volumes, (agreement){REEL_F16, .tolerance = 1e-3, AT_SIZES(2)});
}

/* The template takes both. A real card gets a line whose positions need more than 16 bits. */
static void record_lines(recording *on)
{
    convolve_by(on, reel_conv_transpose, REEL_SHAPE(2, 64, 13), REEL_SHAPE(64, 8, 4),
                (reel_conv_options){.padding = {1}});
    if (test_on_gpu())
        convolve_by(on, reel_conv, REEL_SHAPE(1, 64, 70000), REEL_SHAPE(8, 64, 3),
                    (reel_conv_options){.stride = {2}});
}

static void lines_convolve_both_ways(void **state)
{
    (void)state;
    check_tuned_too(record_lines, (agreement){.dtype = REEL_F16});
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
        cmocka_unit_test(many_channels_convolve_in_16_bits),
        cmocka_unit_test(biases_activations_and_residuals_follow_a_convolution),
        cmocka_unit_test(on_sm_90_a_layer_with_its_channels_last_is_one_launch),
        cmocka_unit_test(images_may_begin_anywhere_in_their_tensor),
        cmocka_unit_test(lines_convolve_both_ways),
        cmocka_unit_test(volumes_convolve),
        cmocka_unit_test(parts_of_a_batch_are_not_copied),
        cmocka_unit_test(single_taps_and_few_channels_convolve),
        cmocka_unit_test(stride_padding_dilation_and_groups_combine),
    };
    return run_share_of(tests);
}
