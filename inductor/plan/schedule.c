/* Puts the groups in order, and collects independent kernels into waves that can share a launch.
 *
 * Graph order is the base, since the partitioner placed its clones for it. Small kernels wait for
 * their first reader, where they meet others like them. */
#include "inductor/plan/order.h"

enum {
    SMALL_BYTES = 8 << 20,    /* of temporaries that one waiting kernel may keep alive */
    FRUGAL_BYTES = 2 << 20,   /* or where memory is short */
    DELAYED_BYTES = 32 << 20, /* and all of them together */
    HOISTED_BYTES = 16 << 20, /* that one kernel may write ahead of its turn */
    WAVE_BYTES = 64 << 20,    /* of temporaries that one wave may write */
};

typedef struct {
    group *group;
    int64_t turn;
    int unfinished_inputs;
    bool done;
} task;

typedef struct {
    plan *plan;
    task *tasks;         /* by the groups' position */
    LIST(task *) ready;  /* a heap, earliest turn first */
    LIST(task *) opaque; /* by turn */
    int first_opaque;    /* that is not done */
} scheduler;

static task *task_of(const scheduler *work, const node *op)
{
    return &work->tasks[work->plan->values[op->id].group->position];
}

static bool comes_first(const task *a, const task *b)
{
    return a->turn != b->turn ? a->turn < b->turn : a < b;
}

static void push_ready(scheduler *work, task *added)
{
    LIST_PUSH(work->plan->memory, work->ready, added);
    task **heap = work->ready.items;
    int at = work->ready.count - 1;
    for (; at > 0 && comes_first(added, heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = added;
}

static task *pop_ready(scheduler *work)
{
    task **heap = work->ready.items, *first = heap[0], *moved = heap[--work->ready.count];
    int at = 0;
    for (int child = 1; child < work->ready.count; at = child, child = 2 * at + 1) {
        child += child + 1 < work->ready.count && comes_first(heap[child + 1], heap[child]);
        if (!comes_first(heap[child], moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
    return first;
}

static double temporary_bytes(const plan *self, const node *value)
{
    const buffer *storage = self->values[value->id].storage->buffer;
    return storage && storage->kind == BUFFER_TEMPORARY ? node_bytes(value) : 0;
}

static double bytes_held(const plan *self, const group *fused)
{
    double bytes = 0;
    FOR_EACH (edge, fused->inputs)
        if (self->values[(*edge)->before->id].group != fused)
            bytes += temporary_bytes(self, (*edge)->before);
    return bytes;
}

static double bytes_made(const plan *self, const group *fused)
{
    double bytes = 0;
    FOR_EACH (member, fused->members)
        bytes += is_needed_outside(self, *member) ? temporary_bytes(self, *member) : 0;
    return bytes;
}

/* Forward work on variables alone, such as casting weights, can all be done at the start. So can
 * the zeros that peaks start from. An expansion for one reader waits: it is there to save memory.
 */
static bool starts_early(const plan *self, const group *fused)
{
    bool reads = false;
    FOR_EACH (member, fused->members) {
        const node *overwriter = self->values[(*member)->id].overwriter;
        if (overwriter && overwriter->op == OP_PEAK)
            return true;
        if ((*member)->recomputed)
            return false;
        FOR_EACH (read, self->values[(*member)->id].reads) {
            if (read->from->op != OP_VARIABLE && self->values[read->from->id].group != fused)
                return false;
            reads = true;
        }
    }
    return reads && fused->phase == PHASE_FORWARD && bytes_made(self, fused) <= HOISTED_BYTES;
}

static int64_t turn_in_phase(const plan *self, phase part_phase, int place)
{
    return (self->options->separate_phases ? (int64_t)part_phase << 32 : 0) + place;
}

/* Last group first, so that a chain of small kernels waits as a whole. Where too much would
 * wait, a small kernel keeps its turn, and those before it wait only for that. */
static void assign_turns(scheduler *work)
{
    const plan *self = work->plan;
    int final_update = self->graph->nodes.count; /* where only the update is left */
    while (final_update > 0 && self->graph->nodes.items[final_update - 1]->phase == PHASE_UPDATE)
        final_update--;
    const double small = self->options->frugal ? FRUGAL_BYTES : SMALL_BYTES;
    double delayed = 0;
    int64_t meeting = INT64_MAX;
    for (int position = self->groups.count - 1; position >= 0; position--) {
        task *each = &work->tasks[position];
        const group *fused = each->group;
        each->turn = turn_in_phase(self, fused->phase, fused->members.items[0]->id);
        if (!fused->generated || self->options->eager)
            continue;
        double held = bytes_held(self, fused);
        bool is_last_anyway = fused->members.items[0]->id >= final_update;
        double growth = is_last_anyway ? 0 : held - bytes_made(self, fused);
        if (starts_early(self, fused)) {
            each->turn = 0;
        } else if (held <= small && delayed + growth <= DELAYED_BYTES) {
            delayed += growth > 0 ? growth : 0;
            each->turn = turn_in_phase(self, fused->phase, self->graph->nodes.count);
            FOR_EACH (edge, fused->outputs)
                if (task_of(work, (*edge)->after) != each &&
                    task_of(work, (*edge)->after)->turn < each->turn)
                    each->turn = task_of(work, (*edge)->after)->turn;
            each->turn = meeting < each->turn ? meeting : each->turn;
        } else if (held <= small) {
            meeting = each->turn;
            delayed = 0;
        }
    }
}

/* A wave takes nothing from beyond the next opaque op: that would only lengthen lifetimes. A
 * bundle in the update is no such bound, since it waits for work from all over the update; nor is
 * an op that is overdue, for the kernels whose turn has come. */
static bool joins_wave(scheduler *work, const task *next, const task *leader)
{
    const group *first = leader->group;
    while (work->first_opaque < work->opaque.count && work->opaque.items[work->first_opaque]->done)
        work->first_opaque++;
    const inductor_options *options = work->plan->options;
    const task *bound =
        work->first_opaque < work->opaque.count ? work->opaque.items[work->first_opaque] : NULL;
    return first->generated && next->group->generated && !options->eager &&
           (!options->separate_phases || next->group->phase == first->phase) &&
           (!bound || next->turn <= bound->turn || next->turn <= leader->turn ||
            (bound->group->parts.count && bound->group->phase == PHASE_UPDATE));
}

static wave take_wave(scheduler *work)
{
    wave taken = {0};
    const task *leader = work->ready.items[0];
    double bytes = 0;
    do {
        task *next = pop_ready(work);
        next->done = true;
        bytes += bytes_made(work->plan, next->group);
        LIST_PUSH(work->plan->memory, taken.groups, next->group);
    } while (work->ready.count && bytes < WAVE_BYTES &&
             joins_wave(work, work->ready.items[0], leader));
    return taken;
}

static void release_readers(scheduler *work, const group *finished)
{
    FOR_EACH (edge, finished->outputs) {
        task *reader = task_of(work, (*edge)->after);
        if (reader->group != finished && --reader->unfinished_inputs == 0)
            push_ready(work, reader);
    }
}

void schedule_groups(plan *self)
{
    if (!self->groups.count)
        return;
    scheduler work = {.plan = self, .tasks = NEW_ARRAY(self->memory, task, self->groups.count)};
    sort_by_position(self->groups.items, self->groups.count);
    for (int position = 0; position < self->groups.count; position++) {
        task *each = &work.tasks[position];
        each->group = self->groups.items[position];
        each->group->position = position;
        FOR_EACH (edge, each->group->inputs)
            each->unfinished_inputs += self->values[(*edge)->before->id].group != each->group;
    }
    assign_turns(&work);
    FOR_EACH (at, self->graph->nodes)
        if (is_opaque(*at) && task_of(&work, *at)->group->members.items[0] == *at)
            LIST_PUSH(self->memory, work.opaque, task_of(&work, *at));
    for (int position = 0; position < self->groups.count; position++)
        if (!work.tasks[position].unfinished_inputs)
            push_ready(&work, &work.tasks[position]);
    while (work.ready.count) {
        wave next = take_wave(&work);
        LIST_PUSH(self->memory, self->waves, next);
        FOR_EACH (finished, next.groups)
            release_readers(&work, *finished);
    }
}
