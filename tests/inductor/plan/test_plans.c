/* What the code generator decides: launches and bytes, planned for a GPU that need not be there. */
#include "tests/support/support.h"

#include <stdio.h>
#include <string.h>

#define MIB ((size_t)1 << 20)

typedef struct {
    reel_context *ctx;
    reel_tape *tape;
} fixture;

static fixture start(void)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    return (fixture){ctx, reel_tape_new(ctx)};
}

static reel_step *plan(const fixture *on)
{
    reel_step *step = reel_compile(on->tape, &(reel_compile_options){.target = "sm_80"});
    assert_ok(on->ctx);
    return step;
}

static reel_step_info finish(const fixture *on)
{
    reel_step_info info;
    reel_describe_step(plan(on), &info);
    reel_close(on->ctx);
    return info;
}

static reel_tensor *weights(const fixture *on, const char *name, reel_dtype dtype, reel_shape shape)
{
    return reel_param(on->tape, name, dtype, shape, reel_init_constant(1));
}

static void test_views_and_pointwise_work_are_one_kernel(void **state)
{
    (void)state;
    fixture on = start();
    reel_tensor *x = reel_input(on.tape, "x", REEL_F32, REEL_SHAPE(64, 32, 16));
    reel_tensor *turned = reel_flatten(reel_transpose(reel_exp(x), 0, 2), 0, 1);
    reel_output(reel_gelu(reel_pad(reel_slice(turned, 0, 3, 99, 2), 1, 2, 2, 0)), "y");
    reel_step_info info = finish(&on);
    assert_int_equal(info.kernels, 1);
    assert_int_equal(info.temporary_bytes, 0);
}

static void test_dependent_reductions_share_a_kernel_along_either_axis(void **state)
{
    (void)state;
    for (int axis = 0; axis < 2; axis++) {
        fixture on = start();
        reel_tensor *x = reel_input(on.tape, "x", REEL_F32, REEL_SHAPE(1000, 512));
        reel_output(reel_softmax(reel_div(x, reel_std(x, axis, 1)), axis), "y");
        reel_step_info info = finish(&on);
        assert_int_equal(info.kernels, 1);
        assert_int_equal(info.temporary_bytes, 0);
    }
}

/* Forward, backward and the gain's partial sums in one kernel, and one more to add those up. */
static void test_column_sums_ride_along_with_the_rows(void **state)
{
    (void)state;
    fixture on = start();
    reel_shape shape = REEL_SHAPE(8192, 768);
    reel_tensor *x = reel_input(on.tape, "x", REEL_F32, shape);
    reel_tensor *upstream = reel_input(on.tape, "upstream", REEL_F32, shape);
    reel_tensor *gain = weights(&on, "gain", REEL_F32, REEL_SHAPE(768));
    reel_tensor *y = reel_mul(reel_layer_norm(x, 1e-5), gain);
    reel_output(reel_grad_with(y, upstream, x), "dx");
    reel_output(reel_grad_with(y, upstream, gain), "dgain");
    reel_step_info info = finish(&on);
    assert_int_equal(info.kernels, 2);
    assert_true(info.temporary_bytes < 1 * MIB);
}

static void test_an_outer_product_is_fused_with_its_reader(void **state)
{
    (void)state;
    fixture on = start();
    reel_tensor *column = reel_input(on.tape, "column", REEL_BF16, REEL_SHAPE(1000, 1));
    reel_tensor *row = reel_input(on.tape, "row", REEL_BF16, REEL_SHAPE(1, 512));
    reel_output(reel_softmax(reel_matmul(column, row), 1), "y");
    reel_step_info info = finish(&on);
    assert_int_equal(info.kernels, 1);
    assert_int_equal(info.temporary_bytes, 0);
}

/* Fused into the last sum, each product would keep its layer's whole result alive. */
static void test_outer_products_do_not_raise_the_peak(void **state)
{
    (void)state;
    fixture on = start();
    reel_tensor *w = reel_input(on.tape, "w", REEL_F32, REEL_SHAPE(512, 512));
    reel_tensor *row = reel_input(on.tape, "row", REEL_F32, REEL_SHAPE(1, 16));
    reel_tensor *x = reel_input(on.tape, "x", REEL_F32, REEL_SHAPE(8192, 512));
    reel_tensor *total = reel_scalar(on.tape, 0);
    for (int layer = 0; layer < 8; layer++) {
        x = reel_tanh(reel_matmul(x, w));
        total = reel_add(total, reel_matmul(reel_slice(x, 1, 0, 1, 1), row));
    }
    reel_output(total, "total");
    assert_in_range(finish(&on).temporary_bytes, 0, 4 * 16 * MIB);
}

static void record_wide_loss(const fixture *on, int64_t rows, int64_t classes)
{
    reel_tensor *hidden = reel_input(on->tape, "hidden", REEL_BF16, REEL_SHAPE(rows, 64));
    reel_tensor *head = weights(on, "head", REEL_BF16, REEL_SHAPE(classes, 64));
    reel_tensor *targets = reel_input(on->tape, "targets", REEL_I64, REEL_SHAPE(rows));
    reel_tensor *loss = reel_cross_entropy(reel_linear(hidden, head), targets, -1);
    reel_output(loss, "loss");
    reel_output(reel_grad(loss, head), "gradient");
}

static void test_the_loss_leaves_its_gradient_where_the_logits_were(void **state)
{
    (void)state;
    const int64_t rows = 4096, classes = 50257;
    fixture on = start();
    record_wide_loss(&on, rows, classes);
    size_t logits = (size_t)(rows * classes) * 2;
    assert_in_range(finish(&on).temporary_bytes, logits, logits + logits / 8);
}

static void test_indices_are_wide_only_where_they_must_be(void **state)
{
    (void)state;
    for (int64_t batch = 12; batch <= 48; batch *= 4) {
        fixture on = start();
        record_wide_loss(&on, batch * 1024, 50304);
        bool wide = strstr(reel_explain(plan(&on), REEL_AS_TEXT), "typedef i64 ix;") != NULL;
        assert_int_equal(wide, batch * 1024 * 50304 > INT32_MAX);
        reel_close(on.ctx);
    }
}

static reel_step_info plan_update(int tensors)
{
    fixture on = start();
    reel_tensor *loss = reel_scalar(on.tape, 0);
    for (int i = 0; i < tensors; i++) {
        char name[16];
        snprintf(name, sizeof name, "w%d", i);
        reel_tensor *w = weights(&on, name, REEL_F32, REEL_SHAPE(256, i % 2 ? 256 : 512));
        loss = reel_add(loss, reel_sum_all(reel_sin(w)));
    }
    reel_minimize(loss, reel_adamw(reel_scalar(on.tape, 1e-3), NULL),
                  &(reel_minimize_options){.clip_norm = 1});
    return finish(&on);
}

static void test_more_tensors_need_no_more_launches(void **state)
{
    (void)state;
    assert_int_equal(plan_update(40).kernels, plan_update(10).kernels);
}

static void test_parts_are_written_straight_into_a_cat(void **state)
{
    (void)state;
    fixture on = start();
    reel_tensor *x = reel_input(on.tape, "x", REEL_F32, REEL_SHAPE(256, 256));
    reel_tensor *parts[] = {reel_matmul(x, x), reel_matmul(x, reel_transpose(x, 0, 1))};
    reel_output(reel_cat(parts, 2, 1), "y");
    reel_step_info info = finish(&on);
    assert_int_equal(info.kernels, 2);
    assert_int_equal(info.temporary_bytes, 0);
}

static void test_a_write_to_a_cache_touches_only_its_slice(void **state)
{
    (void)state;
    fixture on = start();
    reel_tensor *cache =
        reel_state(on.tape, "cache", REEL_F32, REEL_SHAPE(4096, 1024), reel_init_constant(0));
    reel_tensor *at = reel_input(on.tape, "at", REEL_I64, REEL_SCALAR);
    reel_copy_(reel_narrow(cache, 0, at, 1),
               reel_input(on.tape, "row", REEL_F32, REEL_SHAPE(1, 1024)));
    assert_true(finish(&on).temporary_bytes < 1 * MIB);
}

static void test_a_long_chain_reuses_its_storage(void **state)
{
    (void)state;
    fixture on = start();
    reel_tensor *w = reel_input(on.tape, "w", REEL_F32, REEL_SHAPE(1024, 1024)),
                *x = reel_input(on.tape, "x", REEL_F32, REEL_SHAPE(4096, 1024));
    for (int layer = 0; layer < 30; layer++)
        x = reel_tanh(reel_matmul(x, w));
    reel_output(x, "y");
    reel_step_info info = finish(&on);
    assert_true(info.temporary_bytes <= 2 * 16 * MIB);
    assert_true(info.distinct_kernels <= 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_views_and_pointwise_work_are_one_kernel),
        cmocka_unit_test(test_dependent_reductions_share_a_kernel_along_either_axis),
        cmocka_unit_test(test_column_sums_ride_along_with_the_rows),
        cmocka_unit_test(test_an_outer_product_is_fused_with_its_reader),
        cmocka_unit_test(test_outer_products_do_not_raise_the_peak),
        cmocka_unit_test(test_the_loss_leaves_its_gradient_where_the_logits_were),
        cmocka_unit_test(test_indices_are_wide_only_where_they_must_be),
        cmocka_unit_test(test_more_tensors_need_no_more_launches),
        cmocka_unit_test(test_parts_are_written_straight_into_a_cat),
        cmocka_unit_test(test_a_write_to_a_cache_touches_only_its_slice),
        cmocka_unit_test(test_a_long_chain_reuses_its_storage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
