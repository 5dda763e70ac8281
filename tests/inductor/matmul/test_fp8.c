/* Products of 8-bit reals, and the kernels that round, transpose and measure their operands. */
#include "runtime/context/context.h"
#include "tests/inductor/agreement.h"

#include <stdlib.h>

static const reel_compile_options in_fp8 = {.precision = REEL_FP8, .fp8_least_size = 1};

/* A sum that ends one unit away can round to the next 8-bit value, and those lie up to 25% apart.
 */
static const double few_flips = 2e-2;

static void linear(recording *on, int64_t rows, int64_t inputs, int64_t outputs)
{
    reel_tensor *x = parameter(on, REEL_SHAPE(rows, inputs));
    expect_same(on, reel_linear(reel_sin(x), parameter(on, REEL_SHAPE(outputs, inputs))));
}

static void record_edges(recording *on)
{
    linear(on, 144, 176, 48);
    linear(on, 40, 32, 16); /* whose weight's gradient stays in bf16 */
}

static void tiles_and_transposes_may_end_past_the_edge(void **state)
{
    (void)state;
    check_agreement(record_edges, (agreement){.tolerance = 4e-3, .options = in_fp8});
}

static void record_blocks(recording *on)
{
    reel_tensor *x = some_reals(on, REEL_F32, REEL_SHAPE(dim_n(on, 3), 16, 64)), *halves[2];
    reel_tensor *normed = reel_rms_norm(reel_mul(x, parameter(on, REEL_SHAPE(64))), 1e-5);
    reel_tensor *packed = reel_linear(normed, parameter(on, REEL_SHAPE(128, 64)));
    reel_chunk(reel_mul_scalar(packed, 0.125), -1, 2, halves);
    reel_tensor *gated = reel_mul(reel_silu(halves[0]), halves[1]);
    expect_same(on, reel_matmul(gated, parameter(on, REEL_SHAPE(64, 32))));
}

static void norms_and_epilogues_round_and_measure(void **state)
{
    (void)state;
    check_agreement(record_blocks,
                    (agreement){.tolerance = few_flips, .options = in_fp8, AT_SIZES(3, 0, 2)});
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

/* Operands that 8 bits hold exactly, so that only the sums can differ from those of bf16. */
static reel_tensor *exact_values(reel_tape *tape, const char *name, reel_shape shape, double mean)
{
    reel_tensor *drawn = reel_param(tape, name, REEL_F32, shape, reel_init_normal(mean, 1));
    return reel_cast(
        reel_cast(reel_div_scalar(reel_round(reel_mul_scalar(drawn, 8)), 8), REEL_E5M2), REEL_F32);
}

static void compare_with_bf16(reel_mode mode, int64_t rows, int64_t inputs, int64_t outputs)
{
    reel_context *ctx = test_open(3);
    /* The library then takes part only where it is timed against the template. */
    ctx->device->target.has_blas &= mode == REEL_MAX_AUTOTUNE || !ctx->device->target.has_wgmma;
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = exact_values(tape, "x", REEL_SHAPE(rows, inputs), 0.25);
    reel_tensor *w = exact_values(tape, "w", REEL_SHAPE(outputs, inputs), 0);
    reel_tensor *y = reel_linear(x, w);
    reel_tensor *upstream = exact_values(tape, "upstream", REEL_SHAPE(rows, outputs), 0.25);
    const char *const names[] = {"y", "dx", "dw"};
    reel_tensor *results[] = {y, reel_grad_with(y, upstream, x), reel_grad_with(y, upstream, w)};
    for (int i = 0; i < 3; i++)
        reel_output(results[i], names[i]);
    reel_compile_options options = in_fp8;
    options.mode = mode;
    options.tune_seconds = 3;
    reel_step *steps[] = {reel_compile(tape, &options),
                          reel_compile(tape, &(reel_compile_options){.precision = REEL_BF16})};
    for (int i = 0; i < 3; i++) {
        reel_tensor_info info = {0};
        float *values[2];
        for (int side = 0; side < 2; side++) {
            if (i == 0)
                reel_run(steps[side]);
            reel_describe_output(steps[side], names[i], &info);
            values[side] = malloc(info.bytes + 1);
            reel_fetch(steps[side], names[i], values[side], info.bytes);
        }
        assert_ok(ctx);
        const double error = relative_error(values[0], values[1], info.bytes / sizeof(float));
        free(values[0]);
        free(values[1]);
        if (!(error < 1e-2))
            fail_msg("%s of %d x %d x %d is off by %g", names[i], (int)rows, (int)inputs,
                     (int)outputs, error);
    }
    reel_close(ctx);
}

static void deep_sums_keep_their_small_terms(void **state)
{
    (void)state;
    if (!test_on_gpu()) {
        compare_with_bf16(REEL_DEFAULT, 4096 + 656, 16, 16);
        return;
    }
    compare_with_bf16(REEL_DEFAULT, 8192, 1536, 4608);
    compare_with_bf16(REEL_MAX_AUTOTUNE, 8192, 512, 768);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tiles_and_transposes_may_end_past_the_edge),
        cmocka_unit_test(norms_and_epilogues_round_and_measure),
        cmocka_unit_test(the_largest_magnitude_is_found_or_is_nan),
        cmocka_unit_test(deep_sums_keep_their_small_terms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
