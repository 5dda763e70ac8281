/* Moves the sums over ranks so that accumulated gradients can be sharded.
 *
 * A tape adds each rank's gradients up by itself, and all-reduces the total. Here each micro-step's
 * gradient is summed among the sharers first, so a rank need keep only its stretch of the total.
 * What is left for the update is the sum among the replicas. */
#include "dist/rewrite.h"

static bool is_gradient_sum(const node *op)
{
    return op->op == OP_VARIABLE && op->is.variable->position;
}

static node *sum_among(node *x, rank_group group)
{
    return group.count > 1 ? node_among(node_all_reduce(x, OP_SUM), group, FOR_GRADIENT) : x;
}

/* `total` is a gradient, or that added to the sum so far. */
static node *summed_among_sharers(const node *total, node *const *renamed, const dist_plan *plan)
{
    if (is_gradient_sum(total))
        return renamed[total->id];
    for (int i = 0; total->op == OP_ADD && i < 2; i++)
        if (is_gradient_sum(total->in[i]))
            return node_binary(OP_ADD, renamed[total->in[i]->id],
                               sum_among(renamed[total->in[1 - i]->id], plan->sharers));
    return sum_among(renamed[total->id], plan->sharers);
}

const graph *dist_reduce_early(const graph *joint, const dist_plan *plan)
{
    if (!plan->shard_weights)
        return joint;
    graph *into = graph_like(joint);
    node **renamed = NEW_ARRAY(joint->memory, node *, joint->nodes.count);
    FOR_EACH (each, joint->nodes) {
        const node *op = *each;
        graph_stamp_like(into, op);
        renamed[op->id] = averages_gradient(op) && stretch_length(plan, node_elements(op))
                              ? sum_among(summed_among_sharers(op->in[0], renamed, plan),
                                          mesh_replica_group(plan->mesh, plan->sharers))
                              : graph_copy_renamed(into, op, renamed);
    }
    FOR_EACH (output, joint->outputs) {
        const node *value = output->value;
        graph_output moved = {renamed[value->id], output->name, output->variable};
        into->scope = value->scope;
        into->phase = PHASE_UPDATE;
        if (output->variable && output->variable->position &&
            stretch_length(plan, node_elements(value)))
            moved.value = summed_among_sharers(value, renamed, plan);
        LIST_PUSH(joint->memory, into->outputs, moved);
    }
    return graph_trim(into);
}
