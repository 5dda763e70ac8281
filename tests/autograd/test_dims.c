/* Sizes that are set at run time, and the tokens that stand for them. */
#include "tests/autograd/scene.h"

static void run_with_length(reel_step *step, int64_t length)
{
    static const float squares[] = {1, 4, 9, 16, 25, 36};
    reel_resize(step, "length", length);
    reel_feed(step, "x", squares, (size_t)length * sizeof(float));
    reel_run(step);
}

static reel_tensor *vector(scene *in)
{
    return reel_input(in->tape, "x", REEL_F32, REEL_SHAPE(reel_dim(in->tape, "length", 6)));
}

static void shifted_slices_have_one_size(void **state)
{
    scene *in = *state;
    reel_tensor *x = vector(in);
    int64_t shorter = reel_size_sub(in->tape, reel_size(x, 0), 1);
    reel_tensor *steps = reel_sub(reel_slice(x, 0, 1, REEL_END, 1), reel_slice(x, 0, 0, -1, 1));
    steps = reel_add(steps, reel_mul(reel_slice(x, 0, 0, shorter, 1),
                                     reel_zeros(in->tape, REEL_F32, REEL_SHAPE(shorter))));
    reel_tensor *total = reel_sum_all(steps);
    reel_output(total, "total");
    reel_output(reel_grad(total, x), "gradient");
    reel_step *step = scene_compile(in, NULL);
    for (int length = 0; length <= 6; length++) {
        run_with_length(step, length);
        assert_output(in, step, "total", length ? (float)(length * length - 1) : 0);
    }
    run_with_length(step, 3);
    assert_output(in, step, "gradient", -1, 0, 1);
}

static void composites_follow_the_length(void **state)
{
    scene *in = *state;
    reel_tensor *x = vector(in);
    reel_output(reel_var(x, 0, 1), "variance");
    reel_output(reel_roll(x, 0, 1), "rolled");
    reel_output(reel_sort(x, 0, true).values, "sorted");
    reel_output(reel_pad(x, 0, -1, 2, 7), "padded");
    reel_output(reel_slice(x, 0, -2, REEL_END, 1), "tail");
    reel_tensor *pairs = reel_reshape(reel_cat((reel_tensor *[]){x, x}, 2, 0), REEL_SHAPE(-1, 2));
    assert_int_equal(reel_size(pairs, 0), reel_size(x, 0));
    reel_output(reel_sum(pairs, 1), "pairs");
    reel_step *step = scene_compile(in, NULL);
    run_with_length(step, 0);
    assert_output(in, step, "padded", 7, 7);
    run_with_length(step, 1);
    assert_output(in, step, "tail", 1);
    run_with_length(step, 3);
    assert_output(in, step, "variance", 49.0F / 3);
    assert_output(in, step, "rolled", 9, 1, 4);
    assert_output(in, step, "sorted", 9, 4, 1);
    assert_output(in, step, "padded", 4, 9, 7, 7);
    assert_output(in, step, "tail", 4, 9);
    assert_output(in, step, "pairs", 5, 10, 13);
}

static void a_select_beyond_the_length_is_an_error_when_it_runs(void **state)
{
    scene *in = *state;
    reel_tensor *x = vector(in);
    reel_output(reel_add(reel_select(x, 0, 2), reel_select(x, 0, -1)), "sum");
    reel_step *step = scene_compile(in, NULL);
    run_with_length(step, 4);
    assert_output(in, step, "sum", 25);
    run_with_length(step, 2);
    reel_wait(in->ctx);
    assert_fails_with(in->ctx, "select");
}

static void a_batch_too_small_for_a_variance_spares_the_running_statistics(void **state)
{
    scene *in = *state;
    reel_nn_batch_norm(reel_unsqueeze(vector(in), 1), "norm",
                       &(reel_norm_options){.momentum = 0.5});
    reel_step *step = scene_compile(in, NULL);
    for (int length = 0; length <= 2; length++)
        run_with_length(step, length);
    assert_variable(in, "norm.running_mean", 1.25F);
    assert_variable(in, "norm.running_var", 2.75F);
}

static void what_c_makes_of_a_token_is_refused(void **state)
{
    scene *in = *state;
    reel_tensor *x = vector(in);
    int64_t n = reel_size(x, 0);
    const int64_t misuses[] = {n + 1, n - 1, 2 * n, n / 2, n / 12, n / 768, -n, (int)n, (int)n + 1};
    for (size_t i = 0; i < sizeof misuses / sizeof *misuses; i++) {
        assert_null(reel_zeros(in->tape, REEL_F32, REEL_SHAPE(misuses[i])));
        assert_fails_with(in->ctx, "size token");
        assert_null(reel_slice(x, 0, 0, misuses[i], 1));
        assert_fails_with(in->ctx, "size token");
        assert_null(reel_int(in->tape, misuses[i]));
        assert_fails_with(in->ctx, "size token");
    }
    assert_null(reel_div_scalar(x, (double)n));
    assert_fails_with(in->ctx, "size token");
    assert_null(reel_param(in->tape, "w", REEL_F32, REEL_SHAPE(n), reel_init_constant(0)));
    assert_fails_with(in->ctx, "depends on a dim");

    int64_t rows = 0;
    while (rows < n && reel_select(x, 0, rows))
        rows++;
    assert_int_equal(rows, 6);
    assert_fails_with(in->ctx, "index 6 is out of range");

    assert_non_null(reel_mul(reel_int(in->tape, 1000000000), reel_scalar(in->tape, -1e9)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(shifted_slices_have_one_size),
        scene_test(composites_follow_the_length),
        scene_test(a_select_beyond_the_length_is_an_error_when_it_runs),
        scene_test(a_batch_too_small_for_a_variance_spares_the_running_statistics),
        scene_test(what_c_makes_of_a_token_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
