/* Normalisation. Like reel's own layers, these take their statistics in f32 at least. */
#include "import/operator.h"

#include <float.h>

/* Over the axes of "normalized_shape", as one. */
static reel_tensor *normalised(aten_call *op, double eps,
                               reel_tensor *(*norm)(reel_tensor *, double))
{
    reel_tensor *x = self_arg(op);
    reel_tensor *rows = reel_flatten(widened(x), -shape_arg(op, "normalized_shape").rank, -1);
    reel_tensor *y = reel_reshape(norm(rows, real_arg(op, "eps", eps)), reel_shape_of(x));
    reel_tensor *weight = optional_arg(op, "weight");
    reel_tensor *bias = optional_arg(op, "bias");
    y = weight ? reel_mul(y, weight) : y;
    return bias ? reel_add(y, bias) : y;
}

reel_tensor *aten_layer_norm(aten_call *op)
{
    return normalised(op, 1e-5, reel_layer_norm);
}

reel_tensor *aten_rms_norm(aten_call *op)
{
    const double eps = reel_dtype_of(self_arg(op)) == REEL_F64 ? DBL_EPSILON : FLT_EPSILON;
    return normalised(op, eps, reel_rms_norm);
}

static reel_tensor *group_norm(aten_call *op, reel_tensor *x, int64_t groups)
{
    const reel_group_norm_options options = {.weight = optional_arg(op, "weight"),
                                             .bias = optional_arg(op, "bias"),
                                             .eps = REEL_EXACTLY(real_arg(op, "eps", 1e-5))};
    return reel_group_norm(x, groups, &options);
}

reel_tensor *aten_group_norm(aten_call *op)
{
    ignore_argument(op, "N");
    ignore_argument(op, "C");
    ignore_argument(op, "HxW");
    return group_norm(op, self_arg(op), fixed_arg(op, "num_groups", fixed_arg(op, "group", 1)));
}

/* The buffer itself, which the operator writes although its name does not say so. */
static reel_tensor *running(aten_call *op, const char *name)
{
    const fx_value *statistic = argument_named(op, name);
    return statistic ? statistic->tensor : NULL;
}

/* With the detail 1 it returns the new running statistics, as its last two results. */
reel_tensor *aten_batch_norm(aten_call *op)
{
    reel_batch_norm_options options = {.weight = optional_arg(op, "weight"),
                                       .bias = optional_arg(op, "bias"),
                                       .running_mean = running(op, "running_mean"),
                                       .running_var = running(op, "running_var"),
                                       .eps = REEL_EXACTLY(real_arg(op, "eps", 1e-5)),
                                       .momentum = REEL_EXACTLY(real_arg(op, "momentum", 0.1)),
                                       .frozen = !bool_arg(op, "training", false)};
    if (op->detail) {
        options.running_mean = reel_clone(options.running_mean);
        options.running_var = reel_clone(options.running_var);
    }
    give(op, reel_batch_norm(self_arg(op), &options));
    while (op->results.count < op->node->results.count - 2 * op->detail)
        give(op, NULL);
    give(op, options.running_mean);
    return give(op, options.running_var);
}

static void follow(aten_call *op, const char *name, reel_tensor *by_sample)
{
    reel_tensor *seen = reel_detach(reel_flatten(reel_mean(by_sample, 0), 0, -1));
    reel_lerp_(running(op, name), seen, reel_scalar(op->tape, real_arg(op, "momentum", 0.1)));
}

reel_tensor *aten_instance_norm(aten_call *op)
{
    bool tracks = running(op, "running_mean") != NULL;
    if (!bool_arg(op, "use_input_stats", true) || (tracks && !reel_tape_is_training(op->tape)))
        return aten_batch_norm(op);
    reel_tensor *x = self_arg(op);
    ignore_argument(op, "momentum");
    if (tracks) {
        reel_tensor *rows = widened(reel_flatten(x, 2, -1));
        follow(op, "running_mean", reel_mean(rows, 2));
        follow(op, "running_var", reel_var(rows, 2, 1));
    }
    /* Autocast widens a group norm, but not this one. */
    return reel_cast_like(group_norm(op, x, fixed_size(op, x, 1)), x);
}

reel_tensor *aten_weight_norm(aten_call *op)
{
    reel_tensor *direction = self_arg(op);
    int64_t kept = fixed_arg(op, "dim", 0);
    reel_axes others = {0};
    for (int axis = 0; axis < rank_of(direction); axis++)
        if (axis != kept)
            others.axes[others.count++] = axis;
    reel_tensor *length = vector_norm(direction, 2, others);
    give(op, reel_mul(direction, reel_div(tensor_arg(op, "g"), length)));
    return give(op, length);
}
