/* Rebuilds a graph through the rewrites, keeping one node of each kind over the same inputs. */
#include "aot/simplify.h"

#include "aot/aot.h"
#include "core/attributes.h"
#include "core/evaluate.h"

#include <string.h>

static void put(simplifier *state, int64_t word)
{
    LIST_PUSH(state->into->memory, state->key, word);
}

static void put_size(simplifier *state, size value)
{
    put(state, value.constant);
    put(state, (intptr_t)value.terms);
}

/* Layers that each declare the same short table then share all that follows from it. */
static bool put_elements(simplifier *state, const node *op)
{
    enum { MOST_BYTES = 1024 };
    if (op->op != OP_DATA || node_bytes(op) > MOST_BYTES)
        return false;
    const size_t bytes = (size_t)node_bytes(op);
    for (size_t start = 0; start < bytes; start += sizeof(int64_t)) {
        int64_t word = 0;
        memcpy(&word, (const char *)op->is.data + start,
               bytes - start < sizeof word ? bytes - start : sizeof word);
        put(state, word);
    }
    return true;
}

static node *intern(simplifier *state, const node *description)
{
    int64_t words[MOST_ATTRIBUTE_WORDS];
    int word_count = attributes_identify(description, words);
    if (word_count < 0)
        return graph_add(state->into, description);
    state->key.count = 0;
    put(state, description->op);
    put(state, description->dtype);
    put(state, description->shape->rank);
    for (int axis = 0; axis < description->shape->rank; axis++)
        put_size(state, description->shape->sizes[axis]);
    for (int i = 0; i < description->in_count; i++)
        put(state, description->in[i]->id);
    if (put_elements(state, description))
        word_count = 0;
    for (int i = 0; i < word_count; i++)
        put(state, words[i]);
    size_t bytes = (size_t)state->key.count * sizeof(int64_t);
    node *found = map_find(&state->known, state->key.items, bytes);
    if (!found) {
        found = graph_add(state->into, description);
        map_set(&state->known, state->key.items, bytes, found);
    }
    if (found->phase > state->into->phase)
        found->phase = state->into->phase;
    return found;
}

/* Promotion is over, so a constant stays weak only where that keeps more of its digits. */
static node *intern_constant(simplifier *state, node constant)
{
    scalar value = constant_operand(&constant);
    constant.is.constant.weak = value.integer != constant_element(&constant).integer;
    constant.is.constant.value = value;
    return intern(state, &constant);
}

node *simplified(simplifier *state, node description)
{
    if (description.op == OP_CONSTANT)
        return intern_constant(state, description);
    op_class class = node_class(&description);
    if (class != CLASS_SOURCE && class != CLASS_COLLECTIVE && !node_is_tuple(&description) &&
        size_is(shape_elements(description.shape), 0))
        return simplified_constant(state, description.dtype, description.shape, (scalar){0});
    node *simpler = class == CLASS_POINTWISE ? rewrite_pointwise(state, &description)
                                             : rewrite_layout(state, &description);
    if (!simpler && state->routes)
        simpler = rewrite_routing(state, &description);
    return simpler ? simpler : intern(state, &description);
}

node *simplified_constant(simplifier *state, reel_dtype dtype, const shape *extents, scalar value)
{
    return simplified(
        state,
        (node){.op = OP_CONSTANT, .dtype = dtype, .shape = extents, .is.constant.value = value});
}

node *simplified_expand(simplifier *state, node *x, const shape *to)
{
    return simplified(
        state, (node){.op = OP_EXPAND, .dtype = x->dtype, .shape = to, .in = &x, .in_count = 1});
}

static graph *rebuild(const graph *joint, bool routes)
{
    simplifier state = {
        .into = graph_like(joint), .known = {.memory = joint->memory}, .routes = routes};
    const bool *live = graph_live_nodes(joint);
    node **renamed = NEW_ARRAY(joint->memory, node *, joint->nodes.count);
    FOR_EACH (item, joint->nodes) {
        if (!live[(*item)->id])
            continue;
        node description = **item;
        description.in = graph_renamed_inputs(state.into, *item, renamed);
        graph_stamp_like(state.into, *item);
        renamed[description.id] = description.recomputed
                                      ? graph_copy(state.into, *item, description.in)
                                      : simplified(&state, description);
    }
    FOR_EACH (output, joint->outputs) {
        graph_output kept = *output;
        kept.value = renamed[output->value->id];
        if (kept.value->op != OP_VARIABLE || kept.value->is.variable != kept.variable)
            LIST_PUSH(joint->memory, state.into->outputs, kept);
    }
    return graph_trim(state.into);
}

graph *aot_simplify(const graph *joint)
{
    return rebuild(joint, false);
}

const graph *aot_route(const graph *joint)
{
    FOR_EACH (item, joint->nodes)
        if (node_attributes(*item) == ATTRIBUTES_GROUPED ||
            ((*item)->op == OP_ARGSORT && (*item)->shape->rank == 1))
            return rebuild(joint, true);
    return joint;
}
