/* In-place ops: each computes a new value, and writes it through x's views. */
#include "autograd/record.h"

/* Whether the call's other operands broadcast to its first. */
static bool operands_fit(const call *op)
{
    for (int i = 1; op->tape && i < op->count; i++)
        call_fits(op, op->operands[i], tensor_shape(op->operands[0]));
    return tape_ready(op->tape);
}

/* As in PyTorch, a result may be rounded to fit, but may not change its kind. */
static reel_tensor *store(const call *op, reel_tensor *result)
{
    reel_tensor *x = op->operands[0];
    reel_dtype to = reel_dtype_of(x);
    reel_dtype from = reel_dtype_of(result);
    bool fits =
        dtype_is_real(to) || (!dtype_is_real(from) && (to != REEL_BOOL || from == REEL_BOOL));
    if (!call_require(op, fits, "the result is %s, which %s cannot hold", dtype_name(from),
                      dtype_name(to)))
        return NULL;
    return tensor_write(op, x, tensor_read(result));
}

reel_tensor *reel_fill_(reel_tensor *x, double value)
{
    call op = CALL("fill_", x);
    return op.tape ? store(&op, tensor_number(x, value)) : NULL;
}

reel_tensor *reel_copy_(reel_tensor *x, reel_tensor *source)
{
    call op = CALL("copy_", x, source);
    return operands_fit(&op) ? tensor_write(&op, x, tensor_read(source)) : NULL;
}

reel_tensor *reel_add_(reel_tensor *x, reel_tensor *other)
{
    call op = CALL("add_", x, other);
    return operands_fit(&op) ? store(&op, reel_add(x, other)) : NULL;
}

reel_tensor *reel_sub_(reel_tensor *x, reel_tensor *other)
{
    call op = CALL("sub_", x, other);
    return operands_fit(&op) ? store(&op, reel_sub(x, other)) : NULL;
}

reel_tensor *reel_mul_(reel_tensor *x, reel_tensor *other)
{
    call op = CALL("mul_", x, other);
    return operands_fit(&op) ? store(&op, reel_mul(x, other)) : NULL;
}

reel_tensor *reel_div_(reel_tensor *x, reel_tensor *other)
{
    call op = CALL("div_", x, other);
    return operands_fit(&op) ? store(&op, reel_div(x, other)) : NULL;
}

reel_tensor *reel_lerp_(reel_tensor *x, reel_tensor *other, reel_tensor *weight)
{
    call op = CALL("lerp_", x, other, weight);
    return operands_fit(&op) ? store(&op, reel_lerp(x, other, weight)) : NULL;
}

reel_tensor *reel_masked_fill_(reel_tensor *x, reel_tensor *mask, double value)
{
    call op = CALL("masked_fill_", x, mask);
    return operands_fit(&op) ? store(&op, reel_masked_fill(x, mask, value)) : NULL;
}
