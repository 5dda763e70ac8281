/* Orders a program's launches by the memory that they touch, and lays its temporaries out in one
 * block. A temporary takes over another's bytes only with an edge from that one's last users, so
 * any schedule that respects the edges is safe. */
#include "core/integers.h"
#include "inductor/launch/assembly.h"

#include <string.h>

/* Freed temporaries rest for a while on a GPU: taking them over at once would chain launches that
 * could run side by side. */
enum { RESTING_BYTES = 8 << 20 };

enum { TINY_SHARE = 256 }; /* a temporary is tiny beside a hole so many times as large */

/* With sharded weights, backward runs at most so many buckets of gradients ahead of the wire. */
enum { MOST_TRAVELLING = 2 };

typedef struct {
    launch *writer;
    LIST(launch *) readers; /* since that write */
} history;

/* What is left of a freed temporary's bytes. */
typedef struct remnant {
    size_t start;
    const buffer *owner;
    struct remnant *next;
} remnant;

/* A free stretch of the block, and the remnants that it is made of, in order. */
typedef struct {
    size_t start, end;
    remnant *first, *last;
} hole;

typedef struct {
    arena *memory;
    history *histories; /* by buffer id */
    int *latest_waiter; /* by launch id: one more than the last launch that was put after it */
    LIST(hole) holes;   /* in order, and never touching */
    size_t end;         /* of the block so far */
    LIST(const buffer *) resting;
    int first_resting;
    size_t resting_bytes;
    /* Last read by a collective that backward should not wait for. */
    LIST(const buffer *) travelling;
    /* A tiny temporary stays out of a large hole, which the like of its last owner could fill. */
    bool spares_large_holes;
} planner;

static size_t padded_bytes(const buffer *storage)
{
    return storage->bytes ? round_up(storage->bytes, BUFFER_ALIGNMENT) : BUFFER_ALIGNMENT;
}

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

/* The tightest hole that is long enough; failing that, the one at the end, which can grow. */
static hole *find_room(const planner *work, size_t bytes)
{
    hole *best = NULL;
    FOR_EACH (each, work->holes) {
        size_t length = each->end - each->start;
        if (each->end == work->end)
            return best ? best : each;
        if (work->spares_large_holes && length / TINY_SHARE > bytes)
            continue;
        if (length >= bytes && (!best || length < best->end - best->start))
            best = each;
    }
    return best;
}

static void remove_hole(planner *work, hole *gone)
{
    hole *end = work->holes.items + --work->holes.count;
    memmove(gone, gone + 1, (size_t)(end - gone) * sizeof *gone);
}

static void allocate(planner *work, buffer *wanted, launch *first_user)
{
    hole *room = find_room(work, padded_bytes(wanted));
    wanted->offset = room ? room->start : work->end;
    size_t end = wanted->offset + padded_bytes(wanted);
    work->end = end > work->end ? end : work->end;
    if (!room)
        return;
    for (; room->first && room->first->start < end; room->first = room->first->next) {
        const buffer *owner = room->first->owner;
        wait_for_users(work, first_user, owner);
        if (owner->offset + padded_bytes(owner) > end) {
            room->first->start = end;
            break;
        }
    }
    room->start = end;
    if (!room->first)
        remove_hole(work, room);
}

static void join_with_next(planner *work, hole *left)
{
    hole *right = left + 1;
    if (right == work->holes.items + work->holes.count || left->end != right->start)
        return;
    left->last->next = right->first;
    left->last = right->last;
    left->end = right->end;
    remove_hole(work, right);
}

static void release(planner *work, const buffer *done)
{
    remnant *bytes = NEW(work->memory, remnant);
    *bytes = (remnant){done->offset, done, NULL};
    LIST_PUSH(work->memory, work->holes, (hole){0});
    hole *first = work->holes.items, *at = first + work->holes.count - 1;
    for (; at > first && at[-1].start > done->offset; at--)
        at[0] = at[-1];
    *at = (hole){done->offset, done->offset + padded_bytes(done), bytes, bytes};
    join_with_next(work, at);
    if (at > first)
        join_with_next(work, at - 1);
}

static void retire(planner *work, const buffer *done, size_t resting_limit)
{
    if (done->bytes > resting_limit / 4) {
        release(work, done);
        return;
    }
    LIST_PUSH(work->memory, work->resting, done);
    for (work->resting_bytes += done->bytes; work->resting_bytes > resting_limit;) {
        const buffer *oldest = work->resting.items[work->first_resting++];
        work->resting_bytes -= oldest->bytes;
        release(work, oldest);
    }
}

static void retire_after(planner *work, const buffer *done, const launch *last,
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
        const buffer **oldest = work->travelling.items;
        release(work, *oldest);
        memmove((void *)oldest, (void *)(oldest + 1), --work->travelling.count * sizeof(buffer *));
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

/* Returns the size of the block. */
static size_t lay_out(program *code, arena *memory, const inductor_options *options,
                      bool spares_large_holes)
{
    planner work = {.memory = memory,
                    .histories = NEW_ARRAY(memory, history, code->buffers.count),
                    .latest_waiter = NEW_ARRAY(memory, int, code->launches.count),
                    .spares_large_holes = spares_large_holes};
    FOR_EACH (at, code->launches) {
        launch *each = *at;
        each->after.count = 0;
        while (each->phase == PHASE_UPDATE && work.travelling.count)
            release(&work, work.travelling.items[--work.travelling.count]);
        FOR_EACH (use, each->uses)
            if (use->buffer->kind == BUFFER_TEMPORARY && use->buffer->first_launch == each->id)
                allocate(&work, use->buffer, each);
        FOR_EACH (use, each->uses) {
            record_use(&work, each, use);
            if (use->buffer->kind == BUFFER_TEMPORARY && use->buffer->last_launch == each->id &&
                !options->eager)
                retire_after(&work, use->buffer, each, options);
        }
    }
    return work.end;
}

void plan_memory(program *code, arena *memory, const inductor_options *options)
{
    keep_used_buffers(code);
    const size_t sparing = lay_out(code, memory, options, true);
    code->temporary_bytes = lay_out(code, memory, options, false);
    if (sparing < code->temporary_bytes)
        code->temporary_bytes = lay_out(code, memory, options, true);
    FOR_EACH (each, code->buffers) {
        if ((*each)->kind != BUFFER_HOST)
            continue;
        (*each)->offset = code->host_bytes;
        code->host_bytes += padded_bytes(*each);
    }
}
