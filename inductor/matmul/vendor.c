/* The layouts of device/vendor.h, as far as they can be shown for all values of the dims. */
#include "inductor/matmul/vendor.h"

#include "inductor/launch/instance.h"

static bool stored_along(const view *tensor, int inner, int outer)
{
    const size *sizes = tensor->shape.sizes;
    return (size_is(tensor->strides[inner], 1) || size_most(sizes[inner]) <= 1) &&
           (size_at_most(sizes[inner], tensor->strides[outer]) || size_most(sizes[outer]) <= 1);
}

bool matmul_vendor_takes(const view *layout)
{
    int rows = layout->shape.rank - 2, columns = rows + 1;
    for (int axis = 0; axis < rows; axis++) {
        if (size_least(layout->strides[axis]) < 0)
            return false;
    }
    return stored_along(layout, columns, rows) || stored_along(layout, rows, columns);
}

launch *matmul_call_vendor(site *at)
{
    const node *op = at->op;
    const view operands[] = {at->inputs[0], at->inputs[1], at->results[0], at->results[0]};
    launch *call = site_call(at, operands, op->in_count + 1, 1);
    size depth = op->in[0]->shape.sizes[op->shape.rank - 1];
    call->flops = 2 * (double)size_most(shape_elements(&op->shape)) * (double)size_most(depth);
    for (int i = 0; i <= op->in_count; i++)
        call->bytes += view_bytes(&operands[i]);
    return call;
}
