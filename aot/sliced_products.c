/* Takes a slice of a wide product's rows from its left operand instead, as when the logits lose
 * their last position to meet shifted labels. No other rows are made, and the gradient needs no
 * padding. */
#include "aot/aot.h"
#include "core/build.h"

enum { WIDER = 4, MOST_OPS_BETWEEN = 16 };

static bool serves_all_rows(const node *operand)
{
    return size_equal(shape_elements(operand->shape), node_width(operand));
}

/* The number of the only operand that differs from row to row, or -1. */
static int operand_with_rows(const node *op)
{
    if (op->op != OP_RESHAPE && (node_class(op) != CLASS_POINTWISE || op->op == OP_CHECK))
        return -1;
    int found = -1;
    for (int i = 0; i < op->in_count; i++) {
        if (serves_all_rows(op->in[i]))
            continue;
        if (found >= 0 || !size_equal(node_width(op->in[i]), node_width(op)))
            return -1;
        found = i;
    }
    return found;
}

static bool slices_wide_product(const node *op, const void *counts)
{
    const int *uses = counts;
    if (op->op != OP_SLICE || op->is.window.axis == op->shape->rank - 1 ||
        shape_equal(op->shape, op->in[0]->shape))
        return false;
    const node *value = op->in[0];
    for (int ops = 0; ops < MOST_OPS_BETWEEN && uses[value->id] == 1; ops++) {
        if (is_matrix_product(value))
            return WIDER * node_elements(value->in[0]) <= node_elements(value);
        if (operand_with_rows(value) < 0)
            break;
        value = value->in[operand_with_rows(value)];
    }
    return false;
}

static node *as_rows(node *x)
{
    const shape matrix = {2, {shape_product(x->shape, 0, x->shape->rank - 1), node_width(x)}};
    return x->shape->rank > 2 ? node_reshape(x, &matrix) : x;
}

static node *sliced_product(const node *slice, const node *product)
{
    const int axis = slice->is.window.axis;
    shape whole = *slice->in[0]->shape;
    whole.sizes[whole.rank - 1] = node_width(product->in[0]);
    graph_stamp_like(product->graph, product);
    node *rows = node_slice(node_reshape(product->in[0], &whole), axis, slice->is.window.start,
                            slice->shape->sizes[axis], slice->is.window.stride);
    return node_matmul_as(as_rows(rows), product->in[1], product->dtype);
}

/* As a matrix. */
static node *sliced_rows(const node *slice, const node *value)
{
    if (value->op == OP_RESHAPE)
        return sliced_rows(slice, value->in[0]);
    if (is_matrix_product(value))
        return sliced_product(slice, value);
    node *inputs[3], made = *value;
    for (int i = 0; i < value->in_count; i++)
        inputs[i] = i == operand_with_rows(value) ? sliced_rows(slice, value->in[i])
                                                  : as_rows(value->in[i]);
    graph_stamp_like(value->graph, value);
    made.in = inputs;
    return node_make(value->graph, made);
}

static node *slice_operand(const node *op, node *const *inputs, const void *uses)
{
    (void)uses;
    return node_reshape(sliced_rows(op, inputs[0]), op->shape);
}

const graph *aot_slice_before_products(const graph *tape)
{
    return graph_expand(tape, slices_wide_product, slice_operand, graph_count_uses(tape, NULL));
}
