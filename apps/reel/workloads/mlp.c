/* A small perceptron with batch norm, whose sizes fit no tile. */
#include "apps/reel/workloads/workloads.h"

static void record_mlp(recording *into, const void *settings)
{
    (void)settings;
    reel_tensor *x = normal_input(into, "x", REEL_F32, REEL_SHAPE(1000, 151));
    reel_tensor *y = uniform_input(into, "y", REEL_SHAPE(1000));
    x = reel_relu(reel_nn_batch_norm(reel_nn_linear(x, "fc1", 512, NULL), "norm1", NULL));
    x = reel_relu(reel_nn_batch_norm(reel_nn_linear(x, "fc2", 512, NULL), "norm2", NULL));
    x = reel_sigmoid(reel_nn_linear(x, "fc3", 1, NULL));
    train_with_adamw(into, reel_mse(reel_cast(reel_reshape(x, REEL_SHAPE(-1)), REEL_F32), y));
}

const workload mlp_workload = {"mlp", "1000 x 151 through batch norm, ReLU and a sigmoid",
                               record_mlp, NULL};
