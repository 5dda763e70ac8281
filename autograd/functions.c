/* Mathematical functions of one element. */
#include "autograd/record.h"

#include <math.h>

static reel_tensor *unary(op_kind kind, reel_tensor *x)
{
    call op = CALL(op_table[kind].name, x);
    return op.tape ? call_result(&op, node_unary(kind, tensor_read(x))) : NULL;
}

reel_tensor *reel_neg(reel_tensor *x)
{
    return unary(OP_NEG, x);
}

reel_tensor *reel_abs(reel_tensor *x)
{
    return unary(OP_ABS, x);
}

reel_tensor *reel_floor(reel_tensor *x)
{
    return unary(OP_FLOOR, x);
}

reel_tensor *reel_round(reel_tensor *x)
{
    return unary(OP_ROUND, x);
}

reel_tensor *reel_sqrt(reel_tensor *x)
{
    return unary(OP_SQRT, x);
}

reel_tensor *reel_sin(reel_tensor *x)
{
    return unary(OP_SIN, x);
}

reel_tensor *reel_cos(reel_tensor *x)
{
    return unary(OP_COS, x);
}

reel_tensor *reel_tanh(reel_tensor *x)
{
    return unary(OP_TANH, x);
}

reel_tensor *reel_erf(reel_tensor *x)
{
    return unary(OP_ERF, x);
}

reel_tensor *reel_rsqrt(reel_tensor *x)
{
    return unary(OP_RSQRT, x);
}

reel_tensor *reel_exp(reel_tensor *x)
{
    return unary(OP_EXP, x);
}

reel_tensor *reel_expm1(reel_tensor *x)
{
    return unary(OP_EXPM1, x);
}

reel_tensor *reel_log(reel_tensor *x)
{
    return unary(OP_LOG, x);
}

reel_tensor *reel_log1p(reel_tensor *x)
{
    return unary(OP_LOG1P, x);
}

reel_tensor *reel_sign(reel_tensor *x)
{
    reel_tensor *zero = tensor_number(x, 0);
    reel_tensor *above = reel_cast(reel_gt(x, zero), REEL_I32);
    return reel_cast_like(reel_sub(above, reel_cast(reel_lt(x, zero), REEL_I32)), x);
}

reel_tensor *reel_square(reel_tensor *x)
{
    return tensor_is_real(x) ? reel_mul(tensor_pin(x), tensor_pin(x)) : reel_mul(x, x);
}

reel_tensor *reel_ceil(reel_tensor *x)
{
    return tensor_is_real(x) ? reel_neg(reel_floor(reel_neg(x))) : reel_clone(x);
}

reel_tensor *reel_trunc(reel_tensor *x)
{
    return reel_where(reel_lt_scalar(x, 0), reel_ceil(x), reel_floor(x));
}

reel_tensor *reel_reciprocal(reel_tensor *x)
{
    return reel_div(reel_scalar(reel_tape_of(x), 1), tensor_pin(x));
}

reel_tensor *reel_exp2(reel_tensor *x)
{
    return tensor_narrow(reel_pow(reel_scalar(reel_tape_of(x), 2), tensor_widen(x)), x);
}

/* Through f64, so that powers of the base give whole numbers. */
static reel_tensor *log_in_base(reel_tensor *x, double base)
{
    reel_tensor *exact = reel_div_scalar(reel_log(reel_cast(x, REEL_F64)), log(base));
    return tensor_restore(reel_dtype_of(x) == REEL_F64 ? exact : reel_cast(exact, REEL_F32), x);
}

reel_tensor *reel_log2(reel_tensor *x)
{
    return log_in_base(x, 2);
}

reel_tensor *reel_log10(reel_tensor *x)
{
    return log_in_base(x, 10);
}

reel_tensor *reel_tan(reel_tensor *x)
{
    reel_tensor *wide = tensor_widen(x);
    return tensor_restore(reel_div(reel_sin(wide), reel_cos(wide)), x);
}

/* sqrt(1 - x^2), factored so that it stays exact near the ends. */
static reel_tensor *other_leg(reel_tensor *x)
{
    return reel_sqrt(reel_mul(reel_sub(tensor_number(x, 1), x), reel_add_scalar(x, 1)));
}

/* y with the derivative sign / sqrt(one + squares x^2), as all four inverses of sines and cosines
 * have. Deriving their formulas would give NaN at the ends of their domains. */
static reel_tensor *with_inverse_slope(reel_tensor *y, reel_tensor *x, double sign, double one,
                                       double squares)
{
    reel_tensor *upstream = tensor_upstream(y);
    reel_tensor *slope = reel_rsqrt(reel_add_scalar(reel_mul_scalar(reel_square(x), squares), one));
    return tensor_derive(y, upstream, x, reel_mul(upstream, reel_mul_scalar(slope, sign)));
}

reel_tensor *reel_asin(reel_tensor *x)
{
    reel_tensor *wide = tensor_widen(x);
    return tensor_restore(with_inverse_slope(reel_atan2(wide, other_leg(wide)), wide, 1, 1, -1), x);
}

reel_tensor *reel_acos(reel_tensor *x)
{
    reel_tensor *wide = tensor_widen(x);
    return tensor_restore(with_inverse_slope(reel_atan2(other_leg(wide), wide), wide, -1, 1, -1),
                          x);
}

reel_tensor *reel_atan(reel_tensor *x)
{
    return reel_atan2(x, reel_scalar(reel_tape_of(x), 1));
}

/* (e^x - 1) / 2 from e^(x/2), since e^x overflows before its half does. */
static reel_tensor *half_of_expm1(reel_tensor *x)
{
    reel_tensor *root = reel_expm1(reel_mul_scalar(x, 0.5));
    return reel_mul(reel_mul_scalar(root, 0.5), reel_add_scalar(root, 2));
}

reel_tensor *reel_sinh(reel_tensor *x)
{
    reel_tensor *wide = tensor_widen(x);
    return tensor_restore(reel_sub(half_of_expm1(wide), half_of_expm1(reel_neg(wide))), x);
}

reel_tensor *reel_cosh(reel_tensor *x)
{
    reel_tensor *wide = tensor_widen(x);
    reel_tensor *excess = reel_add(half_of_expm1(wide), half_of_expm1(reel_neg(wide)));
    return tensor_restore(reel_add_scalar(excess, 1), x);
}

/* Through f64, since f32 would overflow on the way to a small result. */
reel_tensor *reel_asinh(reel_tensor *x)
{
    reel_tensor *wide = tensor_widen(x);
    reel_tensor *exact = reel_cast(wide, REEL_F64);
    reel_tensor *magnitude = reel_abs(exact);
    reel_tensor *square = reel_square(magnitude);
    /* sqrt(x^2 + 1) - 1, without its cancellation near zero. */
    reel_tensor *excess = reel_expm1(reel_mul_scalar(reel_log1p(square), 0.5));
    reel_tensor *y = reel_log1p(reel_add(magnitude, reel_minimum(excess, magnitude)));
    y = reel_cast_like(reel_where(reel_lt_scalar(exact, 0), reel_neg(y), y), wide);
    return tensor_narrow(with_inverse_slope(y, wide, 1, 1, 1), x);
}

reel_tensor *reel_acosh(reel_tensor *x)
{
    reel_tensor *wide = tensor_widen(x);
    reel_tensor *above = reel_sub_scalar(reel_cast(wide, REEL_F64), 1);
    reel_tensor *root = reel_mul(reel_sqrt(above), reel_sqrt(reel_add_scalar(above, 2)));
    reel_tensor *y = reel_cast_like(reel_log1p(reel_add(above, root)), wide);
    return tensor_narrow(with_inverse_slope(y, wide, 1, -1, 1), x);
}

reel_tensor *reel_atanh(reel_tensor *x)
{
    reel_tensor *wide = tensor_widen(x);
    reel_tensor *twice = reel_sub(reel_log1p(wide), reel_log1p(reel_neg(wide)));
    return tensor_narrow(reel_mul_scalar(twice, 0.5), x);
}

reel_tensor *reel_logit(reel_tensor *x)
{
    reel_tensor *wide = tensor_widen(x);
    return tensor_narrow(reel_sub(reel_log(wide), reel_log1p(reel_neg(wide))), x);
}
