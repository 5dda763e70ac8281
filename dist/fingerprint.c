/* Tells ranks that have built different models apart, before they exchange anything. */
#include "dist/dist.h"

#include <string.h>

bool dist_has_collectives(const graph *step_graph)
{
    FOR_EACH (each, step_graph->nodes)
        if (node_class(*each) == CLASS_COLLECTIVE)
            return true;
    return false;
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
    return hash_bytes(hash, &value, sizeof value);
}

uint64_t dist_mix_node(uint64_t hash, const node *op)
{
    hash = mix(mix(hash, op->op), op->dtype);
    if (op->op == OP_VARIABLE)
        hash = hash_bytes(hash, op->is.variable->name, strlen(op->is.variable->name));
    else if (node_class(op) == CLASS_COLLECTIVE)
        hash = mix(mix(mix(hash, op->is.combine), (uint64_t)op->is.sender),
                   (uint64_t)op->is.group.stride);
    else
        return hash;
    for (int axis = 0; axis < op->shape->rank; axis++)
        hash = mix(hash, (uint64_t)size_most(op->shape->sizes[axis]));
    return hash;
}

/* Only what leads to a collective or a parameter counts, so one rank may have extra outputs. */
uint64_t dist_fingerprint(const graph *recorded, const dist_plan *plan)
{
    bool *counts = NEW_ARRAY(recorded->memory, bool, recorded->nodes.count);
    FOR_EACH (each, recorded->nodes)
        counts[(*each)->id] =
            node_class(*each) == CLASS_COLLECTIVE ||
            ((plan->shard_weights || plan->splits.count) && (*each)->op == OP_VARIABLE &&
             (*each)->is.variable->kind == VARIABLE_PARAMETER);
    FOR_EACH (output, recorded->outputs)
        counts[output->value->id] |=
            output->variable && output->variable->kind == VARIABLE_PARAMETER;
    graph_mark_ancestors(recorded, counts);

    uint64_t hash = mix(mix(plan->bucket_bytes, plan->reduce_in_bf16), plan->shard_weights);
    hash = mix(mix(hash, (uint64_t)plan->sharers.count), (uint64_t)plan->mesh.tensor_ranks);
    FOR_EACH (rule, plan->splits)
        hash =
            mix(mix(hash_bytes(hash, rule->pattern, strlen(rule->pattern)), (uint64_t)rule->axis),
                (uint64_t)rule->blocks);
    FOR_EACH (cycle, recorded->cycles)
        hash = mix(hash, (uint64_t)cycle->length);
    FOR_EACH (each, recorded->nodes)
        if (counts[(*each)->id])
            hash = dist_mix_node(hash, *each);
    return hash;
}
