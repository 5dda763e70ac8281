/* Variables: their first values, their listing, and their printed form. */
#include "tests/runtime/models.h"

#include <math.h>
#include <stdlib.h>

/* More than one chunk of the initialiser, and no multiple of its runs. */
enum { MANY = 5000003 };

static float *first_values(reel_context *ctx, const char *name, int64_t count, reel_init init)
{
    reel_param(reel_tape_new(ctx), name, REEL_F32, REEL_SHAPE(count), init);
    float *values = test_malloc(count * sizeof *values);
    reel_read(ctx, name, values, count * sizeof *values);
    assert_ok(ctx);
    return values;
}

static void normal_values_follow_the_distribution(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    float *values = first_values(ctx, "w", MANY, reel_init_normal(1, 2));
    for (int bound = -4; bound <= 4; bound++) {
        int below = 0;
        for (int i = 0; i < MANY; i++)
            below += values[i] < 1.0F + 2.0F * (float)bound;
        double expected = erfc(-bound / sqrt(2)) / 2;
        assert_true(fabs((double)below / MANY - expected) <
                    5 * sqrt(expected * (1 - expected) / MANY));
    }
    for (int lag = 1; lag <= 1 << 22; lag *= 4) {
        double product = 0;
        for (int i = lag; i < MANY; i++)
            product += (values[i] - 1.0) * (values[i - lag] - 1.0) / 4;
        assert_true(fabs(product) < 5 * sqrt(MANY - lag));
    }
    test_free(values);
    reel_close(ctx);
}

static void uniform_values_fill_their_range(void **state)
{
    (void)state;
    enum { COUNT = 100000, BINS = 10 };
    reel_context *ctx = test_open(1);
    float *values = first_values(ctx, "w", COUNT, reel_init_uniform(-3, 7));
    int bins[BINS] = {0};
    for (int i = 0; i < COUNT; i++) {
        assert_true(values[i] >= -3 && values[i] < 7);
        bins[(int)(values[i] + 3.0)]++;
    }
    for (int bin = 0; bin < BINS; bin++)
        assert_in_range(bins[bin], 9500, 10500);
    test_free(values);
    reel_close(ctx);
}

static float first_value(uint64_t seed, const char *before, const char *name)
{
    reel_context *ctx = test_open(seed);
    test_free(first_values(ctx, before, 3, reel_init_normal(0, 1)));
    float *values = first_values(ctx, name, 3, reel_init_normal(0, 1));
    float value = values[0];
    test_free(values);
    reel_close(ctx);
    return value;
}

static void values_depend_on_seed_and_name_alone(void **state)
{
    (void)state;
    float value = first_value(1, "a", "w");
    assert_true(value == first_value(1, "b", "w"));
    assert_true(value != first_value(2, "a", "w"));
    assert_true(value != first_value(1, "a", "v"));
}

static void listing_leaves_out_the_copies(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_compile(record_perceptron(ctx, 0), &(reel_compile_options){.precision = REEL_BF16});
    assert_int_equal(reel_variable_count(ctx), 4);
    assert_string_equal(reel_variable_name(ctx, 2), "fc2.weight");
    assert_string_equal(reel_variable_name(ctx, 3), "fc2.bias");
    assert_string_equal(reel_variable_name(ctx, 0), "fc1.weight");
    assert_null(reel_variable_name(ctx, 4));
    assert_null(reel_variable_name(ctx, -1));
    reel_tensor_info info;
    reel_describe_variable(ctx, "fc2.weight", &info);
    assert_true(info.parameter && info.shape.rank == 2 && info.bytes == FEATURES * sizeof(float));
    reel_describe_variable(ctx, "fc3.weight", &info);
    assert_fails_with(ctx, "no variable \"fc3.weight\"");
    reel_param(reel_tape_new(ctx), "late", REEL_F32, REEL_SCALAR, reel_init_constant(0));
    assert_string_equal(reel_variable_name(ctx, 4), "late");
    assert_string_equal(reel_variable_name(ctx, 3), "fc2.bias");
    reel_close(ctx);
}

static void assert_prints(reel_context *ctx, const char *name, const char *expected)
{
    char printed[1024];
    FILE *to = fmemopen(printed, sizeof printed, "w");
    reel_print_variable(ctx, name, to);
    fclose(to);
    assert_ok(ctx);
    assert_string_equal(printed, expected);
}

static void tensors_print_aligned_and_abridged(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_tape *tape = reel_tape_new(ctx);
    reel_state(tape, "m", REEL_F32, REEL_SHAPE(2, 2), reel_init_constant(0));
    reel_write(ctx, "m", (float[]){1, -2.5F, 300, 4}, 4 * sizeof(float));
    assert_prints(ctx, "m", "m: f32[2,2] =\n[[   1, -2.5],\n [ 300,    4]]\n");
    reel_state(tape, "long", REEL_I64, REEL_SHAPE(5000), reel_init_constant(7));
    assert_prints(ctx, "long", "long: i64[5000] = [7, 7, 7, ..., 7, 7, 7]\n");
    reel_state(tape, "flag", REEL_BOOL, REEL_SCALAR, reel_init_constant(1));
    assert_prints(ctx, "flag", "flag: bool[] = true\n");
    reel_state(tape, "none", REEL_BF16, REEL_SHAPE(0), reel_init_constant(1));
    assert_prints(ctx, "none", "none: bf16[0] = []\n");
    reel_close(ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(normal_values_follow_the_distribution),
        cmocka_unit_test(uniform_values_fill_their_range),
        cmocka_unit_test(values_depend_on_seed_and_name_alone),
        cmocka_unit_test(listing_leaves_out_the_copies),
        cmocka_unit_test(tensors_print_aligned_and_abridged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
