/* What forward saves of an activation between two products: its slope, or nothing. */
#include "tests/inductor/agreement.h"

#include "runtime/step/step.h"

#include <string.h>

typedef reel_tensor *activation(reel_tensor *x);

static reel_tensor *squared_relu(reel_tensor *x)
{
    return reel_square(reel_relu(x));
}

static reel_tensor *dropped_relu(reel_tensor *x)
{
    return reel_dropout(reel_relu(x), 0.3);
}

/* Its gradient is a sum of several terms, with a quotient among them. */
static reel_tensor *written_out(reel_tensor *x)
{
    reel_tensor *gate = reel_add_scalar(reel_tanh(reel_mul_scalar(x, 0.8)), 1);
    reel_tensor *bump = reel_div(x, reel_add_scalar(reel_mul(x, x), 1));
    return reel_dropout(reel_add(reel_mul(reel_mul_scalar(x, 0.5), gate), bump), 0.3);
}

/* Backward has two uses for the product. */
static reel_tensor *gated(reel_tensor *x)
{
    return reel_mul(reel_gelu(x), reel_nn_linear(x, "up", reel_size(x, 1), NULL));
}

/* Backward has another use for the result, which is not saved. */
static reel_tensor *normalised(reel_tensor *x)
{
    return reel_layer_norm(reel_gelu(x), 1e-5);
}

static void record_layer(recording *on, activation *apply)
{
    const reel_shape square = REEL_SHAPE(64, 64);
    reel_tensor *x = reel_linear(some_reals(on, REEL_BF16, square),
                                 reel_mul_scalar(some_reals(on, REEL_BF16, square), 0.125));
    expect_gradients(on, reel_linear(apply(x), some_reals(on, REEL_BF16, square)), &x, 1);
}

static void record_slope(recording *on)
{
    record_layer(on, written_out);
}

static void record_rectified(recording *on)
{
    record_layer(on, squared_relu);
    record_layer(on, dropped_relu);
}

/* The interpreter rounds each term of the slope. */
static void test_slope(void **state)
{
    (void)state;
    check_agreement(record_slope, (agreement){.tolerance = 8e-3});
}

static void test_rectified(void **state)
{
    (void)state;
    check_agreement(record_rectified, (agreement){.tolerance = 1e-3});
}

/* Both parities of the exponent, with every fraction. */
static void record_root(recording *on)
{
    reel_tensor *x = reel_cast(reel_arange(on->tape, 512), REEL_BF16);
    expect_result(on, reel_sqrt(reel_mul(x, x)));
}

/* As a ratio, which shows the digits near 0. */
static void record_tanh(recording *on)
{
    reel_tensor *x = reel_pow_scalar(some_reals(on, REEL_BF16, REEL_SHAPE(4000)), 3);
    x = reel_cast(x, REEL_BF16);
    expect_result(on, reel_div(reel_cast(reel_tanh(x), REEL_F32), reel_cast(x, REEL_F32)));
}

static void test_fast_instructions(void **state)
{
    (void)state;
    check_agreement(record_root, (agreement){.tolerance = 0, .each_element = true});
    check_agreement(record_tanh, (agreement){.tolerance = 0x1p-8, .each_element = true});
}

enum { ROWS = 8192, WIDTH = 256, HIDDEN = 2048, LAYERS = 4, HIDDEN_BYTES = ROWS * HIDDEN * 2 };

static const program *plan_layers(reel_context *ctx, activation *apply, size_t budget)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(ROWS, WIDTH));
    for (int i = 0; i < LAYERS; i++) {
        reel_tensor *hidden = apply(reel_nn_linear(reel_layer_norm(x, 1e-5), "in", HIDDEN, NULL));
        x = reel_add(x, reel_nn_linear(hidden, "out", WIDTH, NULL));
    }
    reel_minimize(reel_sum_all(reel_square(x)), reel_sgd(reel_scalar(tape, 0.1), NULL), NULL);
    reel_step *step =
        reel_compile(tape, &(reel_compile_options){
                               .target = "sm_90", .precision = REEL_BF16, .memory_budget = budget});
    assert_ok(ctx);
    return step->compiled.variants.items[0]->program;
}

static int count_launches(const program *planned, phase wanted, const char *code)
{
    int count = 0;
    FOR_EACH (each, planned->launches)
        count +=
            (*each)->phase == wanted && (*each)->kernel && strstr((*each)->kernel->source, code);
    return count;
}

static void test_forward_computes_slopes_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned = plan_layers(ctx, reel_gelu, 0);
    assert_int_equal(count_launches(planned, PHASE_FORWARD, "gelu_slope"), LAYERS);
    assert_int_equal(count_launches(planned, PHASE_BACKWARD, "gelu_slope"), 0);
    assert_int_equal(count_launches(plan_layers(ctx, written_out, 0), PHASE_BACKWARD, "tanh"), 0);
    assert_int_equal(count_launches(plan_layers(ctx, gated, 0), PHASE_FORWARD, "slope"), 0);
    assert_int_equal(count_launches(plan_layers(ctx, normalised, 0), PHASE_FORWARD, "slope"), 0);

    /* The product gives both the result and the slope. */
    planned = plan_layers(ctx, reel_gelu, (size_t)2 * LAYERS * HIDDEN_BYTES);
    assert_in_range(count_launches(planned, PHASE_BACKWARD, "gelu_slope"), 1, LAYERS);
    reel_close(ctx);
}

static void test_a_rectified_product_is_not_saved_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    activation *const forms[] = {squared_relu, dropped_relu};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        const program *planned = plan_layers(ctx, forms[i], 0);
        assert_in_range(planned->temporary_bytes, 1, (size_t)2 * LAYERS * HIDDEN_BYTES);
        assert_int_equal(count_launches(planned, PHASE_BACKWARD, "random_bits"), 0);
    }
    reel_close(ctx);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_slope),
        cmocka_unit_test(test_rectified),
        cmocka_unit_test(test_fast_instructions),
        cmocka_unit_test(test_forward_computes_slopes_on_sm_90),
        cmocka_unit_test(test_a_rectified_product_is_not_saved_on_sm_90),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
