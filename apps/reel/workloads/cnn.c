/* ResNet-18 for small images: a 3 x 3 stem, and no pooling before the first stage. */
#include "apps/reel/workloads/workloads.h"

enum { BATCH = 128, SIDE = 32, CLASSES = 10, STEM_CHANNELS = 64, BLOCKS = 8 };

static reel_tensor *normed_convolution(reel_tensor *x, const char *name, int64_t channels,
                                       int64_t size, int64_t stride)
{
    reel_conv2d_options options = {
        .stride = {stride, stride}, .padding = {size / 2, size / 2}, .no_bias = true};
    reel_scope_begin(reel_tape_of(x), "%s", name);
    reel_tensor *y =
        reel_nn_batch_norm(reel_nn_conv2d(x, "conv", channels, size, &options), "norm", NULL);
    reel_scope_end(reel_tape_of(x));
    return y;
}

static reel_tensor *residual_block(reel_tensor *x, int64_t channels)
{
    int64_t stride = channels == reel_size(x, 1) ? 1 : 2;
    reel_tensor *y = reel_relu(normed_convolution(x, "first", channels, 3, stride));
    y = normed_convolution(y, "second", channels, 3, 1);
    return reel_relu(
        reel_add(y, stride == 1 ? x : normed_convolution(x, "shortcut", channels, 1, stride)));
}

static void record_cnn(recording *into, const void *settings)
{
    (void)settings;
    reel_tensor *x = normal_input(into, "images", REEL_F32, REEL_SHAPE(BATCH, 3, SIDE, SIDE));
    reel_tensor *labels = index_input(into, "labels", REEL_SHAPE(BATCH), CLASSES);
    x = reel_relu(normed_convolution(x, "stem", STEM_CHANNELS, 3, 1));
    for (int block = 0; block < BLOCKS; block++) {
        reel_scope_begin(into->tape, "blocks.%d", block);
        x = residual_block(x, STEM_CHANNELS << block / 2);
        reel_scope_end(into->tape);
    }
    reel_tensor *pooled = reel_flatten(reel_mean_over(x, REEL_AXES(2, 3)), 1, 3);
    train_with_adamw(
        into, reel_cross_entropy(reel_nn_linear(pooled, "head", CLASSES, NULL), labels, -100));
}

const workload cnn_workload = {"cnn", "ResNet-18, 128 images of 32 x 32", record_cnn, NULL};
