/* The minimum cut between forward and backward, and the clones that it calls for.
 *
 * Each forward node is two vertices, its op and its value. The sink's side holds the values that
 * backward has and the ops that it runs, and an op there needs its inputs' values there too. So a
 * cut edge from op to value is a saved value, and one from the source to an op is a recomputation.
 */
#include "partition/partition.h"

#include "partition/cut.h"
#include "partition/flow.h"

#include <math.h>

enum { SOURCE, SINK };

static int op_vertex(const node *x)
{
    return 2 + (2 * x->id);
}

static int value_vertex(const node *x)
{
    return 3 + (2 * x->id);
}

static const bool *find_cut(const graph *joint, const choice_costs *costs)
{
    flow_network network = flow_start(joint->memory, 2 + (2 * joint->nodes.count));
    FOR_EACH (item, joint->nodes) {
        const node *op = *item;
        bool forward = op->phase == PHASE_FORWARD;
        if (forward) {
            flow_connect(&network, SOURCE, op_vertex(op), costs[op->id].recompute);
            flow_connect(&network, op_vertex(op), value_vertex(op), costs[op->id].save);
        }
        if (op->phase == PHASE_UPDATE || (forward && isinf(costs[op->id].recompute)))
            continue;
        for (int i = 0; i < op->in_count; i++)
            if (op->in[i]->phase == PHASE_FORWARD)
                flow_connect(&network, value_vertex(op->in[i]), forward ? op_vertex(op) : SINK,
                             INFINITY);
    }
    return flow_cut(&network, SOURCE, SINK);
}

graph *partition_by(const graph *joint, const cut_policy *policy, double *extra)
{
    arena *memory = joint->memory;
    const choice_costs *costs = price_choices(joint, policy);
    const bool *forward_side = find_cut(joint, costs);
    graph *cloned = graph_like(joint);
    node **renamed = NEW_ARRAY(memory, node *, joint->nodes.count);
    node **in_backward = NEW_ARRAY(memory, node *, joint->nodes.count);
    FOR_EACH (item, joint->nodes) {
        const node *op = *item;
        renamed[op->id] = in_backward[op->id] =
            graph_copy_renamed(cloned, op, op->phase == PHASE_BACKWARD ? in_backward : renamed);
        if (op->phase == PHASE_FORWARD && !forward_side[op_vertex(op)]) {
            node *clone = in_backward[op->id] = graph_copy_renamed(cloned, op, in_backward);
            clone->phase = PHASE_BACKWARD;
            clone->recomputed = true;
        }
    }
    graph_copy_outputs(cloned, joint, renamed);

    /* Leaving the clones out of the order puts each just before its first user. */
    const bool *live = graph_live_nodes(cloned);
    LIST(node *) order = {0};
    for (int id = 0; id < joint->nodes.count; id++) {
        if (live[renamed[id]->id])
            LIST_PUSH(memory, order, renamed[id]);
        if (in_backward[id] != renamed[id] && live[in_backward[id]->id])
            *extra += costs[id].recompute;
    }
    return graph_reorder(cloned, order.items, order.count);
}

/* Every second value of a residual stream may be rebuilt from the one before and its 16-bit branch,
 * which is half the size. */
graph *partition_graph(const graph *joint)
{
    double extra = 0;
    return partition_by(joint, &(cut_policy){.price = LEAST_PRICE, .skips = 1}, &extra);
}

void partition_dump(const graph *partitioned, text *out)
{
    bool *saved = NEW_ARRAY(out->memory, bool, partitioned->nodes.count);
    if (!saved)
        return;
    FOR_EACH (item, partitioned->nodes)
        for (int i = 0; (*item)->phase == PHASE_BACKWARD && i < (*item)->in_count; i++) {
            const node *input = (*item)->in[i];
            saved[input->id] = input->phase == PHASE_FORWARD && node_class(input) != CLASS_SOURCE;
        }
    FOR_EACH (item, partitioned->nodes) {
        const node *op = *item;
        if (!saved[op->id] && !op->recomputed)
            continue;
        text_printf(out, "%s %%%d = ", op->recomputed ? "recompute" : "save", op->id);
        node_dump_type(op, out);
        text_printf(out, " %s%s%s\n", op_table[op->op].name, *op->scope ? "  ; " : "", op->scope);
    }
}
