/* Products of 8-bit reals, and the kernels that round, transpose and measure their operands. */
#include "runtime/context/context.h"
#include "tests/inductor/agreement.h"

#include <stdio.h>
#include <stdlib.h>

static const reel_compile_options in_fp8 = {.precision = REEL_FP8, .fp8_least_size = 1};

/* A sum that ends one unit away can round to the next 8-bit value, and those lie up to 25% apart.
 */
static const double few_flips = 2e-2;

static void record_edges(recording *on)
{
    reel_tensor *x = parameter(on, REEL_SHAPE(144, 176));
    reel_tensor *narrow = reel_linear(reel_sin(x), parameter(on, REEL_SHAPE(48, 176)));
    /* The weights' gradients read their larger operands transposed: one the right, one the left. */
    expect_same(on, reel_linear(narrow, parameter(on, REEL_SHAPE(144, 48))));
}

static void tiles_and_transposes_may_end_past_the_edge(void **state)
{
    (void)state;
    reel_compile_options options = in_fp8;
    options.separate_phases = true; /* which spares compiling a calibration */
    check_agreement(record_edges, (agreement){.tolerance = 4e-3, .options = options});
}

static reel_tensor *gated_block(recording *on, reel_tensor *x, int64_t hidden)
{
    const int64_t width = reel_size(x, -1);
    reel_tensor *normed = reel_rms_norm(reel_mul(x, parameter(on, REEL_SHAPE(width))), 1e-5);
    reel_tensor *packed = reel_linear(normed, parameter(on, REEL_SHAPE(2 * hidden, width)));
    reel_tensor *halves[2];
    reel_chunk(reel_mul_scalar(packed, 0.125), -1, 2, halves);
    reel_tensor *gated = reel_mul(reel_silu(halves[0]), halves[1]);
    return reel_matmul(gated, parameter(on, REEL_SHAPE(hidden, width)));
}

static void record_small_block(recording *on)
{
    expect_same(on,
                gated_block(on, some_reals(on, REEL_F32, REEL_SHAPE(dim_n(on, 3), 16, 32)), 64));
}

/* Runs the tape twice in each way, and compares its outputs "y0" and on with those of f32. */
static void compare_with_f32(reel_context *ctx, const recording *on, reel_compile_options options,
                             double tolerance)
{
    reel_step *steps[] = {reel_compile(on->tape, &options), reel_compile(on->tape, NULL)};
    for (int run = 0; run < 4; run++)
        reel_run(steps[run % 2]);
    for (int i = 0; i < on->results; i++) {
        char name[16];
        snprintf(name, sizeof name, "y%d", i);
        reel_tensor_info info = {0};
        float *values[2];
        for (int side = 0; side < 2; side++) {
            reel_describe_output(steps[side], name, &info);
            values[side] = malloc(info.bytes + 1);
            reel_fetch(steps[side], name, values[side], info.bytes);
        }
        const double error = relative_error(values[0], values[1], info.bytes / sizeof(float));
        free(values[0]);
        free(values[1]);
        assert_ok(ctx);
        if (!(error < tolerance))
            fail_msg("%s is off by %g", name, error);
    }
    reel_close(ctx);
}

/* A GPU gets enough tiles for its helpers. That is too many to interpret, so there the results are
 * held to the noise of 8 bits, which is about 10% for the gradients. */
static void norms_and_epilogues_round_and_measure(void **state)
{
    (void)state;
    if (!test_on_gpu()) {
        check_agreement(record_small_block,
                        (agreement){.tolerance = few_flips, .options = in_fp8, AT_SIZES(3, 0, 2)});
        return;
    }
    reel_context *ctx = test_open(3);
    recording on = {.tape = reel_tape_new(ctx), .dtype = REEL_F32};
    reel_tensor *y = gated_block(&on, some_reals(&on, REEL_F32, REEL_SHAPE(4096, 512)), 2048);
    reel_tensor *weights[] = {reel_variable(on.tape, "x1"), reel_variable(on.tape, "x2")};
    expect_gradients(&on, y, weights, 2);
    compare_with_f32(ctx, &on, in_fp8, 0.15);
}

static void record_peaks(recording *on)
{
    reel_tensor *x = some_reals(on, REEL_BF16, REEL_SHAPE(37, 61));
    reel_tensor *spoiled = reel_sqrt(reel_add_scalar(x, 2.5));
    reel_tensor *each[] = {x, reel_softmax(x, 1), reel_mul_scalar(x, 0), spoiled};
    for (size_t i = 0; i < sizeof each / sizeof *each; i++)
        expect_result(on, reel_max(reel_flatten(reel_abs(each[i]), 0, 1), 0));
}

static void the_largest_magnitude_is_found_or_is_nan(void **state)
{
    (void)state;
    check_agreement(record_peaks, (agreement){.tolerance = 1e-2, .each_element = true});
}

/* Operands that 8 bits hold exactly, so that only the sums can differ from those of f32. */
static reel_tensor *exact_values(recording *on, reel_shape shape, double mean)
{
    reel_tensor *eighths = reel_round(reel_mul_scalar(parameter(on, shape), 8));
    reel_tensor *drawn = reel_add_scalar(reel_div_scalar(eighths, 8), mean);
    return reel_cast(reel_cast(drawn, REEL_E5M2), REEL_F32);
}

static void check_deep_layer(bool by_library, int64_t rows, int64_t inputs, int64_t outputs)
{
    reel_context *ctx = test_open(3);
    target *card = &ctx->device->target;
    card->has_wgmma &= !by_library || !card->has_blas;
    card->has_blas &= !card->has_wgmma;
    recording on = {.tape = reel_tape_new(ctx), .dtype = REEL_F32};
    reel_tensor *x = exact_values(&on, REEL_SHAPE(rows, inputs), 0.25);
    reel_tensor *w = exact_values(&on, REEL_SHAPE(outputs, inputs), 0);
    reel_tensor *y = reel_linear(x, w);
    expect_result(&on, y);
    reel_tensor *upstream = exact_values(&on, reel_shape_of(y), 0.25);
    /* Only a parameter's gradient is made in f32, from operands as they lie. */
    reel_tensor *weight = parameter(&on, reel_shape_of(w));
    reel_tensor *gradient = reel_grad_with(reel_linear(x, weight), upstream, weight);
    expect_result(&on, gradient);
    /* A large gradient starts its norm in its epilogue, if the phases share a program. */
    const bool large = inputs * outputs >= 1 << 20;
    if (large) {
        expect_result(&on, reel_sqrt(reel_sum_all(reel_square(gradient))));
        expect_result(&on, reel_grad_with(y, upstream, x));
    }
    reel_compile_options options = in_fp8;
    options.separate_phases = !large;
    compare_with_f32(ctx, &on, options, 1e-2);
}

static void deep_sums_keep_their_small_terms(void **state)
{
    (void)state;
    if (!test_on_gpu()) {
        check_deep_layer(false, 4096 + 656, 32, 16);
        return;
    }
    /* The first turns its left operand, and the second its right. */
    check_deep_layer(false, 8192, 2048, 4608);
    check_deep_layer(false, 8192, 4096 - 64, 2048 - 16);
}

/* SGD leaves the clipped gradient in a weight that was zero. */
static void check_update(int64_t rows, int64_t inputs, int64_t outputs)
{
    float *weights[2];
    const size_t count = (size_t)(inputs * outputs);
    for (int side = 0; side < 2; side++) {
        reel_context *ctx = test_open(3);
        recording on = {.tape = reel_tape_new(ctx), .dtype = REEL_F32};
        reel_tensor *x = exact_values(&on, REEL_SHAPE(rows, inputs), 0.25);
        reel_tensor *upstream = exact_values(&on, REEL_SHAPE(rows, outputs), 0);
        reel_tensor *y =
            reel_linear(x, reel_param(on.tape, "w", REEL_F32, REEL_SHAPE(outputs, inputs),
                                      reel_init_constant(0)));
        reel_minimize(reel_sum_all(reel_mul(y, upstream)), reel_sgd(reel_scalar(on.tape, 1), NULL),
                      &(reel_minimize_options){.clip_norm = 1, .frozen = "x*"});
        reel_run(reel_compile(on.tape, side ? NULL : &in_fp8));
        weights[side] = malloc(count * sizeof(float));
        reel_read(ctx, "w", weights[side], count * sizeof(float));
        assert_ok(ctx);
        reel_close(ctx);
    }
    const double error = relative_error(weights[0], weights[1], count);
    free(weights[0]);
    free(weights[1]);
    assert_true(error > 0 && error < 1e-2);
}

static void gradients_reach_the_update_in_bf16(void **state)
{
    (void)state;
    skip_without_gpu();
    check_update(8192, 2048, 4608 - 16);
}

static void the_library_takes_the_same_operands(void **state)
{
    (void)state;
    check_deep_layer(true, 272, 48, 32);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tiles_and_transposes_may_end_past_the_edge),
        cmocka_unit_test(norms_and_epilogues_round_and_measure),
        cmocka_unit_test(the_largest_magnitude_is_found_or_is_nan),
        cmocka_unit_test(deep_sums_keep_their_small_terms),
        cmocka_unit_test(gradients_reach_the_update_in_bf16),
        cmocka_unit_test(the_library_takes_the_same_operands),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
