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

void shape_find_owners(const shape *whole, const shape *split, int *owners)
{
    for (int axis = 0, next = 0; axis < whole->rank; axis++)
        for (int first = next; !size_equal(shape_product(split, first, next), whole->sizes[axis]);)
            owners[next++] = axis;
}

bool shape_common_split(const shape *a, const shape *b, shape *out)
{
    const shape *sides[] = {a, b};
    size rests[] = {size_of(1), size_of(1)}; /* of each side's current axis */
    int next[] = {0, 0};
    for (out->rank = 0;; out->rank++) {
        for (int i = 0; i < 2; i++)
            while (size_is(rests[i], 1) && next[i] < sides[i]->rank)
                rests[i] = sides[i]->sizes[next[i]++];
        if (size_is(rests[0], 1) || size_is(rests[1], 1) || out->rank == REEL_MAX_RANK)
            return size_is(rests[0], 1) && size_is(rests[1], 1);
        const size part = rests[size_divides(rests[0], rests[1], NULL) ? 0 : 1];
        for (int i = 0; i < 2; i++) {
            size rest;
            if (!size_divides(part, rests[i], &rest) || !size_equal(size_mul(part, rest), rests[i]))
                return false;
            rests[i] = rest;
        }
        out->sizes[out->rank] = part;
    }
}
