/* Sorts a joint graph into forward, backward and update.
 *
 * Update is what the tape does with gradients, unless a later sweep differentiates it, and the
 * state that exists only for that, such as a step count. Work that no loss or output needs waits
 * for its first user, which lets a caller feed an upstream gradient between forward and backward.
 */
#include "aot/backward.h"

typedef struct {
    graph *graph;
    const bool *live;
    bool *in_loss; /* an ancestor of a loss */
    bool *waits;   /* is placed just before its first user */
} sorter;

static bool *new_marks(const graph *whole)
{
    return NEW_ARRAY(whole->memory, bool, whole->nodes.count);
}

static void follow_inputs(node *op)
{
    for (int i = 0; i < op->in_count; i++)
        op->phase = op->in[i]->phase > op->phase ? op->in[i]->phase : op->phase;
}

/* Marks the nodes of a phase that are live, and their ancestors. */
static bool *ancestors_of_phase(const sorter *state, phase wanted)
{
    bool *marked = new_marks(state->graph);
    FOR_EACH (item, state->graph->nodes)
        marked[(*item)->id] = (*item)->phase == wanted && state->live[(*item)->id];
    graph_mark_ancestors(state->graph, marked);
    return marked;
}

static void mark_update(const sorter *state)
{
    const bool *swept = ancestors_of_phase(state, PHASE_BACKWARD);
    bool *written = new_marks(state->graph);
    FOR_EACH (output, state->graph->outputs)
        written[output->value->id] |= output->variable != NULL;
    FOR_EACH (item, state->graph->nodes) {
        node *op = *item;
        bool from_tape = op->phase == PHASE_FORWARD;
        follow_inputs(op);
        if (from_tape && op->phase > PHASE_FORWARD && (written[op->id] || !swept[op->id]))
            op->phase = PHASE_UPDATE;
    }
}

static void mark_optimizer_state(const sorter *state)
{
    const graph *joint = state->graph;
    const bool *in_update = ancestors_of_phase(state, PHASE_UPDATE);
    const bool *in_backward = ancestors_of_phase(state, PHASE_BACKWARD);
    map early_writes = {.memory = joint->memory};
    FOR_EACH (output, joint->outputs)
        if (output->variable && output->value->phase == PHASE_FORWARD)
            map_set(&early_writes, (void *)&output->variable, sizeof(variable *), output);
    FOR_EACH (item, joint->nodes) {
        node *op = *item;
        phase before = op->phase;
        if (op->op == OP_VARIABLE && !state->in_loss[op->id] && !in_backward[op->id]) {
            if (in_update[op->id] &&
                map_find(&early_writes, (void *)&op->is.variable, sizeof(variable *)))
                op->phase = PHASE_UPDATE;
            FOR_EACH (cycle, joint->cycles)
                op->phase = cycle->position == op->is.variable ? PHASE_UPDATE : op->phase;
        }
        follow_inputs(op);
        state->waits[op->id] = op->phase != before;
    }
}

static void postpone(const sorter *state)
{
    const graph *joint = state->graph;
    bool *stays = arena_copy(joint->memory, state->in_loss, (size_t)joint->nodes.count);
    phase *needed = NEW_ARRAY(joint->memory, phase, joint->nodes.count);
    for (int id = 0; id < joint->nodes.count; id++)
        needed[id] = PHASE_UPDATE;
    FOR_EACH (output, joint->outputs) {
        stays[output->value->id] = true;
        state->waits[output->value->id] = false;
    }
    for (int id = joint->nodes.count - 1; id >= 0; id--) {
        node *op = joint->nodes.items[id];
        if (!state->live[id])
            continue;
        if (op->phase == PHASE_FORWARD && !stays[id] && needed[id] > PHASE_FORWARD) {
            op->phase = needed[id];
            state->waits[id] = true;
        }
        for (int i = 0; i < op->in_count; i++)
            if (op->phase < needed[op->in[i]->id])
                needed[op->in[i]->id] = op->phase;
    }
}

/* A result exists as soon as its op has run, whoever asked for it. Returns for each op with several
 * results the first that is read, and for each result the next. */
static node **attach_results(const sorter *state)
{
    const graph *joint = state->graph;
    node **next = NEW_ARRAY(joint->memory, node *, joint->nodes.count);
    for (int id = joint->nodes.count - 1; id >= 0; id--) {
        node *result = joint->nodes.items[id];
        if (result->op == OP_RESULT && state->live[id]) {
            result->phase = result->in[0]->phase;
            next[id] = next[result->in[0]->id];
            next[result->in[0]->id] = result;
        }
    }
    return next;
}

graph *sort_into_phases(graph *own, node *const *losses, int loss_count)
{
    sorter state = {own, graph_live_nodes(own), new_marks(own), new_marks(own)};
    for (int i = 0; i < loss_count; i++)
        state.in_loss[losses[i]->id] = true;
    graph_mark_ancestors(own, state.in_loss);
    mark_update(&state);
    mark_optimizer_state(&state);
    postpone(&state);
    node *const *next = attach_results(&state);

    LIST(node *) order = {0};
    LIST_RESERVE(own->memory, order, own->nodes.count);
    for (phase now = PHASE_FORWARD; now < PHASE_COUNT; now++)
        FOR_EACH (item, own->nodes)
            if ((*item)->phase == now && state.live[(*item)->id] && !state.waits[(*item)->id] &&
                (*item)->op != OP_RESULT)
                for (node *op = *item; op; op = next[op->id])
                    LIST_PUSH(own->memory, order, op);
    return graph_reorder(own, order.items, order.count);
}
