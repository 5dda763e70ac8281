/* Small models that the runtime's tests share. */
#include "tests/runtime/models.h"

reel_tape *record_perceptron(reel_context *ctx, int accumulate)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tape_set_training(tape, accumulate > 0);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(ROWS, FEATURES));
    reel_tensor *y = reel_input(tape, "y", REEL_F32, REEL_SHAPE(ROWS, 1));
    reel_tensor *hidden = reel_dropout(reel_tanh(reel_nn_linear(x, "fc1", FEATURES, NULL)), 0.1);
    reel_tensor *loss = reel_mse(reel_nn_linear(hidden, "fc2", 1, NULL), y);
    reel_output(loss, "loss");
    if (accumulate > 0)
        reel_minimize(loss, reel_adamw(reel_scalar(tape, 0.02), NULL),
                      &(reel_minimize_options){.accumulate = accumulate});
    return tape;
}

void run_batch(reel_step *step, uint64_t batch)
{
    float x[ROWS][FEATURES];
    float y[ROWS];
    fill_random(&x[0][0], sizeof x / sizeof(float), batch);
    for (int row = 0; row < ROWS; row++)
        y[row] = x[row][0] - x[row][1];
    reel_feed(step, "x", x, sizeof x);
    reel_feed(step, "y", y, sizeof y);
    reel_run(step);
}

reel_tape *record_line(reel_context *ctx, int accumulate)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *w = reel_param(tape, "w", REEL_F32, REEL_SCALAR, reel_init_constant(0));
    reel_tensor *loss = reel_mul(reel_input(tape, "c", REEL_F32, REEL_SCALAR), w);
    reel_output(loss, "loss");
    reel_output(reel_minimize(loss, reel_sgd(reel_scalar(tape, 1), NULL),
                              &(reel_minimize_options){.accumulate = accumulate}),
                "updated");
    return tape;
}

void feed_c(reel_step *step, float c)
{
    assert_int_equal(reel_feed(step, "c", &c, sizeof c), REEL_OK);
}

float read_float(reel_context *ctx, const char *name)
{
    float value = 0;
    reel_read(ctx, name, &value, sizeof value);
    assert_ok(ctx);
    return value;
}
