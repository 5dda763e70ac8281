/* Turns a matmul that sums a single term into pointwise work, which fuses with its readers. The
 * gradient of a layer with one output is such a product. */
#include "core/build.h"
#include "inductor/rewrite/rewrite.h"

static bool is_outer_product(const node *op, const void *user)
{
    (void)user;
    return op->op == OP_MATMUL && op->in_count == 2 && dtype_is_real(op->dtype) &&
           size_is(op->in[0]->shape.sizes[op->in[0]->shape.rank - 1], 1);
}

static node *multiplied(const node *op, node *const *in, const void *user)
{
    (void)user;
    reel_dtype dtype = dtype_computed(op->dtype);
    node *term = node_binary(OP_MUL, node_convert(in[0], dtype), node_convert(in[1], dtype));
    /* A sum starts from zero, and so is never -0. */
    return node_convert(node_binary(OP_ADD, term, node_real(term->graph, 0)), op->dtype);
}

const graph *expand_outer_products(const graph *old)
{
    return graph_expand(old, is_outer_product, multiplied, NULL);
}
