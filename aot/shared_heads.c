/* Gives an attention its keys and values as they were before each head was repeated for a group of
 * queries. The op shares heads itself, so the copies go, and so do the sums of their gradients. */
#include "aot/aot.h"
#include "core/attention.h"
#include "core/build.h"

static bool keeps_elements(const node *op)
{
    return op->op == OP_CAST || op->op == OP_RESHAPE ||
           (op->op == OP_EXPAND && shape_equal(op->shape, op->in[0]->shape));
}

/* The expansion [batch, heads, 1 to repeats, length, head size] that the operand is made of, or
 * NULL. A value that is `watched` keeps its place, as its gradient may be asked for. */
static const node *repetition_in(const node *operand, const bool *watched)
{
    const node *at = operand;
    for (; keeps_elements(at) && !(watched && watched[at->id]); at = at->in[0])
        ;
    if (at->op != OP_EXPAND || at->shape->rank != 5 || (watched && watched[at->id]))
        return NULL;
    const size *sizes = operand->shape->sizes, heads = at->shape->sizes[HEAD];
    const shape single = {5, {sizes[BATCH], heads, size_of(1), sizes[LENGTH], sizes[FEATURE]}};
    return shape_equal(at->in[0]->shape, &single) &&
                   size_equal(size_mul(heads, at->shape->sizes[2]), sizes[HEAD]) &&
                   size_equal(shape_elements(at->shape), shape_elements(operand->shape))
               ? at
               : NULL;
}

static bool has_repeated_heads(const node *op, const void *watched)
{
    if (op->op != OP_ATTENTION)
        return false;
    const node *keys = repetition_in(op->in[K], watched);
    const node *values = repetition_in(op->in[V], watched);
    return keys && values && size_equal(keys->shape->sizes[HEAD], values->shape->sizes[HEAD]);
}

/* Casts stay, in their order. */
static node *unrepeated(const node *at, const node *repetition, const shape *extents)
{
    if (at == repetition)
        return node_reshape(at->in[0], extents);
    node *inner = unrepeated(at->in[0], repetition, extents), cast = *at;
    cast.shape = inner->shape;
    return at->op == OP_CAST ? graph_copy(at->graph, &cast, &inner) : inner;
}

static node *share_heads(const node *op, node *const *inputs, const void *watched)
{
    (void)watched;
    graph *into = inputs[Q]->graph;
    node **operands = arena_copy(into->memory, (const void *)inputs, op->in_count * sizeof(node *));
    for (int i = K; i <= V; i++) {
        const node *repetition = repetition_in(inputs[i], NULL);
        shape extents = *inputs[i]->shape;
        extents.sizes[HEAD] = repetition->shape->sizes[HEAD];
        operands[i] = unrepeated(inputs[i], repetition, &extents);
    }
    return graph_copy(into, op, operands);
}

const graph *aot_share_heads(const graph *tape)
{
    bool *watched = NEW_ARRAY(tape->memory, bool, tape->nodes.count);
    FOR_EACH (at, tape->nodes)
        for (int i = 0; node_class(*at) == CLASS_TAPE && i < (*at)->in_count; i++)
            watched[(*at)->in[i]->id] = true;
    return graph_expand(tape, has_repeated_heads, share_heads, watched);
}
