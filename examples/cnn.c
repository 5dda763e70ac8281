/* A small convolutional network learns which row of a noisy image is brighter. */
#include "example.h"

enum { BATCH = 32, SIDE = 8 };

static reel_tensor *model(reel_tensor *images)
{
    reel_conv2d_options same_size = {.padding = {1, 1}, .no_bias = true};
    reel_tensor *x = reel_nn_conv2d(images, "conv1", 8, 3, &same_size);
    x = reel_max_pool2d(reel_relu(reel_nn_batch_norm(x, "norm1", NULL)), 2, NULL);
    x = reel_relu(reel_nn_conv2d(x, "conv2", 16, 3, NULL));
    return reel_nn_linear(reel_flatten(x, 1, -1), "head", SIDE, NULL);
}

int main(void)
{
    reel_context *ctx = reel_open(NULL);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *labels = reel_randint(tape, REEL_SHAPE(BATCH), SIDE);
    reel_tensor *loss = reel_cross_entropy(model(images_of_rows(labels, SIDE)), labels, -1);
    reel_output(loss, "loss");
    reel_sgd_options options = {.momentum = 0.9, .nesterov = true};
    reel_minimize(loss, reel_sgd(reel_scalar(tape, 0.05), &options), NULL);
    return finish(ctx, train(reel_compile(tape, NULL), 100) < 0.1);
}
