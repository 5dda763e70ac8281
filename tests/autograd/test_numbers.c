/* Values that the sweeps of tests/oracle leave open, or see only by their dtypes. */
#include "tests/autograd/scene.h"

#include <math.h>

static reel_tensor *times_one(scene *in, reel_tensor *x)
{
    return reel_linear(x, reel_full(in->tape, REEL_F32, REEL_SHAPE(1, 1), 1));
}

static void run_in(scene *in, reel_dtype precision, const char *output, float expected)
{
    reel_step *step = scene_compile(in, &(reel_compile_options){.precision = precision});
    reel_run(step);
    assert_output(in, step, output, expected);
}

static void a_square_does_not_overflow_f16(void **state)
{
    scene *in = *state;
    reel_output(reel_square(times_one(in, GIVEN(in, 300))), "square");
    run_in(in, REEL_F16, "square", 90000);
}

static void a_stream_of_16_bits_stays_so(void **state)
{
    scene *in = *state;
    reel_tensor *stream = reel_cast(GIVEN(in, 256), REEL_BF16);
    reel_tensor *branch = reel_mul(times_one(in, GIVEN(in, 1)), reel_gt_scalar(stream, 0));
    reel_output(reel_add(stream, branch), "sum");
    run_in(in, REEL_F32, "sum", 257);
    run_in(in, REEL_BF16, "sum", 256);
}

static void autocast_can_be_turned_off_for_a_while(void **state)
{
    scene *in = *state;
    reel_tensor *x = GIVEN(in, 257);
    reel_tape_set_autocast(in->tape, false);
    assert_false(reel_tape_is_autocast(in->tape));
    reel_output(times_one(in, x), "exact");
    reel_output(reel_cast(reel_square(reel_cast(x, REEL_F16)), REEL_F32), "as recorded");
    reel_tape_set_autocast(in->tape, true);
    reel_output(times_one(in, x), "rounded");
    run_in(in, REEL_BF16, "exact", 257);
    run_in(in, REEL_BF16, "as recorded", INFINITY);
    run_in(in, REEL_BF16, "rounded", 256);
}

static void a_maximum_of_nan_has_no_clean_gradient(void **state)
{
    scene *in = *state;
    reel_tensor *x = GIVEN(in, 1, NAN, 3);
    EXPECT(in, reel_isnan(reel_grad(reel_max_all(x), x)), 1, 1, 1);
    scene_check(in);
}

/* The terms of a polynomial, whose exponents are a tensor. */
static void powers_have_second_derivatives_at_zero(void **state)
{
    scene *in = *state;
    reel_tensor *x = GIVEN(in, 0, 0, 0, 0);
    reel_tensor *slope = reel_grad(reel_sum_all(reel_pow(x, GIVEN(in, 0, 1, 2, 3))), x);
    EXPECT(in, slope, 0, 1, 0, 0);
    EXPECT(in, reel_grad(reel_sum_all(slope), x), 0, 0, 2, 0);
    scene_check(in);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(a_square_does_not_overflow_f16),
        scene_test(a_stream_of_16_bits_stays_so),
        scene_test(autocast_can_be_turned_off_for_a_while),
        scene_test(a_maximum_of_nan_has_no_clean_gradient),
        scene_test(powers_have_second_derivatives_at_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
