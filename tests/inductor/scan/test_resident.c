/* Cells that sm_90 runs as one kernel, against the interpreter. */
#include "tests/inductor/agreement.h"

#include <math.h>

/* A GPU gets several groups of rows, parts of the depth and shares of a row, all ragged. */
static void record_resident_layer(recording *on)
{
    const int64_t batch = test_on_gpu() ? 41 : 2, width = test_on_gpu() ? 330 : 42;
    reel_tensor *x = some_reals(on, REEL_F32, REEL_SHAPE(5, batch, 8));
    const reel_recurrent_options options = {.lengths = some_indices(on, 6, REEL_SHAPE(batch))};
    const reel_recurrent layer = reel_nn_gru(x, "gru", width, &options);
    expect_same(on, layer.output);
    expect_same(on, layer.hidden);
    for (int i = 0; i < reel_param_count(on->tape); i++)
        expect_result(on, reel_grad(on->loss, reel_param_at(on->tape, i)));
}

static void a_layer_of_any_width_matches(void **state)
{
    (void)state;
    check_agreement(record_resident_layer,
                    (agreement){.tolerance = 2e-2, .options.precision = REEL_BF16});
}

/* Reductions on both sides of the product, a piece of it that is not used, and random draws. */
static void normed(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)index;
    reel_tensor *const *weights = user;
    reel_tensor *gates[3], *last = step->carries[0];
    reel_tensor *sum = reel_linear(reel_layer_norm(last, 1e-2), weights[0]);
    reel_chunk(reel_layer_norm(reel_add(sum, step->inputs[0]), 1e-2), -1, 3, gates);
    reel_tensor *fresh = reel_dropout(reel_mul(reel_tanh(gates[2]), weights[1]), 0.25);
    step->carries[0] = step->outputs[0] = reel_lerp(last, fresh, reel_sigmoid(gates[0]));
}

static void record_normed(recording *on)
{
    const int64_t batch = test_on_gpu() ? 64 : 3, width = test_on_gpu() ? 256 : 72;
    reel_tensor *weights[2] = {parameter(on, REEL_SHAPE(3 * width, width))};
    weights[0] = reel_mul_scalar(weights[0], 1 / sqrt((double)width));
    weights[1] = parameter(on, REEL_SHAPE(width));
    reel_scan_values values = {.carries = {parameter(on, REEL_SHAPE(batch, width))}};
    values.inputs[0] = some_reals(on, REEL_F32, REEL_SHAPE(dim_n(on, 6), batch, 3 * width));
    reel_scan(&values, normed, (void *)weights, &(reel_scan_options){.reverse = true});
    expect_same(on, values.carries[0]);
    expect_same(on, values.outputs[0]);
}

static void a_cell_with_norms_matches(void **state)
{
    (void)state;
    check_agreement(
        record_normed,
        (agreement){.tolerance = 2e-2, AT_SIZES(3, 0, 1), .options.precision = REEL_BF16});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_layer_of_any_width_matches),
        cmocka_unit_test(a_cell_with_norms_matches),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
