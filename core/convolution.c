#include "core/convolution.h"

convolution_roles convolution_roles_of(const node *op)
{
    if (op->op == OP_CONVOLUTION_TO_INPUT)
        return (convolution_roles){.image = op, .weight = op->in[1], .output = op->in[0]};
    if (op->op == OP_CONVOLUTION_TO_WEIGHT)
        return (convolution_roles){.image = op->in[1], .weight = op, .output = op->in[0]};
    return (convolution_roles){.image = op->in[0], .weight = op->in[1], .output = op};
}

static shape channels_first(const node *op, const node *value)
{
    shape moved = *value->shape;
    for (int axis = CHANNEL_AXIS; op->is.convolution->channels_last && axis < moved.rank; axis++)
        moved.sizes[axis] = value->shape->sizes[axis == CHANNEL_AXIS ? moved.rank - 1 : axis - 1];
    return moved;
}

convolution_shapes convolution_shapes_of(const node *op)
{
    const convolution_roles roles = convolution_roles_of(op);
    return (convolution_shapes){channels_first(op, roles.image), channels_first(op, roles.weight),
                                channels_first(op, roles.output)};
}

bool convolution_elements_within(const convolution_shapes *shapes, int64_t most)
{
    const shape *all[] = {&shapes->image, &shapes->weight, &shapes->output};
    for (int i = 0; i < COUNT_OF(all); i++) {
        const int64_t elements = size_most(shape_elements(all[i]));
        if (elements == 0 || elements > most)
            return false;
    }
    return true;
}

double convolution_flops(const node *op)
{
    const convolution_roles roles = convolution_roles_of(op);
    const shape *weight = roles.weight->shape;
    return 2 * (double)size_most(shape_elements(roles.output->shape)) *
           (double)size_most(shape_product(weight, 1, weight->rank));
}
