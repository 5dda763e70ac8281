/* Moves saved values to host memory between forward and backward, and brings variables that live
 * there to the device for their update.
 *
 * A transfer runs beside the kernels, as soon as its operand and its memory are there. So its place
 * in the graph decides only when memory changes hands. On an estimated clock, a departure is placed
 * where it will have ended, and a return where it has to begin. Times are counted as in cut.h. */
#include "core/integers.h"
#include "partition/cut.h"
#include "partition/partition.h"

#include <math.h>

/* A byte over PCIe takes as long as so many in a card's own memory: 25 GB/s against 3 TB/s. */
static const double link_cost = 120;

enum { ROW_ALIGNMENT = 16 }; /* bytes; the rows of other values may be padded */

typedef LIST(const node *) node_list;

typedef struct {
    const node *base; /* behind its views */
    double clock;     /* when it has run */
    int first_late;   /* its first reader after forward, or 0 */
    phase late_phase;
    const node *permutation; /* that makes it dense, if it is an attention's result */
    bool is_output, is_hosted, is_written_to_host, leaves;
    node_list departures, returns; /* that follow this node; the latter in reverse */
    node *renamed, *on_host, *returned;
} node_facts;

typedef struct {
    const graph *old;
    const offloading *how;
    node_facts *facts;
    int end_of_forward;
    graph *into;
} mover;

static bool lives_on_host(const mover *work, const variable *which)
{
    return which && map_find(work->how->variables, (const void *)&which, sizeof(variable *));
}

static bool is_late(const node_facts *base, const node *user)
{
    return node_class(user) != CLASS_VIEW && (base->is_hosted || user->phase != PHASE_FORWARD);
}

static void note_use(node_facts *base, const node *user)
{
    if (is_late(base, user)) {
        base->late_phase =
            base->first_late && base->late_phase < user->phase ? base->late_phase : user->phase;
        base->first_late = base->first_late ? base->first_late : user->id;
    } else if (user->phase == PHASE_FORWARD && user->op == OP_PERMUTE &&
               user->in[0]->op == OP_RESULT && !base->permutation) {
        base->permutation = user;
    }
}

/* An update of hosted state goes at the link's pace. */
static void survey(mover *work)
{
    FOR_EACH (output, work->old->outputs)
        work->facts[output->value->id].is_written_to_host |= lives_on_host(work, output->variable);
    double clock = 0;
    FOR_EACH (item, work->old->nodes) {
        const node *op = *item;
        node_facts *its = &work->facts[op->id];
        its->base = node_class(op) == CLASS_VIEW ? work->facts[op->in[0]->id].base : op;
        its->is_hosted = op->op == OP_VARIABLE && lives_on_host(work, op->is.variable);
        clock += least_time(op) + (its->is_written_to_host ? node_bytes(op) * link_cost : 0);
        its->clock = clock;
        if (op->phase == PHASE_FORWARD && is_opaque(op))
            work->end_of_forward = op->id;
        for (int i = 0; i < op->in_count; i++)
            note_use(&work->facts[work->facts[op->in[i]->id].base->id], op);
    }
    FOR_EACH (output, work->old->outputs)
        work->facts[work->facts[output->value->id].base->id].is_output = true;
}

/* The first node at which the clock has passed `time`, or the last node. */
static int node_at(const mover *work, double time)
{
    int low = 0, high = work->old->nodes.count - 1;
    while (low < high) {
        int middle = (low + high) / 2;
        if (work->facts[middle].clock > time)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static double transfer_time(const mover *work, const node *value)
{
    double time = node_bytes(value) * link_cost;
    return work->facts[value->id].leaves ? time / work->how->haste : time;
}

static bool is_worth_moving(const mover *work, const node *value)
{
    const node_facts *its = &work->facts[value->id];
    const shape *extents = value->shape;
    return value->phase == PHASE_FORWARD && its->first_late > work->end_of_forward &&
           !its->is_output && node_class(value) != CLASS_SOURCE &&
           node_class(value) != CLASS_GENERATOR && !node_is_tuple(value) &&
           node_bytes(value) >= LEAST_OFFLOADED &&
           size_divides(size_of(ROW_ALIGNMENT / (int)dtype_bytes(value->dtype)),
                        extents->sizes[extents->rank - 1], NULL);
}

/* The earliest values go, since they wait longest. Memory peaks at the end of forward, so one that
 * would still be on its way then, or on its way back, stays. */
static void plan_departures(mover *work)
{
    const double peak = work->facts[work->end_of_forward].clock;
    double link_free = 0, room = work->how->haste > 0 ? (double)work->how->bytes : 0;
    FOR_EACH (item, work->old->nodes) {
        const node *value = *item;
        node_facts *its = &work->facts[value->id];
        its->leaves = node_bytes(value) <= room && is_worth_moving(work, value);
        double time = transfer_time(work, value), done = fmax(link_free, its->clock) + time;
        its->leaves =
            its->leaves && done < peak && work->facts[its->first_late - 1].clock - time > peak;
        if (!its->leaves && !its->is_written_to_host)
            continue;
        room -= its->leaves ? (double)round_up((size_t)node_bytes(value), HOST_ALIGNMENT) : 0;
        link_free = done;
        LIST_PUSH(work->old->memory, work->facts[node_at(work, done)].departures, value);
    }
}

static void plan_returns(mover *work)
{
    arena *memory = work->old->memory;
    node_list *needed = NEW_ARRAY(memory, node_list, work->old->nodes.count);
    FOR_EACH (item, work->old->nodes) {
        const node_facts *its = &work->facts[(*item)->id];
        if ((its->leaves || its->is_hosted) && its->first_late)
            LIST_PUSH(memory, needed[its->first_late], *item);
    }
    double link_taken = INFINITY;
    for (int user = work->old->nodes.count - 1; user > 0; user--) {
        FOR_EACH (item, needed[user]) {
            link_taken = fmin(link_taken, work->facts[user - 1].clock) - transfer_time(work, *item);
            int earliest = user > work->end_of_forward ? work->end_of_forward : (*item)->id;
            int place = larger(node_at(work, link_taken) - 1, larger(earliest, (*item)->id));
            LIST_PUSH(memory, work->facts[place].returns, *item);
        }
    }
}

static node *transfer(op_kind direction, node *x)
{
    return node_make(x->graph, (node){.op = direction, .in = &x, .in_count = 1});
}

static void depart(mover *work, const node *value)
{
    node_facts *its = &work->facts[value->id];
    graph_stamp_like(work->into, value);
    const node *order = its->leaves ? its->permutation : NULL;
    its->on_host =
        transfer(OP_TO_HOST, order ? node_permute(its->renamed, order->is.order) : its->renamed);
}

static void come_back(mover *work, const node *value)
{
    node_facts *its = &work->facts[value->id];
    graph_stamp_like(work->into, value);
    work->into->phase = its->late_phase;
    its->returned = transfer(OP_TO_DEVICE, its->leaves ? its->on_host : its->renamed);
    if (!its->permutation)
        return;
    int8_t inverse[REEL_MAX_RANK];
    for (int axis = 0; axis < value->shape->rank; axis++)
        inverse[its->permutation->is.order[axis]] = (int8_t)axis;
    its->returned = node_permute(its->returned, inverse);
}

/* The same view of the value that has come back. */
static node *returned_view(mover *work, const node *value)
{
    node_facts *its = &work->facts[value->id];
    if (!its->returned) {
        node *inner = returned_view(work, value->in[0]);
        its->returned = graph_copy(work->into, value, &inner);
        its->returned->phase = inner->phase;
    }
    return its->returned;
}

static void copy_node(mover *work, const node *old)
{
    node **inputs = NEW_ARRAY(work->old->memory, node *, old->in_count);
    for (int i = 0; i < old->in_count; i++) {
        const node_facts *base = &work->facts[work->facts[old->in[i]->id].base->id];
        inputs[i] = base->returned && is_late(base, old) ? returned_view(work, old->in[i])
                                                         : work->facts[old->in[i]->id].renamed;
    }
    node_facts *its = &work->facts[old->id];
    its->renamed = graph_copy(work->into, old, inputs);
    FOR_EACH (value, its->departures)
        depart(work, *value);
    for (int i = its->returns.count - 1; i >= 0; i--)
        come_back(work, its->returns.items[i]);
}

const graph *offload(const graph *shaped, const offloading *how)
{
    if (!shaped->nodes.count || (how->haste == 0 && how->variables->count == 0))
        return shaped;
    mover work = {shaped, how, NEW_ARRAY(shaped->memory, node_facts, shaped->nodes.count),
                  .into = graph_like(shaped)};
    survey(&work);
    plan_departures(&work);
    plan_returns(&work);
    FOR_EACH (item, shaped->nodes)
        copy_node(&work, *item);
    FOR_EACH (output, shaped->outputs) {
        const node_facts *its = &work.facts[output->value->id];
        graph_output moved = *output;
        moved.value = lives_on_host(&work, output->variable) ? its->on_host : its->renamed;
        LIST_PUSH(shaped->memory, work.into->outputs, moved);
    }
    return graph_trim(work.into);
}
