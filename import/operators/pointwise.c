/* Arithmetic, comparison and selection, element by element. */
#include "import/operator.h"

#include <float.h>

reel_tensor *aten_unary(aten_call *op)
{
    return op->node->row->unary(self_arg(op));
}

reel_tensor *aten_binary(aten_call *op)
{
    reel_tensor *a = self_arg(op);
    return op->node->row->binary(a, tensor_at(op, 1));
}

/* Bools add as a logical or. */
reel_tensor *aten_add(aten_call *op)
{
    reel_tensor *a = self_arg(op);
    reel_tensor *b = scaled_by_arg(op, tensor_at(op, 1), "alpha");
    return result_dtype(op) == REEL_BOOL ? reel_logical_or(a, b) : op->node->row->binary(a, b);
}

reel_tensor *aten_rsub(aten_call *op)
{
    reel_tensor *a = scaled_by_arg(op, self_arg(op), "alpha");
    return reel_sub(tensor_at(op, 1), a);
}

/* The remainder that has the sign of a. */
static reel_tensor *truncated_remainder(reel_tensor *a, reel_tensor *b)
{
    reel_tensor *magnitude = reel_remainder(reel_abs(a), reel_abs(b));
    return reel_where(reel_lt_scalar(a, 0), reel_neg(magnitude), magnitude);
}

reel_tensor *aten_fmod(aten_call *op)
{
    reel_tensor *a = self_arg(op);
    return truncated_remainder(a, tensor_at(op, 1));
}

reel_tensor *aten_div(aten_call *op)
{
    reel_tensor *a = self_arg(op);
    reel_tensor *b = tensor_at(op, 1);
    if (string_is(op, "rounding_mode", "floor"))
        return reel_floor_divide(a, b);
    if (!string_is(op, "rounding_mode", "trunc"))
        return reel_div(a, b);
    if (dtype_is_real(result_dtype(op)))
        return reel_trunc(reel_div(a, b));
    return reel_floor_divide(reel_sub(a, truncated_remainder(a, b)), b);
}

reel_tensor *aten_pow(aten_call *op)
{
    reel_tensor *base = self_arg(op);
    if (argument_at(op, 1)->kind != FX_TENSOR && dtype_is_real(reel_dtype_of(base)))
        return reel_pow_scalar(base, real_arg(op, "exponent", 1));
    return reel_pow(base, tensor_at(op, 1));
}

/* At a bound the gradient goes to x. */
reel_tensor *aten_clamp(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    reel_tensor *low = optional_arg(op, "min");
    reel_tensor *high = optional_arg(op, "max");
    if (low)
        x = reel_where(reel_lt(x, low), low, x);
    return high ? reel_where(reel_gt(x, high), high, x) : x;
}

/* A mask's fill, such as the lowest f32, must stay finite when mixed precision gives the other
 * side 16 bits. With an axis of its own it widens that side instead of being rounded to it. */
reel_tensor *fill_value(aten_call *op, const fx_value *value)
{
    const double largest_f16 = 65504;
    reel_tensor *x = value_tensor(op, value);
    bool may_overflow = value->kind == FX_REAL
                            ? isfinite(value->real) && fabs(value->real) > largest_f16
                            : value->kind == FX_TENSOR && rank_of(x) == 0;
    return may_overflow ? reel_unsqueeze(reel_cast(x, result_dtype(op)), 0) : x;
}

static reel_tensor *as_bool(reel_tensor *x)
{
    return reel_dtype_of(x) == REEL_BOOL ? x : reel_cast(x, REEL_BOOL);
}

reel_tensor *aten_where(aten_call *op)
{
    reel_tensor *a = fill_value(op, argument_at(op, 1));
    reel_tensor *b = fill_value(op, argument_at(op, 2));
    return reel_where(as_bool(self_arg(op)), a, b);
}

reel_tensor *aten_masked_fill(aten_call *op)
{
    reel_tensor *mask = as_bool(tensor_arg(op, "mask"));
    reel_tensor *fill = fill_value(op, argument_at(op, 2));
    if (!dtype_is_real(result_dtype(op)))
        fill = reel_cast(fill, result_dtype(op));
    return reel_where(mask, fill, self_arg(op));
}

reel_tensor *aten_lerp(aten_call *op)
{
    reel_tensor *start = self_arg(op);
    reel_tensor *end = tensor_arg(op, "end");
    return reel_lerp(start, end, tensor_arg(op, "weight"));
}

/* self + value (tensor1 op tensor2). */
reel_tensor *aten_add_combined(aten_call *op)
{
    reel_tensor *first = scaled_by_arg(op, tensor_arg(op, "tensor1"), "value");
    reel_tensor *combined = op->node->row->binary(first, tensor_arg(op, "tensor2"));
    return reel_add(self_arg(op), combined);
}

reel_tensor *aten_round(aten_call *op)
{
    double scale = pow(10, (double)fixed_arg(op, "decimals", 0));
    reel_tensor *x = self_arg(op);
    return scale == 1 ? reel_round(x)
                      : reel_div_scalar(reel_round(reel_mul_scalar(x, scale)), scale);
}

reel_tensor *aten_nan_to_num(aten_call *op)
{
    reel_tensor *x = reel_cast(self_arg(op), result_dtype(op));
    double largest = dtype_largest(result_dtype(op));
    reel_tensor *y = reel_masked_fill(x, reel_isnan(x), real_arg(op, "nan", 0));
    y = reel_masked_fill(y, reel_eq_scalar(x, INFINITY), real_arg(op, "posinf", largest));
    return reel_masked_fill(y, reel_eq_scalar(x, -INFINITY), real_arg(op, "neginf", -largest));
}

reel_tensor *aten_bitwise_not(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    return reel_dtype_of(x) == REEL_BOOL ? reel_logical_not(x)
                                         : reel_bitwise_xor(x, reel_int(op->tape, -1));
}

reel_tensor *x_log_y(reel_tensor *x, reel_tensor *y)
{
    reel_tensor *zero = reel_logical_and(reel_eq_scalar(x, 0), reel_le_scalar(y, 0));
    return reel_mul(x, reel_log(reel_masked_fill(y, zero, 1)));
}

reel_tensor *aten_logit(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    double eps = real_arg(op, "eps", -1);
    return reel_logit(eps < 0 ? x : reel_clamp(x, eps, 1 - eps));
}

reel_tensor *aten_erfc(aten_call *op)
{
    return one_minus(reel_erf(self_arg(op)));
}

reel_tensor *aten_frac(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    return reel_sub(x, reel_trunc(x));
}

reel_tensor *aten_sinc(aten_call *op)
{
    reel_tensor *angle = reel_mul_scalar(self_arg(op), M_PI);
    reel_tensor *zero = reel_eq_scalar(angle, 0);
    return reel_masked_fill(reel_div(reel_sin(angle), reel_masked_fill(angle, zero, 1)), zero, 1);
}

reel_tensor *aten_convert_angle(aten_call *op)
{
    return reel_mul_scalar(self_arg(op), pow(180 / M_PI, op->detail));
}

/* The reciprocal tells the two zeros apart. */
static reel_tensor *sign_bit(reel_tensor *x)
{
    return reel_logical_or(reel_lt_scalar(x, 0), reel_lt_scalar(reel_reciprocal(x), 0));
}

reel_tensor *aten_signbit(aten_call *op)
{
    return sign_bit(self_arg(op));
}

reel_tensor *aten_copysign(aten_call *op)
{
    reel_tensor *magnitude = reel_abs(self_arg(op));
    return reel_where(sign_bit(tensor_at(op, 1)), reel_neg(magnitude), magnitude);
}

reel_tensor *aten_hypot(aten_call *op)
{
    reel_tensor *a = reel_square(widened(self_arg(op)));
    return reel_sqrt(reel_add(a, reel_square(widened(tensor_at(op, 1)))));
}

/* A maximum or minimum that prefers a number to NaN. */
reel_tensor *aten_ignoring_nan(aten_call *op)
{
    reel_tensor *a = self_arg(op);
    reel_tensor *b = tensor_at(op, 1);
    return reel_where(reel_isnan(b), a, reel_where(reel_isnan(a), b, op->node->row->binary(a, b)));
}

reel_tensor *aten_is_infinity(aten_call *op)
{
    return reel_eq_scalar(self_arg(op), op->detail * (double)INFINITY);
}

reel_tensor *aten_isclose(aten_call *op)
{
    reel_tensor *a = self_arg(op);
    reel_tensor *b = tensor_at(op, 1);
    reel_tensor *gap = reel_abs(reel_sub(a, b));
    reel_tensor *allowed = reel_mul_scalar(reel_abs(b), real_arg(op, "rtol", 1e-5));
    allowed = reel_add_scalar(allowed, real_arg(op, "atol", 1e-8));
    reel_tensor *close =
        reel_logical_or(reel_eq(a, b), reel_logical_and(reel_isfinite(gap), reel_le(gap, allowed)));
    if (bool_arg(op, "equal_nan", false))
        close = reel_logical_or(close, reel_logical_and(reel_isnan(a), reel_isnan(b)));
    return close;
}
