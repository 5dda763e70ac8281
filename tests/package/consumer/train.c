/* A user's program, valid as C11 and as C++: it learns y = 2 x + 1. */
#include <reel/reel.h>

/* reel has a function of this name inside, and the two must not meet. */
int size_add(int a, int b)
{
    return a + b;
}

int main(void)
{
    const float xs[] = {-1, 0, 1, 2};
    const float ys[] = {-1, 1, 3, 5};
    reel_context *ctx = reel_open(NULL);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(4, 1));
    reel_tensor *y = reel_input(tape, "y", REEL_F32, REEL_SHAPE(4, 1));
    reel_tensor *loss = reel_mse(
        reel_nn_linear(x, "line", 1, REEL_OPTIONS(reel_linear_options, .weight_name = "/slope")),
        y);
    reel_minimize(loss, reel_sgd(reel_scalar(tape, 0.1), NULL), NULL);

    reel_step *step = reel_compile(tape, NULL);
    reel_feed(step, "x", xs, sizeof xs);
    reel_feed(step, "y", ys, sizeof ys);
    for (int i = 0; i < 200; i = size_add(i, 1))
        reel_run(step);
    float slope = 0;
    if (reel_read(ctx, "slope", &slope, sizeof slope) != REEL_OK)
        fprintf(stderr, "%s\n", reel_error(ctx));
    reel_close(ctx);
    printf("reel %s learned the slope %.4f\n", reel_version(), slope);
    return slope > 1.999 && slope < 2.001 ? 0 : 1;
}
