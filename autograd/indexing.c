/* Reading and writing at positions that tensors give. Each index is checked on the device before it
 * is expanded, so the check costs one comparison for each index that the user supplied. */
#include "autograd/record.h"

static node *checked(const call *op, reel_tensor *index, size limit)
{
    return node_check(node_convert(tensor_read(index), REEL_I64), limit, op->name);
}

/* The corner of `whole` that has the index's size on every axis but `free_axis`, as a view. */
static reel_tensor *corner(const call *op, reel_tensor *whole, const reel_tensor *index,
                           int free_axis)
{
    if (!call_require(op, tensor_rank(whole) == tensor_rank(index),
                      "the operands must have the same number of axes"))
        return NULL;
    for (int axis = 0; whole && axis < tensor_rank(index); axis++) {
        size wanted = tensor_shape(index)->sizes[axis];
        size held = tensor_shape(whole)->sizes[axis];
        if (axis == free_axis || size_equal(wanted, held))
            continue;
        if (!size_at_most(wanted, held))
            return call_fail(op, "the index is too long on axis %d", axis);
        whole = reel_slice(whole, axis, 0, reel_size(index, axis), 1);
    }
    return whole;
}

reel_tensor *reel_gather(reel_tensor *x, int axis, reel_tensor *index)
{
    call op = CALL("gather", x, index);
    if (!call_axis(&op, &axis, tensor_rank(x)) || !call_integer(&op, index))
        return NULL;
    node *base = tensor_read(corner(&op, x, index, axis));
    return call_result(&op,
                       node_gather(base, axis, checked(&op, index, tensor_shape(x)->sizes[axis])));
}

static reel_tensor *scatter(const call *op, op_kind kind, reel_tensor *x, int axis,
                            reel_tensor *index, reel_tensor *source)
{
    if (!call_axis(op, &axis, tensor_rank(x)) || !call_integer(op, index))
        return NULL;
    if (tensor_rank(source) == 0)
        source = reel_expand(reel_cast_like(source, x), reel_shape_of(index));
    reel_tensor *target = corner(op, x, index, axis);
    node *values = tensor_read(corner(op, source, index, -1));
    node *positions = checked(op, index, tensor_shape(x)->sizes[axis]);
    reel_tensor *result =
        call_result(op, node_scatter(kind, tensor_read(target), axis, positions, values));
    if (!result || target == x)
        return result;
    reel_tensor *copy = reel_cast_like(x, result);
    target = corner(op, copy, index, axis);
    return target && tensor_write(op, target, tensor_read(result)) ? copy : NULL;
}

reel_tensor *reel_scatter(reel_tensor *x, int axis, reel_tensor *index, reel_tensor *source)
{
    call op = CALL("scatter", x, index, source);
    return scatter(&op, OP_SCATTER, x, axis, index, source);
}

reel_tensor *reel_scatter_add(reel_tensor *x, int axis, reel_tensor *index, reel_tensor *source)
{
    call op = CALL("scatter_add", x, index, source);
    return scatter(&op, OP_SCATTER_ADD, x, axis, index, source);
}

/* Lays the positions out along `axis`, and repeats them along the other axes of `base`. */
static node *spread(node *positions, const shape *base, int axis)
{
    if (!positions)
        return NULL;
    shape line = *base;
    shape whole = *base;
    for (int other = 0; other < base->rank; other++)
        line.sizes[other] = size_of(1);
    line.sizes[axis] = whole.sizes[axis] = shape_elements(positions->shape);
    return node_expand(node_reshape(positions, &line), &whole);
}

static reel_tensor *take(const call *op, reel_tensor *x, int axis, node *positions)
{
    if (!x || !positions)
        return call_result(op, NULL);
    const shape *from = tensor_shape(x);
    const shape *inner = positions->shape;
    shape to = {.rank = from->rank - 1 + inner->rank};
    if (to.rank > REEL_MAX_RANK)
        return call_fail(op, "the result has %d axes, and the limit is %d", to.rank, REEL_MAX_RANK);
    for (int i = 0; i < from->rank; i++)
        if (i != axis)
            to.sizes[i < axis ? i : i - 1 + inner->rank] = from->sizes[i];
    for (int i = 0; i < inner->rank; i++)
        to.sizes[axis + i] = inner->sizes[i];
    return call_result(
        op, node_reshape(node_gather(tensor_read(x), axis, spread(positions, from, axis)), &to));
}

reel_tensor *reel_index_select(reel_tensor *x, int axis, reel_tensor *index)
{
    call op = CALL("index_select", x, index);
    if (!call_axis(&op, &axis, tensor_rank(x)) || !call_integer(&op, index))
        return NULL;
    return take(&op, x, axis, checked(&op, index, tensor_shape(x)->sizes[axis]));
}

reel_tensor *reel_embedding(reel_tensor *indices, reel_tensor *weight)
{
    call op = CALL("embedding", indices, weight);
    if (!call_integer(&op, indices) ||
        !call_require(&op, tensor_rank(weight) == 2, "the weight must have two axes"))
        return NULL;
    return take(&op, weight, 0, checked(&op, indices, tensor_shape(weight)->sizes[0]));
}

reel_tensor *reel_index_add(reel_tensor *x, int axis, reel_tensor *index, reel_tensor *source)
{
    call op = CALL("index_add", x, index, source);
    if (!call_axis(&op, &axis, tensor_rank(x)) || !call_integer(&op, index) ||
        !call_require(&op, tensor_rank(index) <= 1, "the index must be a vector"))
        return NULL;
    node *positions =
        spread(checked(&op, index, tensor_shape(x)->sizes[axis]), tensor_shape(x), axis);
    if (!positions || !call_fits(&op, source, positions->shape))
        return call_result(&op, NULL);
    node *values =
        node_expand(node_cast_like(tensor_read(source), tensor_read(x)), positions->shape);
    return call_result(&op, node_scatter(OP_SCATTER_ADD, tensor_read(x), axis, positions, values));
}

reel_tensor *reel_index(reel_tensor *x, reel_tensor *const *indices, int count)
{
    call op = !x && indices && count > 0 ? CALL("index", x, indices[0]) : CALL("index", x);
    if (!call_require(&op, indices && count >= 1 && count <= tensor_rank(x),
                      "it needs from 1 to %d index tensors", tensor_rank(x)))
        return NULL;
    reel_tensor *operands[REEL_MAX_RANK + 1] = {x};
    for (int i = 0; i < count; i++)
        operands[i + 1] = indices[i];
    op = call_with(op.name, operands, count + 1);
    reel_tensor *flat = reel_int(op.tape, 0);
    for (int i = 0; i < count && call_integer(&op, indices[i]); i++) {
        reel_tensor *position =
            call_result(&op, checked(&op, indices[i], tensor_shape(x)->sizes[i]));
        flat =
            i ? reel_add(reel_mul(flat, reel_int(op.tape, reel_size(x, i))), position) : position;
    }
    return tape_ready(op.tape) ? take(&op, reel_flatten(x, 0, count - 1), 0, tensor_read(flat))
                               : NULL;
}
