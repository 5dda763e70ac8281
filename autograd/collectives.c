/* Ops across the data-parallel ranks. */
#include "autograd/record.h"
#include "core/parts.h"

static node *among_ranks(const call *op, node *collective, collective_purpose purpose)
{
    return node_among(collective, mesh_data_group(op->tape->setup.mesh), purpose);
}

int tape_rank_count(const reel_tape *tape)
{
    return tape && tape->setup.mesh.rank_count > 1 ? mesh_data_group(tape->setup.mesh).count : 1;
}

int tape_rank(const reel_tape *tape)
{
    const rank_mesh *mesh = &tape->setup.mesh;
    return mesh->rank_count > 1 ? group_place(mesh_data_group(*mesh), mesh->rank) : 0;
}

reel_tensor *tape_sum_over_ranks(reel_tensor *grad)
{
    call op = CALL("all_reduce", grad);
    if (tape_rank_count(op.tape) == 1)
        return grad;
    return call_result(&op,
                       among_ranks(&op, node_all_reduce(tensor_read(grad), OP_SUM), FOR_GRADIENT));
}

static bool can_combine(const call *op, reel_tensor *x, reel_combine combine)
{
    return call_require(op, (unsigned)combine <= REEL_MIN, "%d is not a reel_combine",
                        (int)combine) &&
           (combine != REEL_MEAN || call_real(op, x));
}

static op_kind reduction_for(reel_combine combine)
{
    return combine == REEL_MAX ? OP_MAX : combine == REEL_MIN ? OP_MIN : OP_SUM;
}

static reel_tensor *combined(const call *op, node *reduced, reel_combine combine)
{
    reel_tensor *result = call_result(op, reduced);
    return combine == REEL_MEAN ? reel_div_scalar(result, tape_rank_count(op->tape)) : result;
}

reel_tensor *reel_all_reduce(reel_tensor *x, reel_combine combine)
{
    call op = CALL("all_reduce", x);
    if (!can_combine(&op, x, combine))
        return NULL;
    if (tape_rank_count(op.tape) == 1)
        return reel_clone(x);
    node *reduced = node_all_reduce(tensor_read(x), reduction_for(combine));
    return combined(&op, among_ranks(&op, reduced, FOR_USER), combine);
}

reel_tensor *reel_broadcast(reel_tensor *x, int from_rank)
{
    call op = CALL("broadcast", x);
    int ranks = tape_rank_count(op.tape);
    if (!call_require(&op, from_rank >= 0 && from_rank < ranks, "there is no rank %d among %d",
                      from_rank, ranks))
        return NULL;
    if (ranks == 1)
        return reel_clone(x);
    return call_result(&op, among_ranks(&op, node_broadcast(tensor_read(x), from_rank), FOR_USER));
}

/* One part of the axis for each rank. */
static bool divide_axis(const call *op, reel_tensor *x, int axis, axis_parts *parts)
{
    *parts = (axis_parts){.axis = axis, .count = tape_rank_count(op->tape)};
    return call_axis(op, &parts->axis, tensor_rank(x)) &&
           call_require(op,
                        size_divides(size_of(parts->count), tensor_shape(x)->sizes[parts->axis],
                                     &parts->run),
                        "axis %d cannot be divided evenly among %d ranks", axis, parts->count);
}

/* `stacked` has a tensor of the shape `each` from every rank. */
static reel_tensor *joined_along(const call *op, node *stacked, shape each, int axis)
{
    axis_parts parts = {axis, tape_rank_count(op->tape), each.sizes[axis]};
    each.sizes[axis] = size_mul(parts.run, size_of(parts.count));
    return call_result(op, node_join_parts(among_ranks(op, stacked, FOR_USER), &each, parts));
}

reel_tensor *reel_all_gather(reel_tensor *x, int axis)
{
    call op = CALL("all_gather", x);
    if (!call_axis(&op, &axis, tensor_rank(x)))
        return NULL;
    int ranks = tape_rank_count(op.tape);
    return ranks == 1
               ? reel_clone(x)
               : joined_along(&op, node_all_gather(tensor_read(x), ranks), *tensor_shape(x), axis);
}

reel_tensor *reel_reduce_scatter(reel_tensor *x, int axis, reel_combine combine)
{
    call op = CALL("reduce_scatter", x);
    axis_parts parts;
    if (!can_combine(&op, x, combine) || !divide_axis(&op, x, axis, &parts))
        return NULL;
    if (parts.count == 1)
        return reel_clone(x);
    shape part = part_shape(tensor_shape(x), parts);
    node *reduced = node_reduce_scatter(node_stack_parts(tensor_read(x), parts),
                                        reduction_for(combine), parts.count);
    return combined(&op, node_reshape(among_ranks(&op, reduced, FOR_USER), &part), combine);
}

reel_tensor *reel_all_to_all(reel_tensor *x, int split_axis, int join_axis)
{
    call op = CALL("all_to_all", x);
    axis_parts parts;
    if (!call_axis(&op, &join_axis, tensor_rank(x)) || !divide_axis(&op, x, split_axis, &parts))
        return NULL;
    if (parts.count == 1)
        return reel_clone(x);
    return joined_along(&op, node_all_to_all(node_stack_parts(tensor_read(x), parts)),
                        part_shape(tensor_shape(x), parts), join_axis);
}
