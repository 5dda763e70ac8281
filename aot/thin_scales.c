/* Moves a scalar factor from a bf16 product onto its thin left operand: s (x A) B becomes (s x A)
 * B, as low-rank adapters are written either way. Neither the product nor, in backward, its
 * gradient then needs a pass for the factor. f16 is left alone, since the operand could overflow.
 */
#include "aot/aot.h"
#include "core/build.h"

enum { THINNER = 4 };

static const node *thin_product_behind(const node *value, const int *uses)
{
    while (value->op == OP_RESHAPE && uses[value->id] == 1)
        value = value->in[0];
    return is_lone_matmul(value) && uses[value->id] == 1 && value->dtype == REEL_BF16 &&
                   value->in[0]->dtype == REEL_BF16 &&
                   THINNER * node_elements(value->in[0]) <= node_elements(value)
               ? value
               : NULL;
}

/* The number of the operand that is such a product, or -1. */
static int scaled_operand(const node *op, const int *uses)
{
    for (int i = 0; op->op == OP_MUL && i < 2; i++)
        if (op->in[1 - i]->shape->rank == 0 && thin_product_behind(op->in[i], uses))
            return i;
    return -1;
}

static bool scales_thin_product(const node *op, const void *uses)
{
    return scaled_operand(op, uses) >= 0;
}

static node *scale_operand(const node *op, node *const *inputs, const void *uses)
{
    const int scaled = scaled_operand(op, uses);
    const node *product = without_reshapes(inputs[scaled]);
    node *operands[] = {node_binary(OP_MUL, product->in[0], inputs[1 - scaled]), product->in[1]};
    return node_reshape(graph_copy(product->graph, product, operands), op->shape);
}

const graph *aot_scale_thin_operands(const graph *tape)
{
    return graph_expand(tape, scales_thin_product, scale_operand, graph_count_uses(tape, NULL));
}
