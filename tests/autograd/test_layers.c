/* What PyTorch cannot be asked about the layers: how their variables start, and in which dtype. */
#include "tests/autograd/scene.h"

#include <math.h>

enum { SHORT = 11, LONG = 30 };

static void an_orthogonal_start_has_orthonormal_rows_or_columns(void **state)
{
    scene *in = *state;
    const reel_shape shapes[] = {REEL_SHAPE(SHORT, LONG / 2, 2), REEL_SHAPE(LONG, SHORT),
                                 REEL_SHAPE(SHORT, SHORT)};
    const double gain = 2;
    for (int i = 0; i < 3; i++) {
        const char name[] = {(char)('a' + i), 0};
        const int length = i < 2 ? LONG : SHORT;
        const int vector_stride = i == 0 ? length : 1, element_stride = i == 0 ? 1 : SHORT;
        double values[SHORT * LONG];
        reel_param(in->tape, name, REEL_F64, shapes[i], reel_init_orthogonal(gain));
        reel_read(in->ctx, name, values, sizeof(double) * SHORT * length);
        assert_ok(in->ctx);
        for (int a = 0; a < SHORT; a++)
            for (int b = 0; b < SHORT; b++) {
                double overlap = 0;
                for (int at = 0; at < length * element_stride; at += element_stride)
                    overlap += values[(a * vector_stride) + at] * values[(b * vector_stride) + at];
                assert_true(fabs(overlap - (a == b ? gain * gain : 0)) < 1e-12);
            }
    }
    assert_null(reel_param(in->tape, "v", REEL_F32, REEL_SHAPE(4), reel_init_orthogonal(1)));
    assert_fails_with(in->ctx, "two axes");
}

/* The trace of a uniformly drawn one is standard normal. Wrong signs would put it far below 0. */
static void an_orthogonal_start_favours_no_direction(void **state)
{
    scene *in = *state;
    enum { SIDE = 100 };
    static float values[SIDE][SIDE];
    reel_param(in->tape, "q", REEL_F32, REEL_SHAPE(SIDE, SIDE), reel_init_orthogonal(1));
    assert_int_equal(reel_read(in->ctx, "q", values, sizeof values), REEL_OK);
    double trace = 0;
    for (int i = 0; i < SIDE; i++)
        trace += values[i][i];
    assert_true(fabs(trace) < 3);
}

static void a_padding_row_starts_as_zeros(void **state)
{
    scene *in = *state;
    reel_embedding_options options = {
        .weight_init = reel_init_constant(1), .padding_index = -2, .has_padding_index = true};
    reel_nn_embedding(reel_arange(in->tape, 3), "words", 3, 2, &options);
    assert_variable(in, "words.weight", 1, 1, 0, 0, 1, 1);
    options.has_padding_index = false;
    assert_null(reel_nn_embedding(reel_arange(in->tape, 3), "words", 3, 2, &options));
    assert_fails_with(in->ctx, "needs has_padding_index");
}

/* PyTorch takes the fan-in from the weight's second axis, which here holds the outputs. */
static void a_transposed_convolution_starts_as_pytorchs_does(void **state)
{
    scene *in = *state;
    float weight[64 * 2 * 2];
    reel_nn_conv_transpose(reel_zeros(in->tape, REEL_F32, REEL_SHAPE(1, 64, 3)), "up", 2,
                           REEL_SHAPE(2), NULL);
    assert_int_equal(reel_read(in->ctx, "up.weight", weight, sizeof weight), REEL_OK);
    float largest = 0;
    for (size_t i = 0; i < sizeof weight / sizeof *weight; i++)
        largest = fmaxf(largest, fabsf(weight[i]));
    assert_true(largest > 0.45F && largest <= 0.5F);
}

static void every_layer_takes_a_dtype(void **state)
{
    scene *in = *state;
    const reel_norm_options norm = {.dtype = REEL_BF16};
    const reel_conv_options conv = {.dtype = REEL_BF16};
    reel_tensor *x = reel_randn(in->tape, REEL_BF16, REEL_SHAPE(2, 2, 3, 3));
    x = reel_nn_conv2d(x, "a", 2, 1, &(reel_conv2d_options){.dtype = REEL_BF16});
    x = reel_nn_conv(x, "b", 2, REEL_SHAPE(2, 2), &conv);
    x = reel_nn_conv_transpose(x, "c", 2, REEL_SHAPE(2, 2), &conv);
    x = reel_nn_group_norm(reel_nn_batch_norm(x, "d", &norm), "e", 2, &norm);
    x = reel_nn_rms_norm(reel_nn_layer_norm(x, "f", &norm), "g", &norm);
    x = reel_nn_linear(x, "h", 2, &(reel_linear_options){.dtype = REEL_BF16});
    assert_int_equal(reel_dtype_of(x), REEL_BF16);
    assert_int_equal(reel_param_count(in->tape), 15);
    for (int i = 0; i < reel_param_count(in->tape); i++)
        assert_int_equal(reel_dtype_of(reel_param_at(in->tape, i)), REEL_BF16);
    assert_int_equal(reel_dtype_of(reel_variable(in->tape, "d.running_var")), REEL_BF16);
    reel_minimize(reel_mean_all(x), reel_sgd(reel_scalar(in->tape, 0.1), NULL), NULL);
    reel_run(reel_compile(in->tape, &(reel_compile_options){.mode = REEL_EAGER}));
    assert_ok(in->ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(an_orthogonal_start_has_orthonormal_rows_or_columns),
        scene_test(an_orthogonal_start_favours_no_direction),
        scene_test(a_padding_row_starts_as_zeros),
        scene_test(a_transposed_convolution_starts_as_pytorchs_does),
        scene_test(every_layer_takes_a_dtype),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
