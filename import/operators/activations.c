/* Activations with settings, and the softmax. */
#include "import/operator.h"

reel_tensor *aten_gelu(aten_call *op)
{
    return (string_is(op, "approximate", "tanh") ? reel_gelu_tanh : reel_gelu)(self_arg(op));
}

reel_tensor *aten_leaky_relu(aten_call *op)
{
    return reel_leaky_relu(self_arg(op), real_arg(op, "negative_slope", 0.01));
}

static reel_tensor *scaled_elu(reel_tensor *x, double alpha, double scale, double input_scale)
{
    if (input_scale != 1)
        x = reel_where(reel_gt_scalar(x, 0), x, reel_mul_scalar(x, input_scale));
    return scale == 1 ? reel_elu(x, alpha) : reel_mul_scalar(reel_elu(x, alpha), scale);
}

reel_tensor *aten_elu(aten_call *op)
{
    return scaled_elu(self_arg(op), real_arg(op, "alpha", 1), real_arg(op, "scale", 1),
                      real_arg(op, "input_scale", 1));
}

reel_tensor *aten_celu(aten_call *op)
{
    double alpha = real_arg(op, "alpha", 1);
    return scaled_elu(self_arg(op), alpha, 1, 1 / alpha);
}

reel_tensor *aten_selu(aten_call *op)
{
    return scaled_elu(self_arg(op), 1.6732632423543772, 1.0507009873554805, 1);
}

/* Unlike a clamp, it has no gradient at its bounds. */
static reel_tensor *saturated(reel_tensor *x, double low, double high)
{
    return reel_masked_fill(reel_masked_fill(x, reel_le_scalar(x, low), low),
                            reel_ge_scalar(x, high), high);
}

reel_tensor *aten_hardtanh(aten_call *op)
{
    return saturated(self_arg(op), real_arg(op, "min_val", -1), real_arg(op, "max_val", 1));
}

reel_tensor *aten_relu6(aten_call *op)
{
    return saturated(self_arg(op), 0, 6);
}

reel_tensor *aten_hardsigmoid(aten_call *op)
{
    return reel_div_scalar(saturated(reel_add_scalar(self_arg(op), 3), 0, 6), 6);
}

reel_tensor *aten_softplus(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    double beta = real_arg(op, "beta", 1);
    reel_tensor *scaled = reel_mul_scalar(x, beta);
    return reel_where(reel_gt_scalar(scaled, real_arg(op, "threshold", 20)), x,
                      reel_div_scalar(reel_softplus(scaled), beta));
}

/* The detail is 1 if what is kept moves towards zero. */
reel_tensor *aten_shrink(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    double lambda = real_arg(op, "lambd", 0.5);
    reel_tensor *kept = op->detail ? reel_sub(x, reel_mul_scalar(reel_sign(x), lambda)) : x;
    return reel_masked_fill(kept, reel_le_scalar(reel_abs(x), lambda), 0);
}

reel_tensor *aten_threshold(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    return reel_masked_fill(x, reel_le_scalar(x, real_arg(op, "threshold", 0)),
                            real_arg(op, "value", 0));
}

reel_tensor *aten_prelu(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    reel_tensor *slopes = tensor_arg(op, "weight");
    if (rank_of(slopes) == 1 && rank_of(x) > 2)
        slopes = along_axis(slopes, 1, rank_of(x));
    return reel_where(reel_gt_scalar(x, 0), x, reel_mul(x, reel_cast_like(slopes, x)));
}

reel_tensor *aten_glu(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    reel_tensor *halves[2];
    reel_chunk(x, axis_arg(op, "dim", -1, rank_of(x)), 2, halves);
    return reel_mul(halves[0], reel_sigmoid(halves[1]));
}

reel_tensor *aten_softmax(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    return reel_softmax(x, axis_arg(op, "dim", -1, rank_of(x)));
}

reel_tensor *aten_log_softmax(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    return reel_log_softmax(x, axis_arg(op, "dim", -1, rank_of(x)));
}

/* A row that is hidden wholly gives zeros. */
reel_tensor *aten_safe_softmax(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    int axis = axis_arg(op, "dim", -1, rank_of(x));
    reel_tensor *hidden = reel_all(reel_eq_scalar(x, -INFINITY), axis);
    return reel_masked_fill(reel_softmax(reel_masked_fill(x, hidden, 0), axis), hidden, 0);
}
