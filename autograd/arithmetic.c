/* Arithmetic, comparison and logic, element by element. */
#include "autograd/record.h"

#include <math.h>

static reel_tensor *binary(const char *name, op_kind kind, reel_tensor *a, reel_tensor *b)
{
    call op = CALL(name, a, b);
    if (!call_broadcast(&op))
        return NULL;
    return call_result(&op, node_binary(kind, tensor_read(a), tensor_read(b)));
}

/* For composites, so that a wrong shape is reported under their own name. */
static bool broadcasts(const char *name, reel_tensor *a, reel_tensor *b)
{
    call op = CALL(name, a, b);
    return call_broadcast(&op);
}

reel_tensor *reel_add(reel_tensor *a, reel_tensor *b)
{
    return binary("add", OP_ADD, a, b);
}

reel_tensor *reel_sub(reel_tensor *a, reel_tensor *b)
{
    return binary("sub", OP_SUB, a, b);
}

reel_tensor *reel_mul(reel_tensor *a, reel_tensor *b)
{
    return binary("mul", OP_MUL, a, b);
}

reel_tensor *reel_remainder(reel_tensor *a, reel_tensor *b)
{
    return binary("remainder", OP_REMAINDER, a, b);
}

reel_tensor *reel_atan2(reel_tensor *a, reel_tensor *b)
{
    return binary("atan2", OP_ATAN2, a, b);
}

reel_tensor *reel_maximum(reel_tensor *a, reel_tensor *b)
{
    return binary("maximum", OP_MAXIMUM, a, b);
}

reel_tensor *reel_minimum(reel_tensor *a, reel_tensor *b)
{
    return binary("minimum", OP_MINIMUM, a, b);
}

reel_tensor *reel_div(reel_tensor *a, reel_tensor *b)
{
    if (!broadcasts("div", a, b))
        return NULL;
    return binary("div", OP_DIV,
                  tensor_is_real(a) || tensor_is_real(b) ? a : reel_cast(a, REEL_F32), b);
}

reel_tensor *reel_floor_divide(reel_tensor *a, reel_tensor *b)
{
    reel_tensor *quotient = binary("floor_divide", OP_DIV, a, b);
    if (!tensor_is_real(quotient))
        return quotient;
    /* Rounding can carry a / b up to a whole number; taking the remainder off first cannot. */
    reel_tensor *top = tensor_widen(a);
    reel_tensor *bottom = tensor_widen(b);
    reel_tensor *rest = reel_remainder(top, bottom);
    reel_tensor *exact = reel_round(reel_div(reel_sub(top, rest), bottom));
    /* The remainder is infinite where a finite a and an infinite b differ in sign. */
    reel_tensor *beyond = reel_masked_fill(reel_floor(quotient), reel_isinf(rest), -1);
    return reel_detach(reel_cast_like(reel_where(reel_isfinite(exact), exact, beyond), quotient));
}

reel_tensor *reel_pow(reel_tensor *a, reel_tensor *b)
{
    return binary("pow", OP_POW, a, b);
}

/* The formula holds with the operands in either order, so its derivatives are right at a tie, where
 * those of a maximum and an absolute value are not. */
reel_tensor *reel_logaddexp(reel_tensor *a, reel_tensor *b)
{
    reel_tensor *promoted = binary("logaddexp", OP_MAXIMUM, a, b);
    reel_tensor *first = tensor_widen(a);
    reel_tensor *second = tensor_widen(b);
    reel_tensor *in_order = reel_ge(first, second);
    reel_tensor *larger = reel_where(in_order, first, second);
    reel_tensor *smaller = reel_where(in_order, second, first);
    /* Equal infinities have no difference. */
    reel_tensor *both_infinite = reel_logical_and(reel_eq(first, second), reel_isinf(first));
    reel_tensor *gap = reel_masked_fill(reel_sub(smaller, larger), both_infinite, 0);
    return tensor_narrow(reel_add(larger, reel_log1p(reel_exp(gap))), promoted);
}

/* From the nearer end, so that a weight of 1 gives b exactly. */
reel_tensor *reel_lerp(reel_tensor *a, reel_tensor *b, reel_tensor *weight)
{
    call op = CALL("lerp", a, b, weight);
    const node *share = call_broadcast(&op) ? tensor_read(weight) : NULL;
    if (!share)
        return NULL;
    reel_tensor *start = a;
    if (share->op != OP_CONSTANT || !tensor_is_real(weight)) {
        reel_tensor *near_a = reel_lt_scalar(reel_abs(weight), 0.5);
        start = reel_where(near_a, a, b);
        weight = reel_where(near_a, weight, reel_sub(weight, reel_int(op.tape, 1)));
    } else if (fabs(share->is.constant.value.real) >= 0.5) {
        start = b;
        weight = reel_sub_scalar(weight, 1);
    }
    return reel_add(start, reel_mul(weight, reel_sub(b, a)));
}

reel_tensor *reel_add_scalar(reel_tensor *a, double b)
{
    return reel_add(a, reel_scalar(reel_tape_of(a), b));
}

reel_tensor *reel_sub_scalar(reel_tensor *a, double b)
{
    return reel_sub(a, reel_scalar(reel_tape_of(a), b));
}

reel_tensor *reel_mul_scalar(reel_tensor *a, double b)
{
    return reel_mul(a, reel_scalar(reel_tape_of(a), b));
}

reel_tensor *reel_div_scalar(reel_tensor *a, double b)
{
    return reel_div(a, reel_scalar(reel_tape_of(a), b));
}

reel_tensor *reel_pow_scalar(reel_tensor *a, double b)
{
    if (b == 0.5)
        return reel_sqrt(tensor_pin(a));
    if (b == -0.5)
        return reel_rsqrt(a);
    if (b == -1)
        return reel_reciprocal(a);
    if (b != 2 && b != 3)
        return reel_pow(a, reel_scalar(reel_tape_of(a), b));
    reel_tensor *wide = tensor_widen(a);
    return tensor_restore(b == 2 ? reel_square(wide) : reel_mul(reel_square(wide), wide), a);
}

/* A whole number leaves integers as they are, where f32 would round the large ones. */
static reel_tensor *number_beside(reel_tensor *x, double value)
{
    call op = call_on(reel_tape_of(x), "scalar");
    bool whole = !tensor_is_real(x) && value == floor(value) && fabs(value) < 0x1p63;
    return whole && call_not_token(&op, value) ? reel_int(op.tape, (int64_t)value)
                                               : reel_scalar(op.tape, value);
}

/* Values beyond the bound become it; NaN, and the bound itself, stay and keep their gradient. */
static reel_tensor *clamp_side(reel_tensor *x, double bound,
                               reel_tensor *beyond(reel_tensor *, reel_tensor *))
{
    reel_tensor *limit = number_beside(x, bound);
    return reel_where(beyond(x, limit), limit, x);
}

reel_tensor *reel_clamp(reel_tensor *x, double low, double high)
{
    call op = CALL("clamp", x);
    if (!call_require(&op, !isnan(low) && !isnan(high), "a bound is NaN"))
        return NULL;
    reel_tensor *raised = low == -INFINITY ? reel_clone(x) : clamp_side(x, low, reel_lt);
    return high == INFINITY ? raised : clamp_side(raised, high, reel_gt);
}

reel_tensor *reel_eq(reel_tensor *a, reel_tensor *b)
{
    return binary("eq", OP_EQUAL, a, b);
}

reel_tensor *reel_ne(reel_tensor *a, reel_tensor *b)
{
    return reel_logical_not(binary("ne", OP_EQUAL, a, b));
}

reel_tensor *reel_lt(reel_tensor *a, reel_tensor *b)
{
    return binary("lt", OP_LESS, a, b);
}

reel_tensor *reel_le(reel_tensor *a, reel_tensor *b)
{
    return binary("le", OP_LESS_EQUAL, a, b);
}

reel_tensor *reel_gt(reel_tensor *a, reel_tensor *b)
{
    return broadcasts("gt", a, b) ? reel_lt(b, a) : NULL;
}

reel_tensor *reel_ge(reel_tensor *a, reel_tensor *b)
{
    return broadcasts("ge", a, b) ? reel_le(b, a) : NULL;
}

reel_tensor *reel_eq_scalar(reel_tensor *a, double b)
{
    return reel_eq(a, number_beside(a, b));
}

reel_tensor *reel_ne_scalar(reel_tensor *a, double b)
{
    return reel_ne(a, number_beside(a, b));
}

reel_tensor *reel_lt_scalar(reel_tensor *a, double b)
{
    return reel_lt(a, number_beside(a, b));
}

reel_tensor *reel_le_scalar(reel_tensor *a, double b)
{
    return reel_le(a, number_beside(a, b));
}

reel_tensor *reel_gt_scalar(reel_tensor *a, double b)
{
    return reel_gt(a, number_beside(a, b));
}

reel_tensor *reel_ge_scalar(reel_tensor *a, double b)
{
    return reel_ge(a, number_beside(a, b));
}

reel_tensor *reel_isnan(reel_tensor *x)
{
    return reel_ne(x, x);
}

reel_tensor *reel_isinf(reel_tensor *x)
{
    return reel_eq_scalar(reel_abs(tensor_widen(x)), INFINITY);
}

reel_tensor *reel_isfinite(reel_tensor *x)
{
    return reel_lt_scalar(reel_abs(tensor_widen(x)), INFINITY);
}

static reel_tensor *truth(reel_tensor *x)
{
    return reel_dtype_of(x) == REEL_BOOL ? x : reel_cast(x, REEL_BOOL);
}

reel_tensor *reel_logical_and(reel_tensor *a, reel_tensor *b)
{
    return binary("logical_and", OP_AND, truth(a), truth(b));
}

reel_tensor *reel_logical_or(reel_tensor *a, reel_tensor *b)
{
    return binary("logical_or", OP_OR, truth(a), truth(b));
}

reel_tensor *reel_logical_xor(reel_tensor *a, reel_tensor *b)
{
    return binary("logical_xor", OP_XOR, truth(a), truth(b));
}

reel_tensor *reel_logical_not(reel_tensor *x)
{
    return reel_logical_xor(x, reel_full(reel_tape_of(x), REEL_BOOL, REEL_SCALAR, 1));
}

static reel_tensor *bitwise(const char *name, op_kind kind, reel_tensor *a, reel_tensor *b)
{
    call op = CALL(name, a, b);
    if (!call_require(&op, !tensor_is_real(a) && !tensor_is_real(b), "it needs integers or bools"))
        return NULL;
    return binary(name, kind, a, b);
}

reel_tensor *reel_bitwise_and(reel_tensor *a, reel_tensor *b)
{
    return bitwise("bitwise_and", OP_AND, a, b);
}

reel_tensor *reel_bitwise_or(reel_tensor *a, reel_tensor *b)
{
    return bitwise("bitwise_or", OP_OR, a, b);
}

reel_tensor *reel_bitwise_xor(reel_tensor *a, reel_tensor *b)
{
    return bitwise("bitwise_xor", OP_XOR, a, b);
}

reel_tensor *reel_shift_left(reel_tensor *a, reel_tensor *count)
{
    return bitwise("shift_left", OP_SHIFT_LEFT, a, count);
}

reel_tensor *reel_shift_right(reel_tensor *a, reel_tensor *count)
{
    return bitwise("shift_right", OP_SHIFT_RIGHT, a, count);
}

reel_tensor *reel_where(reel_tensor *condition, reel_tensor *a, reel_tensor *b)
{
    call op = CALL("where", condition, a, b);
    if (!call_broadcast(&op) ||
        !call_require(&op, reel_dtype_of(condition) == REEL_BOOL, "the condition must be bool"))
        return NULL;
    return call_result(&op, node_where(tensor_read(condition), tensor_read(a), tensor_read(b)));
}

reel_tensor *reel_masked_fill(reel_tensor *x, reel_tensor *mask, double value)
{
    call op = CALL("masked_fill", x, mask);
    if (!call_broadcast(&op) ||
        !call_require(&op, reel_dtype_of(mask) == REEL_BOOL, "the mask must be bool"))
        return NULL;
    return reel_where(mask, tensor_number(x, value), x);
}
