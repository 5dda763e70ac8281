/* Writes a convolution as one term for each tap. */
#include "inductor/convolution/taps.h"

#include "core/build.h"
#include "core/convolution.h"

enum { MOST_TAPS = 8 };

/* The one spatial axis along which the image is more than a pixel, or -1. */
static int sequence_axis(convolution_roles roles)
{
    int found = -1;
    for (int axis = FIRST_SPATIAL_AXIS; axis < roles.image->shape->rank; axis++) {
        if (size_is(roles.image->shape->sizes[axis], 1) &&
            size_is(roles.output->shape->sizes[axis], 1) &&
            size_is(roles.weight->shape->sizes[axis], 1))
            continue;
        if (found >= 0)
            return -1;
        found = axis;
    }
    return found;
}

bool is_sum_of_taps(const node *op)
{
    const convolution_roles roles = convolution_roles_of(op);
    const convolution_attributes *is = op->is.convolution;
    const size *weight = roles.weight->shape->sizes;
    const int axis = sequence_axis(roles);
    bool plain = axis >= 0 && size_is(weight[0], is->groups) && size_is(weight[CHANNEL_AXIS], 1);
    for (int i = 0; i < op->shape->rank - FIRST_SPATIAL_AXIS; i++)
        plain &= is->stride[i] == 1;
    return plain && size_is_constant(weight[axis]) && weight[axis].constant <= MOST_TAPS;
}

/* In f32 at least: element i is x's i + offset, or 0 where it has none. */
static node *shifted(node *x, int axis, int64_t offset, size length)
{
    const int64_t before = offset < 0 ? -offset : 0;
    const size start = size_of(offset + before);
    const size padded =
        size_max(size_add(x->shape->sizes[axis], size_of(before)), size_add(start, length));
    if (!size_equal(padded, x->shape->sizes[axis]))
        x = node_pad(x, axis, size_of(before), padded, 1, (scalar){0});
    return node_convert(node_slice(x, axis, start, length, 1), dtype_computed(x->dtype));
}

/* A copy, because a tap's weights lie apart, and a kernel would load each of them by itself. */
static node *weights_of_tap(node *weight, int axis, int tap)
{
    return node_stored(node_transpose(node_slice(weight, axis, size_of(tap), size_of(1), 1), 0, 1));
}

node *as_sum_of_taps(const node *op, node *const *in)
{
    const convolution_roles roles = convolution_roles_of(op);
    const int axis = sequence_axis(roles), taps = (int)roles.weight->shape->sizes[axis].constant;
    const int64_t dilation = op->is.convolution->dilation[axis - FIRST_SPATIAL_AXIS];
    const int64_t padding = op->is.convolution->padding[axis - FIRST_SPATIAL_AXIS];
    const reel_dtype wide = dtype_computed(op->dtype);
    const unsigned all_but_channels = ((1U << op->shape->rank) - 1) ^ (1U << CHANNEL_AXIS);
    node *terms[MOST_TAPS], *sum = NULL;
    for (int tap = 0; tap < taps; tap++) {
        const int64_t offset = (tap * dilation) - padding;
        if (op->op == OP_CONVOLUTION_TO_WEIGHT) {
            node *read = shifted(in[1], axis, offset, in[0]->shape->sizes[axis]);
            node *products = node_binary(OP_MUL, node_convert(in[0], wide), read);
            node *total = node_reduce(OP_SUM, products, all_but_channels);
            terms[tap] = node_transpose(total, BATCH_AXIS, CHANNEL_AXIS);
            continue;
        }
        node *factor = weights_of_tap(in[1], axis, tap);
        node *read = shifted(in[0], axis, op->op == OP_CONVOLUTION ? offset : -offset,
                             op->shape->sizes[axis]);
        node *term = node_binary(OP_MUL, read, node_convert(factor, wide));
        sum = sum ? node_binary(OP_ADD, sum, term) : term;
    }
    return node_convert(sum ? sum : node_cat(terms, taps, axis), op->dtype);
}
