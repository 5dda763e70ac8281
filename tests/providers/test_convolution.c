/* Convolutions and both their gradients. */
#include "tests/providers/cases.h"

static void record_convolution(recording *on, const void *data)
{
    const reel_conv2d_options *options = data;
    int64_t images = on->bound ? on->length : 2;
    reel_tensor *operands[] = {some_reals(on, REEL_F32, REEL_SHAPE(images, 4, 9, 8)),
                               some_reals(on, REEL_F32, REEL_SHAPE(6, 4 / options->groups, 3, 2))};
    compare_with_gradients(on, reel_conv2d(operands[0], operands[1], options), operands, 2);
}

static void any_batch_convolves(void **state)
{
    (void)state;
    const reel_conv2d_options plain = {.groups = 1};
    check_case(&(test_case){record_convolution, &plain, 1e-4, .lengths = {3, 1}});
}

static void stride_padding_dilation_and_groups_combine(void **state)
{
    (void)state;
    const reel_conv2d_options all = {{2, 1}, {1, 2}, {1, 3}, .groups = 2};
    check_case(&(test_case){record_convolution, &all, .tolerance = 1e-4});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_batch_convolves),
        cmocka_unit_test(stride_padding_dilation_and_groups_combine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
