/* Running sums and sorts, on either side of their tile sizes. */
#include "tests/inductor/agreement.h"

#include <math.h>

static void record_sums(recording *on)
{
    dim_n(on, 5000);
    expect_result(on, reel_cumsum(some_reals(on, REEL_F32, REEL_SHAPE(2, on->n)), 1));
    expect_result(on, reel_cumsum(some_indices(on, 1000, REEL_SHAPE(70, 3)), 0));
    expect_result(on, reel_cumsum(some_reals(on, REEL_F64, REEL_SHAPE(19, 5, 2)), 1));
}

static void sums_run_along_any_axis(void **state)
{
    (void)state;
    check_agreement(
        record_sums,
        (agreement){.tolerance = 1e-6, AT_SIZES(5000, 1025, 1024, 1, 0), .each_element = true});
}

/* Many ties, both zeros, infinities and NaNs. */
static reel_tensor *awkward_values(recording *on, reel_dtype dtype, reel_shape shape)
{
    reel_tensor *x = reel_round(reel_mul_scalar(some_reals(on, REEL_F32, shape), 8));
    x = reel_masked_fill(x, reel_eq(x, reel_scalar(on->tape, 3)), NAN);
    return reel_cast(reel_masked_fill(x, reel_eq(x, reel_scalar(on->tape, 5)), -INFINITY), dtype);
}

static int64_t longest_row(void)
{
    return test_on_gpu() ? 600000 : 8500;
}

static void record_long_sort(recording *on)
{
    dim_n(on, longest_row());
    reel_tensor *x = awkward_values(on, REEL_F32, REEL_SHAPE(2, on->n));
    expect_result(on, reel_sort(x, 1, false).indices);
}

static void long_rows_sort_stably(void **state)
{
    (void)state;
    const int64_t longest = longest_row();
    check_agreement(record_long_sort,
                    (agreement){AT_SIZES(longest, 1025, 49, 1, 0), .each_element = true});
}

static void record_other_sorts(recording *on)
{
    expect_result(on,
                  reel_sort(awkward_values(on, REEL_F64, REEL_SHAPE(1100, 2)), 0, false).indices);
    expect_result(on,
                  reel_sort(awkward_values(on, REEL_I64, REEL_SHAPE(300, 5)), 1, false).indices);
    expect_result(on,
                  reel_sort(awkward_values(on, REEL_BF16, REEL_SHAPE(3, 100)), 1, true).indices);
}

static void other_dtypes_sort_too(void **state)
{
    (void)state;
    check_agreement(record_other_sorts, (agreement){.each_element = true});
}

/* A GPU counts such values. On a real one, a warp has more turns than a word has bits. */
static void record_choices(recording *on)
{
    const int64_t tokens = dim_n(on, test_on_gpu() ? 20000 : 600);
    reel_tensor *best = reel_topk(some_reals(on, REEL_F32, REEL_SHAPE(tokens, 5)), 1, 2).indices;
    expect_result(on, reel_sort(reel_flatten(best, 0, 1), 0, false).indices);
}

static void few_different_values_sort_stably(void **state)
{
    (void)state;
    check_agreement(record_choices, (agreement){AT_SIZES(test_on_gpu() ? 20000 : 600, 17, 0),
                                                .each_element = true});
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sums_run_along_any_axis),
        cmocka_unit_test(long_rows_sort_stably),
        cmocka_unit_test(few_different_values_sort_stably),
        cmocka_unit_test(other_dtypes_sort_too),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
