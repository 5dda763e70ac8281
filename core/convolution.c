#include "core/convolution.h"

convolution_roles convolution_roles_of(const node *op)
{
    if (op->op == OP_CONVOLUTION_TO_INPUT)
        return (convolution_roles){.image = op, .weight = op->in[1], .output = op->in[0]};
    if (op->op == OP_CONVOLUTION_TO_WEIGHT)
        return (convolution_roles){.image = op->in[1], .weight = op, .output = op->in[0]};
    return (convolution_roles){.image = op->in[0], .weight = op->in[1], .output = op};
}

double convolution_flops(const node *op)
{
    const convolution_roles roles = convolution_roles_of(op);
    const shape *weight = roles.weight->shape;
    return 2 * (double)size_most(shape_elements(roles.output->shape)) *
           (double)size_most(shape_product(weight, 1, weight->rank));
}
