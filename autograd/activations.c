/* Activations. Each computes in f32 at least, and rounds once. */
#include "autograd/record.h"

#include <math.h>

static reel_tensor *is_positive(reel_tensor *x)
{
    return reel_gt_scalar(x, 0);
}

static reel_tensor *zero_unless_positive(reel_tensor *x, reel_tensor *test)
{
    return reel_masked_fill(x, reel_le_scalar(test, 0), 0);
}

/* The derivative reads the result, which the next layer keeps anyway. */
reel_tensor *reel_relu(reel_tensor *x)
{
    reel_tensor *y = zero_unless_positive(x, x);
    if (!tensor_is_real(x))
        return y;
    reel_tensor *upstream = tensor_upstream(y);
    return tensor_derive(y, upstream, x, zero_unless_positive(upstream, y));
}

reel_tensor *reel_leaky_relu(reel_tensor *x, double negative_slope)
{
    return reel_where(is_positive(x), x, reel_mul_scalar(x, negative_slope));
}

reel_tensor *reel_elu(reel_tensor *x, double alpha)
{
    reel_tensor *wide = tensor_widen(x);
    reel_tensor *positive = is_positive(wide);
    reel_tensor *y = reel_where(positive, wide, reel_mul_scalar(reel_expm1(wide), alpha));
    /* At 0 the slope is that of the left side and the curvature that of the right, as in PyTorch.
     */
    reel_tensor *upstream = tensor_upstream(y);
    reel_tensor *left = reel_exp(reel_masked_fill(wide, reel_ge_scalar(wide, 0), 0));
    reel_tensor *slope = reel_masked_fill(reel_mul_scalar(left, alpha), positive, 1);
    return tensor_narrow(tensor_derive(y, upstream, wide, reel_mul(upstream, slope)), x);
}

/* Differentiating the formula would give infinity times zero far to the left. */
static reel_tensor *sigmoid(reel_tensor *wide)
{
    reel_tensor *y = reel_reciprocal(reel_add_scalar(reel_exp(reel_neg(wide)), 1));
    reel_tensor *upstream = tensor_upstream(y);
    reel_tensor *slope = reel_mul(y, reel_sub(tensor_number(y, 1), y));
    return tensor_derive(y, upstream, wide, reel_mul(upstream, slope));
}

static reel_tensor *softplus(reel_tensor *wide)
{
    reel_tensor *excess = reel_log1p(reel_exp(reel_neg(reel_abs(wide))));
    reel_tensor *y = reel_add(reel_maximum(wide, tensor_number(wide, 0)), excess);
    reel_tensor *slope = sigmoid(wide);
    reel_tensor *upstream = tensor_upstream(y);
    return tensor_derive(y, upstream, wide, reel_mul(upstream, slope));
}

reel_tensor *reel_sigmoid(reel_tensor *x)
{
    return tensor_narrow(sigmoid(tensor_widen(x)), x);
}

reel_tensor *reel_log_sigmoid(reel_tensor *x)
{
    return tensor_narrow(reel_neg(softplus(reel_neg(tensor_widen(x)))), x);
}

reel_tensor *reel_softplus(reel_tensor *x)
{
    return tensor_restore(softplus(tensor_widen(x)), x);
}

reel_tensor *reel_silu(reel_tensor *x)
{
    reel_tensor *wide = tensor_widen(x);
    return tensor_narrow(reel_mul(wide, sigmoid(wide)), x);
}

/* GELU's backward mostly runs in an epilogue, where every instruction counts, so both its forms
 * give their slopes in the shortest way. */
static reel_tensor *with_slope(reel_tensor *y, reel_tensor *x, reel_tensor *slope)
{
    reel_tensor *upstream = tensor_upstream(y);
    return tensor_derive(y, upstream, x, reel_mul(upstream, slope));
}

reel_tensor *reel_gelu(reel_tensor *x)
{
    call op = CALL("gelu", x);
    reel_tensor *wide = tensor_widen(x);
    if (!wide)
        return NULL;
    reel_tensor *gate = call_result(&op, node_unary(OP_NORMAL_CDF, tensor_read(wide)));
    reel_tensor *slope = call_result(&op, node_unary(OP_GELU_SLOPE, tensor_read(wide)));
    return tensor_narrow(with_slope(reel_mul(wide, gate), wide, slope), x);
}

/* (1 + tanh(u)) / 2 is sigmoid(2 u), which takes far fewer instructions. */
reel_tensor *reel_gelu_tanh(reel_tensor *x)
{
    const double linear = 2 * sqrt(M_2_PI), cubic = 0.044715 * linear;
    reel_tensor *wide = tensor_widen(x);
    reel_tensor *square = reel_mul(wide, wide);
    reel_tensor *gate =
        sigmoid(reel_mul(wide, reel_add_scalar(reel_mul_scalar(square, cubic), linear)));
    reel_tensor *rise = reel_add_scalar(reel_mul_scalar(square, 3 * cubic), linear);
    reel_tensor *y = reel_mul(wide, gate), *rest = reel_sub(tensor_number(gate, 1), gate);
    return tensor_narrow(with_slope(y, wide, reel_add(gate, reel_mul(reel_mul(y, rest), rise))), x);
}

reel_tensor *reel_mish(reel_tensor *x)
{
    reel_tensor *wide = tensor_widen(x);
    return tensor_narrow(reel_mul(wide, reel_tanh(softplus(wide))), x);
}

reel_tensor *reel_hardswish(reel_tensor *x)
{
    reel_tensor *wide = tensor_widen(x);
    reel_tensor *gate = reel_div_scalar(reel_add_scalar(wide, 3), 6);
    gate = reel_masked_fill(gate, reel_le_scalar(wide, -3), 0);
    gate = reel_masked_fill(gate, reel_ge_scalar(wide, 3), 1);
    return tensor_narrow(reel_mul(wide, gate), x);
}

/* x less its largest value, which changes neither a softmax nor its gradient. */
static reel_tensor *shifted(const char *name, reel_tensor *x, int axis)
{
    call op = CALL(name, x);
    if (!call_real(&op, x) || !call_axis(&op, &axis, tensor_rank(x)))
        return NULL;
    reel_tensor *wide = tensor_widen(x);
    return reel_sub(
        wide, call_result(&op, node_detach(node_reduce(OP_MAX, tensor_read(wide), 1U << axis))));
}

reel_tensor *reel_softmax(reel_tensor *x, int axis)
{
    reel_tensor *logits = shifted("softmax", x, axis);
    reel_tensor *weights = reel_exp(logits);
    reel_tensor *y = reel_div(weights, reel_sum(weights, axis));
    reel_tensor *upstream = tensor_upstream(y);
    reel_tensor *dx = reel_mul(y, reel_sub(upstream, reel_sum(reel_mul(upstream, y), axis)));
    return tensor_restore(tensor_derive(y, upstream, logits, dx), x);
}

reel_tensor *reel_log_softmax(reel_tensor *x, int axis)
{
    reel_tensor *logits = shifted("log_softmax", x, axis);
    return tensor_restore(reel_sub(logits, reel_log(reel_sum(reel_exp(logits), axis))), x);
}
