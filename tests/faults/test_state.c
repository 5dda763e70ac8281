/* Faults that show only over several runs: variables written in place, random draws under
 * recomputation and replay, and values that a captured graph could freeze. */
#include "tests/faults/sheet.h"

#include <string.h>

enum { SIDE = 1024, MILLION = SIDE * SIDE };

static void shift_and_transpose_variables(reel_context *ctx, reel_tape *tape,
                                          const reel_compile_options *how)
{
    static const char *const names[] = {"line", "square"};
    reel_tensor *line =
        reel_state(tape, "line", REEL_F32, REEL_SHAPE(MILLION), reel_init_constant(0));
    reel_tensor *square =
        reel_state(tape, "square", REEL_F32, REEL_SHAPE(SIDE, SIDE), reel_init_constant(0));
    reel_copy_(reel_slice(line, 0, 1, REEL_END, 1), reel_slice(line, 0, 0, -1, 1));
    reel_mul_(square, reel_int(tape, 2));
    reel_add_(square, reel_transpose(square, 0, 1));
    reel_step *step = reel_compile(tape, how);

    float *values = test_malloc(MILLION * sizeof(float));
    for (int i = 0; i < MILLION; i++)
        values[i] = (float)i;
    for (int i = 0; i < COUNT_OF(names); i++)
        reel_write(ctx, names[i], values, MILLION * sizeof(float));
    reel_run(step);
    reel_read(ctx, "line", values, MILLION * sizeof(float));
    for (int i = 0; i < MILLION; i++)
        assert_true(values[i] == (float)(i ? i - 1 : 0));
    reel_read(ctx, "square", values, MILLION * sizeof(float));
    for (int i = 0; i < MILLION; i++)
        assert_int_equal(values[i], 2 * (i + (i % SIDE * SIDE) + (i / SIDE)));
    test_free(values);
}

static void variables_are_read_before_they_are_written(void **state)
{
    (void)state;
    in_every_mode(shift_and_transpose_variables);
}

static void reused_storage_changes_no_gradient(void **state)
{
    enum { LAYERS = 30, WIDTH = 24 };
    (void)state;
    reel_context *ctx = test_open(0);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_param(tape, "x", REEL_F32, REEL_SHAPE(9, WIDTH), reel_init_normal(0, 1));
    for (int layer = 0; layer < LAYERS; layer++) {
        reel_scope_begin(tape, "%d", layer);
        x = reel_add(x, reel_softmax(reel_nn_linear(reel_tanh(x), "fc", WIDTH, NULL), -1));
        reel_scope_end(tape);
    }
    reel_tensor *loss = reel_sum_all(reel_sin(x));
    reel_tensor *parts[1 + (2 * LAYERS)];
    for (int i = 0; i < COUNT_OF(parts); i++)
        parts[i] = reel_flatten(reel_grad(loss, reel_param_at(tape, i)), 0, -1);
    reel_output(reel_cat(parts, COUNT_OF(parts), 0), "gradients");
    static float gradients[2][(9 + (LAYERS * (WIDTH + 1))) * WIDTH];
    for (int eager = 0; eager < 2; eager++) {
        reel_step *step =
            reel_compile(tape, &(reel_compile_options){.mode = eager ? REEL_EAGER : REEL_DEFAULT});
        reel_run(step);
        reel_fetch(step, "gradients", gradients[eager], sizeof *gradients);
    }
    assert_ok(ctx);
    assert_floats_close(gradients[0], gradients[1], COUNT_OF(*gradients), 1e-4);
    reel_close(ctx);
}

static double agreement(const float *a, const float *b, int count)
{
    int equal = 0;
    for (int i = 0; i < count; i++)
        equal += a[i] == b[i];
    return (double)equal / count;
}

static void draw_masks(reel_context *ctx, reel_tape *tape, const reel_compile_options *how)
{
    enum { Y, DX, TRANSPOSED, OTHER, REPLAYED, MASKS };
    static const char *const names[] = {"y", "dx", "transposed", "other", "y"};
    static float first_seen[16];
    int side = how->mode == REEL_EAGER ? 256 : SIDE;
    int count = side * side;
    reel_tensor *x = reel_param(tape, "x", REEL_F32, REEL_SHAPE(side, side), reel_init_constant(1));
    reel_tensor *y = reel_dropout(x, 0.5);
    reel_output(y, "y");
    reel_output(reel_grad(reel_sum_all(y), x), "dx");
    reel_output(reel_grad(reel_sum_all(reel_mul(reel_transpose(y, 0, 1), reel_detach(x))), x),
                "transposed");
    reel_output(reel_dropout(x, 0.5), "other");
    reel_step *step = reel_compile(tape, how);
    float *masks[MASKS];
    for (int i = 0; i < MASKS; i++) {
        if (i == Y || i == REPLAYED)
            reel_run(step);
        masks[i] = test_malloc((size_t)count * sizeof(float));
        reel_fetch(step, names[i], masks[i], (size_t)count * sizeof(float));
    }
    assert_ok(ctx);
    for (int i = 0; i < count; i++)
        assert_true(masks[Y][i] == 0 || masks[Y][i] == 2);
    assert_close(agreement(masks[Y], masks[DX], count), 1, 0);
    assert_close(agreement(masks[Y], masks[TRANSPOSED], count), 1, 0);
    /* Five standard deviations. */
    const float *independent[] = {masks[OTHER], masks[REPLAYED], masks[Y] + 1, masks[Y] + side};
    for (int i = 0; i < COUNT_OF(independent); i++)
        assert_close(agreement(masks[Y], independent[i], count - side) - 0.5, 0, 2.5 / side);
    /* One seed gives one sequence, in every mode. */
    if (how->mode == REEL_EAGER)
        memcpy(first_seen, masks[Y], sizeof first_seen);
    assert_floats_close(masks[Y], first_seen, COUNT_OF(first_seen), 0);
    for (int i = 0; i < MASKS; i++)
        test_free(masks[i]);
}

static void a_mask_is_the_same_wherever_it_is_drawn(void **state)
{
    (void)state;
    in_every_mode(draw_masks);
}

static void assert_all(reel_context *ctx, const char *name, double expected)
{
    float *values = test_malloc(MILLION / 16 * sizeof(float));
    reel_read(ctx, name, values, MILLION / 16 * sizeof(float));
    assert_ok(ctx);
    for (int i = 0; i < MILLION / 16; i++)
        assert_close(values[i], expected, 1e-6);
    test_free(values);
}

static reel_tensor *sum_of_weight(reel_tape *tape, const char *name)
{
    return reel_sum_all(
        reel_param(tape, name, REEL_F32, REEL_SHAPE(MILLION / 16), reel_init_constant(1)));
}

static void change_between_runs(reel_context *ctx, reel_tape *tape, const reel_compile_options *how)
{
    const float rates[] = {0.5F, 0.25F, 0, 0};
    const double after_sgd[] = {0.5, 0.25, 0.25, 0.25};
    reel_tensor *rate = reel_input(tape, "rate", REEL_F32, REEL_SCALAR);
    reel_tensor *c = reel_input(tape, "c", REEL_F32, REEL_SCALAR);
    reel_minimize(sum_of_weight(tape, "sgd"), reel_sgd(rate, NULL),
                  &(reel_minimize_options){.name = "a"});
    reel_minimize(sum_of_weight(tape, "adamw"), reel_adamw(reel_scalar(tape, 0.1), NULL),
                  &(reel_minimize_options){.name = "b"});
    reel_minimize(reel_mul(c, sum_of_weight(tape, "accumulated")),
                  reel_sgd(reel_scalar(tape, 1), NULL),
                  &(reel_minimize_options){.name = "c", .accumulate = 4});
    reel_step *step = reel_compile(tape, how);
    for (int run = 0; run < COUNT_OF(rates); run++) {
        reel_feed(step, "rate", &rates[run], sizeof(float));
        reel_feed(step, "c", &(float){(float)run + 1}, sizeof(float));
        reel_run(step);
        assert_all(ctx, "sgd", after_sgd[run]);
        assert_all(ctx, "adamw", 0.9 - (0.1 * run));
        assert_all(ctx, "accumulated", run < 3 ? 1 : 1 - 2.5);
    }
}

static void feed_back_an_output(reel_context *ctx, reel_tape *tape, const reel_compile_options *how)
{
    float a = 0;
    reel_output(reel_add_scalar(reel_input(tape, "x", REEL_F32, REEL_SCALAR), 1), "y");
    reel_step *step = reel_compile(tape, how);
    reel_feed(step, "x", &(float){1}, sizeof(float));
    reel_run(step);
    reel_fetch_start(step, "y");
    reel_feed(step, "x", reel_output_pointer(step, "y"), sizeof(float));
    reel_run(step);
    assert_ok(ctx);
    assert_close(fetch_float(step, "y"), 3, 0);
    reel_fetch_finish(step, "y", &a, sizeof a);
    assert_close(a, 2, 0);
}

static void replay_freezes_nothing(void **state)
{
    (void)state;
    in_every_mode(change_between_runs);
    in_every_mode(feed_back_an_output);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(variables_are_read_before_they_are_written),
        cmocka_unit_test(reused_storage_changes_no_gradient),
        cmocka_unit_test(a_mask_is_the_same_wherever_it_is_drawn),
        cmocka_unit_test(replay_freezes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
