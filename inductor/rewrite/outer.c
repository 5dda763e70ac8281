/* Turns a matmul that sums a single term into pointwise work, which fuses with its readers. The
 * gradient of a layer with one output is such a product.
 *
 * Products whose results meet in pointwise work would share a kernel, which needs all their
 * operands or results in memory at once. So a long chain of them, as in a recurrence, is left
 * alone. */
#include "core/build.h"
#include "inductor/rewrite/rewrite.h"

enum { LONGEST_CHAIN = 3 };

/* A set of nodes that pointwise work connects, downstream of outer products. */
typedef struct chain {
    struct chain *joined; /* the set that it became part of */
    int products;
} chain;

static bool is_outer_product(const node *op)
{
    return is_lone_matmul(op) && dtype_is_real(op->dtype) &&
           size_is(op->in[0]->shape->sizes[op->in[0]->shape->rank - 1], 1);
}

static chain *whole_chain(chain *part)
{
    for (; part->joined; part = part->joined)
        if (part->joined->joined)
            part->joined = part->joined->joined;
    return part;
}

static chain *find_chains(const graph *old)
{
    chain *chains = NEW_ARRAY(old->memory, chain, old->nodes.count);
    FOR_EACH (each, old->nodes) {
        const node *op = *each;
        chain *own = &chains[op->id];
        own->products = is_outer_product(op);
        if (node_class(op) != CLASS_POINTWISE && node_class(op) != CLASS_VIEW)
            continue;
        for (int i = 0; i < op->in_count; i++) {
            chain *earlier = whole_chain(&chains[op->in[i]->id]);
            if (earlier->products && earlier != own) {
                own->products += earlier->products;
                earlier->joined = own;
            }
        }
    }
    return chains;
}

static bool is_worth_fusing(const node *op, const void *chains)
{
    return is_outer_product(op) && whole_chain((chain *)chains + op->id)->products <= LONGEST_CHAIN;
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
    return graph_expand(old, is_worth_fusing, multiplied, find_chains(old));
}
