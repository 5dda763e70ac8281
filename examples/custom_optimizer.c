/* Lion, an optimizer that reel does not have, written from state and in-place ops. It is fused,
 * accumulated, clipped and averaged over ranks like the built-in ones. */
#include "example.h"

static void lion(const reel_update *update, void *learning_rate)
{
    reel_tape *tape = reel_tape_of(update->param);
    reel_tensor *momentum =
        reel_state(tape, "momentum", REEL_F32, reel_shape_of(update->param), reel_init_constant(0));
    reel_tensor *direction = reel_sign(reel_lerp(momentum, update->grad, reel_scalar(tape, 0.1)));
    reel_sub_(update->param, reel_mul(direction, learning_rate));
    reel_lerp_(momentum, update->grad, reel_scalar(tape, 0.01));
}

int main(void)
{
    enum { UPDATES = 300 };
    reel_context *ctx = reel_open(NULL);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_randn(tape, REEL_F32, REEL_SHAPE(64, 8));
    reel_tensor *loss = reel_mse(reel_nn_linear(x, "fit", 1, NULL), reel_mean(x, -1));
    reel_output(loss, "loss");
    reel_tensor *rate = reel_schedule_linear(reel_update_count(tape, NULL), 0.01, UPDATES, NULL);
    reel_custom_optimizer_options options = {.user = rate};
    reel_minimize(loss, reel_custom_optimizer(tape, lion, &options), NULL);
    return finish(ctx, train(reel_compile(tape, NULL), UPDATES) < 1e-3);
}
