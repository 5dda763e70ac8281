/* Joins 16-bit products that are only added up into one matmul, which sums them in its
 * accumulators: a layer and its low-rank adapter, or the gradients that several layers give to one
 * input. */
#include "core/build.h"
#include "inductor/launch/provider.h"
#include "inductor/rewrite/rewrite.h"

#include <string.h>

typedef struct {
    const node *user;       /* the last one */
    const node *total;      /* the last of the additions that it alone leads to */
    const node *next_term;  /* for a product: the later one that takes it over */
    const node *prior_term; /* and the other way */
    int terms;
} node_facts;

/* A sum in f16 could overflow where the recorded one in f32 does not. */
static bool has_wide_range(const node *value)
{
    return value->dtype == REEL_BF16 || value->dtype == REEL_F32;
}

static bool passes_on(const node *user, const node *value)
{
    bool keeps_range = user->op == OP_CAST && has_wide_range(value) && has_wide_range(user);
    return (user->op == OP_ADD || user->op == OP_RESHAPE || keeps_range) &&
           user->phase == value->phase && user->recomputed == value->recomputed &&
           size_equal(shape_elements(user->shape), shape_elements(value->shape));
}

static node_facts *find_totals(const graph *old)
{
    node_facts *facts = NEW_ARRAY(old->memory, node_facts, old->nodes.count);
    const int *uses = graph_count_uses(old, NULL);
    FOR_EACH (at, old->nodes)
        for (int i = 0; i < (*at)->in_count; i++)
            facts[(*at)->in[i]->id].user = *at;
    for (int id = old->nodes.count - 1; id >= 0; id--) {
        node_facts *its = &facts[id];
        if (uses[id] != 1 || !its->user || !passes_on(its->user, old->nodes.items[id]))
            continue;
        its->total = facts[its->user->id].total;
        if (!its->total && its->user->op == OP_ADD)
            its->total = its->user;
    }
    return facts;
}

static bool link_terms(const graph *old, const target *on, node_facts *facts)
{
    const node **latest = NEW_ARRAY(old->memory, const node *, old->nodes.count); /* by total */
    bool found = false;
    FOR_EACH (at, old->nodes) {
        const node *product = *at;
        node_facts *its = &facts[product->id];
        if (!is_matrix_product(product) || !its->total ||
            !provider_of(product)->can_be_term(on, product))
            continue;
        const node *prior = latest[its->total->id];
        its->terms = 1;
        if (prior && prior->dtype == product->dtype && shape_equal(prior->shape, product->shape) &&
            facts[prior->id].terms < MOST_TERMS) {
            its->terms += facts[prior->id].terms;
            its->prior_term = prior;
            facts[prior->id].next_term = product;
            found = true;
        }
        latest[its->total->id] = product;
    }
    return found;
}

static int64_t depth_of(node *const *operands)
{
    return size_most(operands[1]->shape->sizes[0]);
}

/* Only a later term can take less than a whole step along k, so the deepest comes first. */
static node *sum_of_terms(graph *into, const node *last, const node_facts *facts, node **now)
{
    node whole = *last;
    whole.in_count = 2 * facts[last->id].terms;
    node *operands[2 * MOST_TERMS], **next = operands + whole.in_count;
    for (const node *term = last; term; term = facts[term->id].prior_term) {
        *--next = now[term->in[1]->id];
        *--next = now[term->in[0]->id];
    }
    for (next = operands + 2; next < operands + whole.in_count; next += 2) {
        if (depth_of(next) <= depth_of(operands))
            continue;
        node *const pair[] = {next[0], next[1]};
        memcpy(next, operands, sizeof pair);
        memcpy(operands, pair, sizeof pair);
    }
    return graph_copy(into, &whole, operands);
}

/* NULL stands for a term that has moved to a later product. */
static node *without_moved_terms(graph *into, const node *op, node **now)
{
    node *rest = NULL;
    int present = 0;
    for (int i = 0; i < op->in_count; i++) {
        present += now[op->in[i]->id] != NULL;
        rest = rest ? rest : now[op->in[i]->id];
    }
    if (present == op->in_count)
        return graph_copy_renamed(into, op, now);
    graph_stamp_like(into, op);
    return !rest || shape_equal(rest->shape, op->shape) ? rest : node_expand(rest, op->shape);
}

const graph *join_summed_products(const graph *old, const target *on)
{
    node_facts *facts = find_totals(old);
    if (!link_terms(old, on, facts))
        return old;
    graph *into = graph_like(old);
    node **now = NEW_ARRAY(old->memory, node *, old->nodes.count);
    FOR_EACH (at, old->nodes) {
        const node_facts *its = &facts[(*at)->id];
        if (!its->next_term)
            now[(*at)->id] = its->prior_term ? sum_of_terms(into, *at, facts, now)
                                             : without_moved_terms(into, *at, now);
    }
    graph_copy_outputs(into, old, now);
    return into;
}
