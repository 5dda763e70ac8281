/* Cuts a graph down to what this rank has to do: it need not compute what it only receives.
 *
 * But it must still take part in every collective, also in one whose result it no longer uses. So
 * the meaningless input of a received broadcast is made to depend on those. */
#include "dist/rewrite.h"

static bool is_received(const node *op, const dist_plan *plan)
{
    return op->op == OP_BROADCAST && is_implied(op) && op->is.sender != sharer_place(plan);
}

static bool is_others_state(const graph_output *output)
{
    return output->variable && output->variable->kind == VARIABLE_SHARD &&
           node_elements(output->value) == 0;
}

static const bool *find_used(const graph *step_graph, const dist_plan *plan)
{
    bool *used = NEW_ARRAY(step_graph->memory, bool, step_graph->nodes.count);
    FOR_EACH (output, step_graph->outputs)
        used[output->value->id] |= !is_others_state(output);
    for (int id = step_graph->nodes.count - 1; id >= 0; id--) {
        const node *op = step_graph->nodes.items[id];
        for (int i = 0; used[id] && !is_received(op, plan) && i < op->in_count; i++)
            used[op->in[i]->id] = true;
    }
    return used;
}

static node *tie_to(node *knot, node *collective)
{
    node *element = node_slice(flattened(collective), 0, size_of(0), size_of(1), 1);
    element = node_cast(element, REEL_F32);
    return knot ? node_binary(OP_ADD, knot, element) : element;
}

const graph *dist_keep_own_share(const graph *joint, const dist_plan *plan)
{
    if (plan->sharers.count == 1 || plan->shard_weights)
        return joint;
    const bool *used = find_used(joint, plan);
    graph *into = graph_like(joint);
    node **renamed = NEW_ARRAY(joint->memory, node *, joint->nodes.count), *knot = NULL;
    FOR_EACH (each, joint->nodes) {
        const node *op = *each;
        graph_stamp_like(into, op);
        node **inputs = graph_renamed_inputs(into, op, renamed);
        if (is_received(op, plan)) {
            inputs[0] = knot ? node_expand(node_cast(knot, op->dtype), op->shape)
                             : node_full(into, op->dtype, op->shape, 0);
            knot = NULL;
        }
        renamed[op->id] = graph_copy(into, op, inputs);
        if (node_class(op) == CLASS_COLLECTIVE && !used[op->id] && node_elements(op))
            knot = tie_to(knot, renamed[op->id]);
    }
    if (knot)
        error_escape(joint->memory->error, REEL_UNSUPPORTED,
                     "%s: shard_optimizer cannot divide state that alone needs a collective",
                     knot->scope);
    FOR_EACH (output, joint->outputs)
        if (!is_others_state(output))
            LIST_PUSH(joint->memory, into->outputs,
                      (graph_output){renamed[output->value->id], output->name, output->variable});
    return graph_trim(into);
}
