/* Spares backward the loads of saved values that follow from others which it loads anyway.
 *
 * To the partitioner a value is free once a matmul needs it too, but each pointwise reader still
 * pays for its bytes. */
#include "core/build.h"
#include "inductor/rewrite/rewrite.h"

enum { MOST_OPS = 16, SMALL = 16 /* times fewer elements, and an operand hardly counts */ };

typedef struct {
    bool loaded;      /* a clone of backward reads it */
    const node *root; /* the one large value, which is `loaded`, from which it follows */
    int ops;
    node *clone;
} derivation;

static bool is_small_beside(const node *operand, const node *op)
{
    return node_elements(operand) * SMALL <= node_elements(op);
}

static void derive(const node *op, derivation *all)
{
    const op_cost cost = op_table[op->op].cost;
    if (op->op != OP_RESHAPE && (node_class(op) != CLASS_POINTWISE || cost != COST_SIMPLE))
        return;
    const node *root = NULL;
    int ops = 0;
    for (int i = 0; i < op->in_count; i++) {
        const node *input = op->in[i];
        const derivation *its = &all[input->id];
        if (is_small_beside(input, op))
            continue;
        const node *from = its->loaded ? input : its->root;
        if (!from || (root && root != from))
            return;
        root = from;
        ops = !its->loaded && its->ops > ops ? its->ops : ops;
    }
    all[op->id].root = ops < MOST_OPS ? root : NULL;
    all[op->id].ops = ops + 1;
}

static bool is_spared(const node *reader, const node *value, const derivation *all)
{
    const derivation *its = &all[value->id];
    return reader->phase == PHASE_BACKWARD && node_class(reader) == CLASS_POINTWISE &&
           !its->loaded && its->root && node_bytes(its->root) <= node_bytes(value);
}

static node *clone_of(graph *into, const node *op, derivation *all, node *const *now)
{
    if (all[op->id].clone)
        return all[op->id].clone;
    node **inputs = graph_renamed_inputs(into, op, now);
    for (int i = 0; i < op->in_count; i++)
        if (!is_small_beside(op->in[i], op) && !all[op->in[i]->id].loaded)
            inputs[i] = clone_of(into, op->in[i], all, now);
    node *clone = all[op->id].clone = graph_copy(into, op, inputs);
    clone->phase = PHASE_BACKWARD;
    clone->recomputed = true;
    return clone;
}

const graph *recompute_beside_operands(const graph *old)
{
    derivation *all = NEW_ARRAY(old->memory, derivation, old->nodes.count);
    FOR_EACH (at, old->nodes)
        for (int i = 0; (*at)->recomputed && !is_opaque(*at) && i < (*at)->in_count; i++)
            all[(*at)->in[i]->id].loaded = (*at)->in[i]->phase == PHASE_FORWARD;
    bool found = false;
    FOR_EACH (at, old->nodes) {
        if ((*at)->phase == PHASE_FORWARD)
            derive(*at, all);
        for (int i = 0; i < (*at)->in_count; i++)
            found |= is_spared(*at, (*at)->in[i], all);
    }
    if (!found)
        return old;
    graph *into = graph_like(old);
    node **now = NEW_ARRAY(old->memory, node *, old->nodes.count);
    FOR_EACH (at, old->nodes) {
        node **inputs = graph_renamed_inputs(into, *at, now);
        for (int i = 0; i < (*at)->in_count; i++)
            if (is_spared(*at, (*at)->in[i], all))
                inputs[i] = clone_of(into, (*at)->in[i], all, now);
        now[(*at)->id] = graph_copy(into, *at, inputs);
    }
    graph_copy_outputs(into, old, now);
    return graph_trim(into);
}
