/* Two steps from which the rewrites of convolutions arrange their operands. */
#pragma once

#include "core/build.h"

/* `length` elements, of which the first `before` are zeros, as are any past x's own. */
static inline node *resized(node *x, int axis, int64_t before, size length)
{
    const size padded = size_max(size_add(x->shape->sizes[axis], size_of(before)), length);
    if (!size_equal(padded, x->shape->sizes[axis]))
        x = node_pad(x, axis, size_of(before), padded, 1, (scalar){0});
    return size_equal(padded, length) ? x : node_slice(x, axis, size_of(0), length, 1);
}

static inline node *with_axis_moved(node *x, int from, int to)
{
    int8_t order[REEL_MAX_RANK] = {0};
    for (int axis = 0, next = 0; axis < x->shape->rank; axis++) {
        next += axis != to && next == from;
        order[axis] = (int8_t)(axis == to ? from : next++);
    }
    return node_permute(x, order);
}
