/* Views between a tensor and its parts along an axis. */
#include "core/parts.h"

static size rounds_of(const shape *whole, axis_parts parts)
{
    size round = size_mul(parts.run, size_of(parts.count)), length = whole->sizes[parts.axis];
    return size_equal(length, round) ? size_of(1) : size_floor_div(length, round);
}

shape part_shape(const shape *whole, axis_parts parts)
{
    shape part = *whole;
    part.sizes[parts.axis] = size_mul(rounds_of(whole, parts), parts.run);
    return part;
}

/* The whole as [rounds, count, elements of a run]. */
static shape in_runs(const shape *whole, axis_parts parts)
{
    return (shape){3,
                   {size_mul(shape_product(whole, 0, parts.axis), rounds_of(whole, parts)),
                    size_of(parts.count),
                    size_mul(parts.run, shape_product(whole, parts.axis + 1, whole->rank))}};
}

node *node_stack_parts(node *whole, axis_parts parts)
{
    if (!whole)
        return NULL;
    shape runs = in_runs(whole->shape, parts);
    return node_transpose(node_reshape(whole, &runs), 0, 1);
}

node *node_join_parts(node *stacked, const shape *whole, axis_parts parts)
{
    shape runs = in_runs(whole, parts);
    shape by_part = {3, {runs.sizes[1], runs.sizes[0], runs.sizes[2]}};
    return node_reshape(node_transpose(node_reshape(stacked, &by_part), 0, 1), whole);
}

node *node_take_part(node *whole, axis_parts parts, int which)
{
    if (size_is(rounds_of(whole->shape, parts), 1))
        return node_slice(whole, parts.axis, size_mul(parts.run, size_of(which)), parts.run, 1);
    shape runs = in_runs(whole->shape, parts), part = part_shape(whole->shape, parts);
    return node_reshape(node_slice(node_reshape(whole, &runs), 1, size_of(which), size_of(1), 1),
                        &part);
}

node *node_gather_parts(node *part, const shape *whole, axis_parts parts, rank_group group,
                        collective_purpose purpose)
{
    node *stacked = node_among(node_all_gather(part, group.count), group, purpose);
    return node_join_parts(stacked, whole, parts);
}
