/* Padding with a tensor's own elements. The edges are views joined to it, so backward is a sum of
 * slices. */
#include "autograd/record.h"

#include <inttypes.h>

/* Where a dim may leave the axis too short, the device checks the positions. */
static reel_tensor *piece(const call *op, reel_tensor *x, int axis, size start, size count)
{
    if (size_least(start) >= 0 &&
        size_at_most(size_add(start, count), tensor_shape(x)->sizes[axis]))
        return call_result(op, node_slice(tensor_read(x), axis, start, count, 1));
    return reel_narrow(x, axis, reel_int(op->tape, tape_token(op->tape, start)),
                       tape_token(op->tape, count));
}

/* The `count` elements that go before x, or after it. */
static reel_tensor *edge(const call *op, reel_tensor *x, int axis, size count, bool after,
                         reel_pad_mode mode)
{
    const size length = tensor_shape(x)->sizes[axis], zero = size_of(0), one = size_of(1);
    const size last = size_sub(length, one);
    const size needed = mode == REEL_PAD_REPLICATE ? one
                        : mode == REEL_PAD_REFLECT ? size_add(count, one)
                                                   : count;
    if (size_least(needed) > size_most(length))
        return call_fail(op, "this padding needs %" PRId64 " elements along axis %d",
                         size_least(needed), axis);
    if (mode == REEL_PAD_REFLECT)
        return reel_flip(piece(op, x, axis, after ? size_sub(last, count) : one, count), axis);
    if (mode == REEL_PAD_CIRCULAR)
        return piece(op, x, axis, after ? zero : size_sub(length, count), count);
    reel_shape repeated = reel_shape_of(x);
    repeated.sizes[axis] = tape_token(op->tape, count);
    return reel_expand(piece(op, x, axis, after ? last : zero, one), repeated);
}

static reel_tensor *crop(const call *op, reel_tensor *x, int axis, size before, size after)
{
    if (size_least(before) >= 0 && size_least(after) >= 0)
        return x;
    return reel_pad(x, axis, tape_token(op->tape, size_min(before, size_of(0))),
                    tape_token(op->tape, size_min(after, size_of(0))), 0);
}

static reel_tensor *extend(const call *op, reel_tensor *x, int axis, size before, size after,
                           reel_pad_mode mode)
{
    if (!x)
        return NULL;
    reel_tensor *parts[3];
    int count = 0;
    if (size_most(before) > 0)
        parts[count++] = edge(op, x, axis, size_max(before, size_of(0)), false, mode);
    parts[count++] = x;
    if (size_most(after) > 0)
        parts[count++] = edge(op, x, axis, size_max(after, size_of(0)), true, mode);
    return reel_cat(parts, count, axis);
}

reel_tensor *reel_pad_with(reel_tensor *x, int axis, int64_t before, int64_t after,
                           reel_pad_mode mode)
{
    if (mode == REEL_PAD_ZEROS)
        return reel_pad(x, axis, before, after, 0);
    call op = CALL("pad", x);
    size front, back;
    if (!call_axis(&op, &axis, tensor_rank(x)) || !call_offset(&op, before, &front) ||
        !call_offset(&op, after, &back) ||
        !call_require(&op, (unsigned)mode <= REEL_PAD_CIRCULAR, "there is no padding mode %d",
                      mode))
        return NULL;
    /* As in PyTorch, a circle closes over what cropping leaves, but a mirror shows what it takes.
     */
    if (mode == REEL_PAD_CIRCULAR)
        return extend(&op, crop(&op, x, axis, front, back), axis, front, back, mode);
    return crop(&op, extend(&op, x, axis, front, back, mode), axis, front, back);
}
