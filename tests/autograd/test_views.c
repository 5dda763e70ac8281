/* Views, writes through them, and the gradients of both. */
#include "tests/autograd/scene.h"

static reel_tensor *part(reel_tensor *x, int64_t start, int64_t stop)
{
    return reel_slice(x, 0, start, stop, 1);
}

static void a_write_reads_before_it_writes(void **state)
{
    scene *in = *state;
    reel_tensor *x = GIVEN(in, 1, 2, 3, 4);
    reel_copy_(part(x, 1, 4), part(x, 0, 3));
    EXPECT(in, x, 1, 1, 2, 3);

    reel_tensor *square = reel_reshape(GIVEN(in, 1, 2, 3, 4), REEL_SHAPE(2, 2));
    reel_mul_(square, reel_int(in->tape, 2));
    reel_add_(square, reel_transpose(square, 0, 1));
    EXPECT(in, square, 4, 10, 10, 16);
    scene_check(in);
}

static void views_see_later_writes_and_results_do_not(void **state)
{
    scene *in = *state;
    reel_tensor *x = GIVEN(in, 1, 2, 3, 4);
    reel_tensor *tail = part(x, -2, REEL_END);
    reel_tensor *product = reel_mul_scalar(x, 1);
    reel_tensor *cast = reel_cast(x, REEL_F32);
    reel_tensor *copied =
        reel_reshape(reel_transpose(reel_reshape(x, REEL_SHAPE(2, 2)), 0, 1), REEL_SHAPE(4));
    EXPECT(in, tail, 3, 4);
    reel_add_(product, reel_scalar(in->tape, 5));
    reel_fill_(reel_slice(x, 0, 0, REEL_END, 3), 9);
    EXPECT(in, tail, 3, 9);
    EXPECT(in, product, 6, 7, 8, 9);
    EXPECT(in, cast, 1, 2, 3, 4);
    EXPECT(in, copied, 1, 3, 2, 4);
    scene_check(in);
}

static void layout_never_changes_a_value(void **state)
{
    scene *in = *state;
    reel_tensor *grid =
        reel_reshape(GIVEN(in, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11), REEL_SHAPE(3, 4));
    reel_tensor *rows = reel_reshape(reel_slice(grid, 0, 0, REEL_END, 2), REEL_SHAPE(4, 2));
    EXPECT(in, reel_add_scalar(rows, 1), 1, 2, 3, 4, 9, 10, 11, 12);
    reel_tensor *x = GIVEN(in, 0, 1, 2, 3, 4);
    EXPECT(in, reel_cat((reel_tensor *[]){part(x, 2, 4), part(x, 0, 2), part(x, 4, 5)}, 3, 0), 2, 3,
           0, 1, 4);
    scene_check(in);
}

static void gradients_pass_through_writes(void **state)
{
    scene *in = *state;
    reel_tensor *x = GIVEN(in, 1, 2, 3, 4);
    reel_tensor *source = GIVEN(in, 7, 8);
    reel_tensor *y = reel_clone(x);
    reel_copy_(part(y, 1, 3), source);
    reel_tensor *loss = reel_sum_all(y);
    EXPECT(in, loss, 20);
    EXPECT(in, reel_grad(loss, x), 1, 0, 0, 1);
    EXPECT(in, reel_grad(loss, source), 1, 1);
    scene_check(in);
}

static void a_gradient_uses_what_each_op_read(void **state)
{
    scene *in = *state;
    reel_tensor *x = GIVEN(in, 1, 2);
    reel_mul_(x, reel_scalar(in->tape, 3));
    reel_tensor *copy = reel_clone(x);
    reel_tensor *loss = reel_sum_all(reel_add(reel_square(copy), x));
    reel_fill_(copy, 0);
    reel_fill_(x, 0);
    EXPECT(in, reel_grad(loss, copy), 6, 12);
    EXPECT(in, reel_grad(loss, x), 21, 39);
    EXPECT(in, reel_grad(loss, GIVEN(in, 5)), 0);
    scene_check(in);
}

static void a_window_reads_zeros_and_ignores_writes_outside(void **state)
{
    scene *in = *state;
    reel_tensor *x = GIVEN(in, 1, 2, 3, 4);
    reel_tensor *y = reel_clone(x);
    reel_tensor *inside =
        reel_window(y, 0, reel_cast(GIVEN(in, -3), REEL_I32), reel_int(in->tape, 3));
    reel_add_(inside, reel_square(x));
    EXPECT(in, inside, 0, 6, 12, 0);
    EXPECT(in, y, 1, 6, 12, 4);
    EXPECT(in, reel_grad(reel_sum_all(y), x), 1, 5, 7, 1);
    scene_check(in);
}

static void the_span_mask_works_row_by_row(void **state)
{
    scene *in = *state;
    reel_tensor *spans = reel_input(in->tape, "spans", REEL_I64, REEL_SHAPE(5, 1));
    reel_tensor *mask = reel_zeros(in->tape, REEL_F32, REEL_SHAPE(5, 100, 100));
    reel_tensor *start = reel_int(in->tape, 0);
    for (int i = 0; i < 5; i++) {
        reel_tensor *span = reel_select(reel_select(spans, 0, i), 0, 0);
        reel_fill_(
            reel_window(reel_window(reel_select(mask, 0, i), 0, start, span), 1, start, span), 1);
    }
    reel_output(reel_sum_over(mask, REEL_AXES(1, 2)), "sums");
    reel_step *step = scene_compile(in, NULL);
    reel_feed(step, "spans", (int64_t[]){8, 0, 100, 150, -3}, 5 * sizeof(int64_t));
    reel_run(step);
    assert_output(in, step, "sums", 64, 0, 10000, 10000, 9409);
    reel_feed(step, "spans", (int64_t[]){-200, 1, 2, 3, INT64_MIN}, 5 * sizeof(int64_t));
    reel_run(step);
    assert_output(in, step, "sums", 0, 1, 4, 9, 0);
}

static void a_cache_fills_at_an_offset_and_refuses_to_overflow(void **state)
{
    scene *in = *state;
    reel_tensor *cache =
        reel_transient(in->tape, "cache", REEL_F32, REEL_SHAPE(5), reel_init_constant(-1));
    reel_tensor *used = reel_state(in->tape, "used", REEL_I64, REEL_SCALAR, reel_init_constant(0));
    reel_copy_(reel_narrow(cache, 0, used, 2), reel_add(GIVEN(in, 10, 20), used));
    reel_add_(used, reel_int(in->tape, 2));
    reel_step *step = scene_compile(in, NULL);
    reel_run(step);
    reel_run(step);
    assert_variable(in, "cache", 10, 20, 12, 22, -1);
    reel_run(step);
    reel_wait(in->ctx);
    assert_fails_with(in->ctx, "narrow");
}

static void a_long_chain_of_views_needs_no_deep_stack(void **state)
{
    scene *in = *state;
    reel_tensor *x = GIVEN(in, 1, 2);
    reel_tensor *view = x;
    for (int i = 0; i < 20000; i++)
        view = reel_reshape(view, i % 2 ? REEL_SHAPE(2) : REEL_SHAPE(2, 1));
    reel_add_(view, view);
    EXPECT(in, reel_add(view, x), 4, 8);
    scene_check(in);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(a_write_reads_before_it_writes),
        scene_test(views_see_later_writes_and_results_do_not),
        scene_test(layout_never_changes_a_value),
        scene_test(gradients_pass_through_writes),
        scene_test(a_gradient_uses_what_each_op_read),
        scene_test(a_window_reads_zeros_and_ignores_writes_outside),
        scene_test(the_span_mask_works_row_by_row),
        scene_test(a_cache_fills_at_an_offset_and_refuses_to_overflow),
        scene_test(a_long_chain_of_views_needs_no_deep_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
