/* Turns a matmul that sums a single term into pointwise work, which fuses with its readers. The
 * gradient of a layer with one output is such a product. */
#include "core/build.h"
#include "inductor/rewrite/rewrite.h"

static bool is_outer_product(const node *op)
{
    return op->op == OP_MATMUL && op->in_count == 2 && dtype_is_real(op->dtype) &&
           size_is(op->in[0]->shape.sizes[op->in[0]->shape.rank - 1], 1);
}

static node *multiplied(const node *op, node *a, node *b)
{
    reel_dtype dtype = dtype_computed(op->dtype);
    node *term = node_binary(OP_MUL, node_convert(a, dtype), node_convert(b, dtype));
    /* A sum starts from zero, and so is never -0. */
    return node_convert(node_binary(OP_ADD, term, node_real(a->graph, 0)), op->dtype);
}

const graph *expand_outer_products(const graph *old)
{
    bool any = false;
    FOR_EACH (at, old->nodes)
        any |= is_outer_product(*at);
    if (!any)
        return old;
    graph *into = graph_like(old);
    node **now = NEW_ARRAY(old->memory, node *, old->nodes.count);
    FOR_EACH (at, old->nodes) {
        const node *op = *at;
        into->scope = op->scope;
        into->phase = op->phase;
        into->recomputed = op->recomputed;
        now[op->id] = is_outer_product(op) ? multiplied(op, now[op->in[0]->id], now[op->in[1]->id])
                                           : graph_copy_renamed(into, op, now);
    }
    graph_copy_outputs(into, old, now);
    return into;
}
