/* Shapes: products, equality and broadcasting. */
#include "core/size.h"

size shape_product(const shape *extents, int first, int end)
{
    size product = size_of(1);
    for (int axis = first; axis < end; axis++)
        product = size_mul(product, extents->sizes[axis]);
    return product;
}

size shape_elements(const shape *extents)
{
    return shape_product(extents, 0, extents->rank);
}

bool shape_equal(const shape *a, const shape *b)
{
    for (int axis = 0; axis < a->rank && axis < b->rank; axis++)
        if (!size_equal(a->sizes[axis], b->sizes[axis]))
            return false;
    return a->rank == b->rank;
}

bool shape_broadcast(const shape *a, const shape *b, shape *out)
{
    shape both = a->rank > b->rank ? *a : *b;
    const shape *shorter = a->rank > b->rank ? b : a;
    for (int axis = 0; axis < shorter->rank; axis++) {
        size *joint = &both.sizes[both.rank - shorter->rank + axis];
        if (size_is(*joint, 1))
            *joint = shorter->sizes[axis];
        else if (!size_is(shorter->sizes[axis], 1) && !size_equal(*joint, shorter->sizes[axis]))
            return false;
    }
    *out = both;
    return true;
}

shape shape_of_constants(const reel_shape *constants)
{
    shape result = {.rank = constants->rank};
    for (int axis = 0; axis < constants->rank; axis++)
        result.sizes[axis] = size_of(constants->sizes[axis]);
    return result;
}
