/* Orders a program's launches by the memory that they touch. A temporary takes over another's bytes
 * only with an edge from that one's last users, so any schedule that respects the edges is safe. */
#include "inductor/launch/assembly.h"
#include "inductor/plan/offsets.h"

#include <string.h>

/* Freed temporaries rest for a while on a GPU: taking them over at once would chain launches that
 * could run side by side. */
enum { RESTING_BYTES = 8 << 20 };

/* With sharded weights, backward runs at most so many buckets of gradients ahead of the wire. */
enum { MOST_TRAVELLING = 2 };

typedef struct {
    arena *memory;
    timeline events;
    LIST(buffer *) resting;
    int first_resting;
    size_t resting_bytes;
    /* Last read by a collective that backward should not wait for. */
    LIST(buffer *) travelling;
} lifetimes;

static void release(lifetimes *work, buffer *done)
{
    LIST_PUSH(work->memory, work->events, (memory_event){done, .frees = true});
}

static void retire(lifetimes *work, buffer *done, size_t resting_limit)
{
    if (done->bytes > resting_limit / 4) {
        release(work, done);
        return;
    }
    LIST_PUSH(work->memory, work->resting, done);
    for (work->resting_bytes += done->bytes; work->resting_bytes > resting_limit;) {
        buffer *oldest = work->resting.items[work->first_resting++];
        work->resting_bytes -= oldest->bytes;
        release(work, oldest);
    }
}

static void retire_after(lifetimes *work, buffer *done, const launch *last,
                         const inductor_options *options)
{
    bool cuda = options->target.cuda;
    if (!cuda || !launch_is_collective(last) || last->call->is.purpose != FOR_GRADIENT ||
        last->phase == PHASE_UPDATE) {
        retire(work, done, cuda && !options->frugal ? RESTING_BYTES : 0);
        return;
    }
    LIST_PUSH(work->memory, work->travelling, done);
    if (options->sharded && work->travelling.count > MOST_TRAVELLING) {
        buffer **oldest = work->travelling.items;
        release(work, *oldest);
        memmove((void *)oldest, (void *)(oldest + 1), --work->travelling.count * sizeof(buffer *));
    }
}

static bool begins_at(const buffer *storage, const launch *user)
{
    return storage->kind == BUFFER_TEMPORARY && storage->first_launch == user->id;
}

static timeline find_lifetimes(const program *code, arena *memory, const inductor_options *options)
{
    lifetimes work = {.memory = memory};
    FOR_EACH (at, code->launches) {
        const launch *each = *at;
        while (each->phase == PHASE_UPDATE && work.travelling.count)
            release(&work, work.travelling.items[--work.travelling.count]);
        FOR_EACH (use, each->uses)
            if (begins_at(use->buffer, each))
                LIST_PUSH(memory, work.events, (memory_event){use->buffer, .frees = false});
        FOR_EACH (use, each->uses)
            if (use->buffer->kind == BUFFER_TEMPORARY && use->buffer->last_launch == each->id &&
                !options->eager)
                retire_after(&work, use->buffer, each, options);
    }
    return work.events;
}

typedef struct {
    launch *writer;
    LIST(launch *) readers; /* since that write */
} history;

/* Bytes of the block, and the temporary that had them last. */
typedef struct {
    size_t start, end;
    const buffer *owner;
} stretch;

typedef struct {
    arena *memory;
    history *histories;  /* by buffer id */
    int *latest_waiter;  /* by launch id: one more than the last launch that was put after it */
    LIST(stretch) block; /* in order, and with no gaps */
} planner;

static void wait_for(planner *work, launch *later, launch *earlier)
{
    if (!earlier || earlier == later || work->latest_waiter[earlier->id] == later->id + 1)
        return;
    work->latest_waiter[earlier->id] = later->id + 1;
    LIST_PUSH(work->memory, later->after, earlier);
}

static void wait_for_users(planner *work, launch *later, const buffer *storage)
{
    const history *past = &work->histories[storage->id];
    if (!past->readers.count)
        wait_for(work, later, past->writer);
    FOR_EACH (reader, past->readers)
        wait_for(work, later, *reader);
}

static void record_use(planner *work, launch *by, const buffer_use *use)
{
    history *past = &work->histories[use->buffer->id];
    if (use->writes) {
        wait_for_users(work, by, use->buffer);
        past->writer = by;
        past->readers.count = 0;
    } else {
        wait_for(work, by, past->writer);
        LIST_PUSH(work->memory, past->readers, by);
    }
}

/* Makes a stretch start at the offset, and returns its number. */
static int split_at(planner *work, size_t offset)
{
    int low = 0;
    for (int high = work->block.count; low < high;) {
        const int middle = (low + high) / 2;
        if (work->block.items[middle].end <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    if (work->block.items[low].start == offset)
        return low;
    LIST_PUSH(work->memory, work->block, (stretch){0});
    stretch *cut = &work->block.items[low];
    memmove(cut + 1, cut, (size_t)(work->block.count - 1 - low) * sizeof *cut);
    cut[0].end = cut[1].start = offset;
    return low + 1;
}

static void take_over(planner *work, const buffer *taker, launch *first_user)
{
    const stretch taken = {taker->offset, taker->offset + padded_bytes(taker), taker};
    const int first = split_at(work, taken.start), end = split_at(work, taken.end);
    stretch *all = work->block.items;
    for (int i = first; i < end; i++)
        if (all[i].owner)
            wait_for_users(work, first_user, all[i].owner);
    all[first] = taken;
    if (end > first + 1)
        memmove(all + first + 1, all + end, (size_t)(work->block.count - end) * sizeof *all);
    work->block.count -= end - first - 1;
}

static void order_launches(program *code, arena *memory)
{
    planner work = {.memory = memory,
                    .histories = NEW_ARRAY(memory, history, code->buffers.count),
                    .latest_waiter = NEW_ARRAY(memory, int, code->launches.count)};
    LIST_PUSH(memory, work.block, (stretch){0, SIZE_MAX, NULL});
    FOR_EACH (at, code->launches) {
        (*at)->after.count = 0;
        FOR_EACH (use, (*at)->uses)
            if (begins_at(use->buffer, *at))
                take_over(&work, use->buffer, *at);
        FOR_EACH (use, (*at)->uses)
            record_use(&work, *at, use);
    }
}

/* Fusion leaves many temporaries that nothing touches. */
static void keep_used_buffers(program *code)
{
    FOR_EACH (each, code->buffers)
        (*each)->first_launch = (*each)->last_launch = -1;
    FOR_EACH (each, code->launches) {
        FOR_EACH (use, (*each)->uses) {
            if (use->buffer->first_launch < 0)
                use->buffer->first_launch = (*each)->id;
            use->buffer->last_launch = (*each)->id;
        }
    }
    int kept = 0;
    FOR_EACH (each, code->buffers) {
        if ((*each)->kind == BUFFER_TEMPORARY && (*each)->first_launch < 0)
            continue;
        (*each)->id = kept;
        code->buffers.items[kept++] = *each;
    }
    code->buffers.count = kept;
}

void plan_memory(program *code, arena *memory, const inductor_options *options)
{
    keep_used_buffers(code);
    const timeline events = find_lifetimes(code, memory, options);
    code->temporary_bytes = choose_offsets(&events, code->buffers.count, memory);
    order_launches(code, memory);
    FOR_EACH (each, code->buffers) {
        if ((*each)->kind != BUFFER_HOST)
            continue;
        (*each)->offset = code->host_bytes;
        code->host_bytes += padded_bytes(*each);
    }
}
