/* Copies of tensors in another arrangement: joined, padded, reversed, repeated or cut. */
#include "autograd/record.h"

static bool same_but_for(const shape *a, const shape *b, int free_axis)
{
    bool same = a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++)
        same = axis == free_axis || size_equal(a->sizes[axis], b->sizes[axis]);
    return same;
}

/* Joins the call's operands along an axis that they have, or along a new one. */
static reel_tensor *join(const char *name, reel_tensor *const *parts, int count, int axis,
                         bool new_axis)
{
    call op = call_with(name, parts, count);
    if (!op.tape || !call_axis(&op, &axis, tensor_rank(parts[0]) + new_axis))
        return NULL;
    for (int i = 1; i < count; i++)
        if (!same_but_for(tensor_shape(parts[0]), tensor_shape(parts[i]), new_axis ? -1 : axis))
            return call_fail(&op, "part %d, %s, does not match the first%s", i,
                             reel_describe(parts[i]), new_axis ? "" : " on the other axes");
    node **values = NEW_ARRAY(&op.tape->memory, node *, count);
    for (int i = 0; values && i < count; i++)
        values[i] = tensor_read(new_axis ? reel_unsqueeze(parts[i], axis) : parts[i]);
    return tape_ready(op.tape) ? call_result(&op, node_cat(values, count, axis)) : NULL;
}

reel_tensor *reel_cat(reel_tensor *const *parts, int count, int axis)
{
    return join("cat", parts, count, axis, false);
}

reel_tensor *reel_stack(reel_tensor *const *parts, int count, int axis)
{
    return join("stack", parts, count, axis, true);
}

reel_tensor *reel_pad(reel_tensor *x, int axis, int64_t before, int64_t after, double value)
{
    call op = CALL("pad", x);
    size front;
    size back;
    if (!call_axis(&op, &axis, tensor_rank(x)) || !call_offset(&op, before, &front) ||
        !call_offset(&op, after, &back))
        return NULL;
    size zero = size_of(0);
    size cut_front = size_max(size_sub(zero, front), zero);
    size cut_back = size_max(size_sub(zero, back), zero);
    size kept = size_sub(tensor_shape(x)->sizes[axis], size_add(cut_front, cut_back));
    if (size_most(kept) < 0)
        return call_fail(&op, "it would crop more than axis %d has", axis);
    kept = size_max(kept, zero);
    front = size_max(front, zero);
    size total = size_add(size_add(front, kept), size_max(back, zero));
    node *cropped = node_slice(tensor_read(x), axis, cut_front, kept, 1);
    scalar fill = scalar_cast((scalar){.real = value}, REEL_F64, reel_dtype_of(x));
    return call_result(&op, node_pad(cropped, axis, front, total, 1, fill));
}

reel_tensor *reel_flip(reel_tensor *x, int axis)
{
    call op = CALL("flip", x);
    if (!call_axis(&op, &axis, tensor_rank(x)))
        return NULL;
    size length = tensor_shape(x)->sizes[axis];
    if (size_is(length, 0))
        return reel_clone(x);
    return call_result(&op,
                       node_slice(tensor_read(x), axis, size_sub(length, size_of(1)), length, -1));
}

reel_tensor *reel_roll(reel_tensor *x, int axis, int64_t shift)
{
    call op = CALL("roll", x);
    size by;
    if (!call_axis(&op, &axis, tensor_rank(x)) || !call_offset(&op, shift, &by))
        return NULL;
    size length = tensor_shape(x)->sizes[axis];
    if (size_is(length, 0))
        return reel_clone(x);
    if (size_is_constant(length) && size_is_constant(by)) {
        int64_t cut = -(by.constant % length.constant);
        reel_tensor *parts[] = {reel_slice(x, axis, cut, REEL_END, 1),
                                reel_slice(x, axis, 0, cut, 1)};
        return reel_cat(parts, 2, axis);
    }
    reel_tensor *moved =
        reel_sub(reel_arange(op.tape, reel_size(x, axis)), reel_int(op.tape, shift));
    return reel_index_select(x, axis, reel_remainder(moved, reel_int(op.tape, reel_size(x, axis))));
}

reel_tensor *reel_repeat_interleave(reel_tensor *x, int axis, int64_t repeats)
{
    call op = CALL("repeat_interleave", x);
    size count;
    if (!call_axis(&op, &axis, tensor_rank(x)) || !call_size(&op, repeats, &count))
        return NULL;
    reel_tensor *column = reel_unsqueeze(x, axis + 1);
    if (!column)
        return NULL;
    reel_shape repeated = reel_shape_of(column);
    repeated.sizes[axis + 1] = repeats;
    return tensor_own(reel_flatten(reel_expand(column, repeated), axis, axis + 1));
}

static reel_tensor *triangle(const char *name, reel_tensor *x, int64_t diagonal,
                             reel_tensor *outside(reel_tensor *, reel_tensor *))
{
    call op = CALL(name, x);
    if (!call_require(&op, tensor_rank(x) >= 2, "it needs at least two axes"))
        return NULL;
    reel_tensor *offset = reel_sub(tensor_positions(x, -1), tensor_positions(x, -2));
    return reel_masked_fill(x, outside(offset, reel_int(op.tape, diagonal)), 0);
}

reel_tensor *reel_tril(reel_tensor *x, int64_t diagonal)
{
    return triangle("tril", x, diagonal, reel_gt);
}

reel_tensor *reel_triu(reel_tensor *x, int64_t diagonal)
{
    return triangle("triu", x, diagonal, reel_lt);
}
