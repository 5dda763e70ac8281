/* What is alive at the peak of a plan for sm_90. */
#include "tests/support/support.h"

#include <stdio.h>

#define MIB ((size_t)1 << 20)

typedef struct {
    reel_context *ctx;
    reel_tape *tape;
    reel_tensor *weights[32];
    int count;
} model;

static model start(void)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    return (model){.ctx = ctx, .tape = reel_tape_new(ctx)};
}

static reel_tensor *weight(model *on, reel_shape shape)
{
    char name[16];
    snprintf(name, sizeof name, "w%d", on->count);
    return on->weights[on->count++] = reel_input(on->tape, name, REEL_BF16, shape);
}

static size_t temporaries(const model *on)
{
    reel_step_info info;
    reel_describe_step(reel_compile(on->tape, &(reel_compile_options){.target = "sm_90"}), &info);
    assert_ok(on->ctx);
    reel_close(on->ctx);
    return info.temporary_bytes;
}

static size_t temporaries_with_gradients(const model *on, reel_tensor *y)
{
    reel_tensor *loss = reel_sum_all(reel_square(y));
    for (int i = 0; i < on->count; i++) {
        char name[16];
        snprintf(name, sizeof name, "d%d", i);
        reel_output(reel_grad(loss, on->weights[i]), name);
    }
    return temporaries(on);
}

static reel_tensor *convolve(model *on, reel_tensor *x, int64_t filters)
{
    return reel_conv2d(x, weight(on, REEL_SHAPE(filters, reel_size(x, 1), 3, 3)),
                       &(reel_conv2d_options){.padding = {1, 1}});
}

/* With 64 channels they take 64 MiB. */
static reel_tensor *images(const model *on, int64_t channels)
{
    reel_tensor *x = reel_input(on->tape, "x", REEL_BF16, REEL_SHAPE(32, 128, 128, channels));
    return reel_permute(x, REEL_AXES(0, 3, 1, 2));
}

/* Each convolution's result takes 64 MiB, and only one of them is alive at a time. */
static void test_a_pool_after_a_relu_saves_only_its_results(void **state)
{
    (void)state;
    model on = start();
    reel_tensor *y = images(&on, 64);
    for (int64_t filters = 64; filters <= 1024; filters *= 4)
        y = reel_max_pool2d(reel_relu(convolve(&on, y, filters)), 2, NULL);
    assert_in_range(temporaries_with_gradients(&on, y), 64 * MIB, 3 * 64 * MIB);
}

/* The shared input takes 256 MiB, as does each term of its gradient. */
static void test_a_sum_of_convolutions_holds_two_terms(void **state)
{
    (void)state;
    model on = start();
    reel_tensor *x = convolve(&on, images(&on, 64), 256), *y = convolve(&on, x, 64);
    for (int branch = 1; branch < 5; branch++)
        y = reel_mul(y, convolve(&on, x, 64));
    assert_in_range(temporaries_with_gradients(&on, y), 768 * MIB, 5 * 256 * MIB);
}

/* A layer saves two tensors of 32 MiB, and every second one its stream of 64 MiB. */
static void test_gates_for_each_sample_leave_half_of_a_stream_unsaved(void **state)
{
    (void)state;
    enum { LAYERS = 12 };
    model on = start();
    reel_tensor *x = reel_input(on.tape, "x", REEL_F32, REEL_SHAPE(64, 1024, 256));
    reel_tensor *condition = reel_input(on.tape, "condition", REEL_BF16, REEL_SHAPE(64, 1, 256));
    for (int layer = 0; layer < LAYERS; layer++) {
        reel_tensor *gate = reel_linear(condition, weight(&on, REEL_SHAPE(256, 256)));
        reel_tensor *branch = reel_linear(reel_cast(reel_layer_norm(x, 1e-5), REEL_BF16),
                                          weight(&on, REEL_SHAPE(256, 256)));
        x = reel_add(x, reel_mul(gate, branch));
    }
    assert_in_range(temporaries_with_gradients(&on, x), 64 * MIB * LAYERS, 112 * MIB * LAYERS);
}

/* Taken as they come, the third result would not fit where the first was. */
static void test_growing_temporaries_leave_no_holes(void **state)
{
    (void)state;
    model on = start();
    reel_tensor *x = reel_input(on.tape, "x", REEL_BF16, REEL_SHAPE(1 << 16, 64));
    const int64_t widths[] = {256, 128, 384, 64};
    for (int i = 0; i < 4; i++)
        x = reel_linear(x, weight(&on, REEL_SHAPE(widths[i], reel_size(x, 1))));
    reel_output(x, "y");
    assert_int_equal(temporaries(&on), 64 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_pool_after_a_relu_saves_only_its_results),
        cmocka_unit_test(test_a_sum_of_convolutions_holds_two_terms),
        cmocka_unit_test(test_gates_for_each_sample_leave_half_of_a_stream_unsaved),
        cmocka_unit_test(test_growing_temporaries_leave_no_holes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
