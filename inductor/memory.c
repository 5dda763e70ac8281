/* Orders a program's launches by the memory that they touch, and lays its temporaries out in one
 * block. A temporary takes over another's bytes only with an edge from that one's last users, so
 * any schedule that respects the edges is safe. */
#include "inductor/assembly.h"

#include <string.h>

/* Freed temporaries rest for a while on a GPU: taking them over at once would chain launches that
 * could run side by side. */
enum { RESTING_BYTES = 8 << 20 };

typedef struct {
    launch *writer;
    LIST(launch *) readers; /* since that write */
} history;

/* A stretch of the block, in use or free. The stretches tile it, in order. */
typedef struct {
    size_t start, end;
    const buffer *last_owner;
    bool free;
} stretch;

typedef struct {
    arena *memory;
    history *histories; /* by buffer id */
    int *latest_waiter; /* by launch id: one more than the last launch that was put after it */
    LIST(stretch) stretches;
    LIST(const buffer *) resting;
    int first_resting;
    size_t resting_bytes;
    LIST(const buffer *)
    travelling; /* last read by a collective that backward should not wait for */
} planner;

static size_t padded_bytes(const buffer *of)
{
    return (of->bytes ? of->bytes - 1 : 0) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT + BUFFER_ALIGNMENT;
}

static void wait_for(planner *work, launch *later, launch *earlier)
{
    if (!earlier || earlier == later || work->latest_waiter[earlier->id] == later->id + 1)
        return;
    work->latest_waiter[earlier->id] = later->id + 1;
    LIST_PUSH(work->memory, later->after, earlier);
}

static void wait_for_users(planner *work, launch *later, const buffer *of)
{
    const history *past = &work->histories[of->id];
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

/* The first stretch of the tightest free run that is long enough; failing that, of the free run at
 * the end, which can grow. */
static int find_room(const planner *work, size_t bytes)
{
    const stretch *all = work->stretches.items;
    int best = -1, run = 0;
    size_t tightest = SIZE_MAX;
    for (int i = 0; i < work->stretches.count; i++) {
        if (!all[i].free) {
            run = i + 1;
            continue;
        }
        size_t length = all[i].end - all[run].start;
        bool ends_run = i + 1 < work->stretches.count && !all[i + 1].free;
        if (ends_run && length >= bytes && length < tightest) {
            best = run;
            tightest = length;
        }
    }
    return best >= 0 ? best : run;
}

static void allocate(planner *work, buffer *wanted, launch *first_user)
{
    int first = find_room(work, padded_bytes(wanted)), next = first;
    wanted->offset = first ? work->stretches.items[first - 1].end : 0;
    size_t end = wanted->offset + padded_bytes(wanted);
    LIST_PUSH(work->memory, work->stretches, (stretch){0});
    stretch *all = work->stretches.items;
    int count = work->stretches.count - 1;
    for (; next < count && all[next].start < end; next++) {
        wait_for_users(work, first_user, all[next].last_owner);
        if (all[next].end > end) {
            all[next].start = end;
            break;
        }
    }
    memmove(&all[first + 1], &all[next], (size_t)(count - next) * sizeof *all);
    all[first] = (stretch){wanted->offset, end, wanted, false};
    work->stretches.count = first + 1 + count - next;
}

static void release(planner *work, const buffer *done)
{
    int low = 0, high = work->stretches.count - 1;
    while (low < high) {
        int middle = (low + high) / 2;
        if (work->stretches.items[middle].start < done->offset)
            low = middle + 1;
        else
            high = middle;
    }
    work->stretches.items[low].free = true;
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

static void retire_after(planner *work, const buffer *done, const launch *last, bool cuda)
{
    if (cuda && last->call && node_class(last->call) == CLASS_COLLECTIVE &&
        last->phase < PHASE_UPDATE)
        LIST_PUSH(work->memory, work->travelling, done);
    else
        retire(work, done, cuda ? RESTING_BYTES : 0);
}

/* Fusion leaves many temporaries that nothing touches. */
static void keep_used_buffers(program *of)
{
    FOR_EACH (each, of->buffers)
        (*each)->first_launch = (*each)->last_launch = -1;
    FOR_EACH (each, of->launches) {
        FOR_EACH (use, (*each)->uses) {
            if (use->buffer->first_launch < 0)
                use->buffer->first_launch = (*each)->id;
            use->buffer->last_launch = (*each)->id;
        }
    }
    int kept = 0;
    FOR_EACH (each, of->buffers) {
        if ((*each)->kind == BUFFER_TEMPORARY && (*each)->first_launch < 0)
            continue;
        (*each)->id = kept;
        of->buffers.items[kept++] = *each;
    }
    of->buffers.count = kept;
}

void plan_memory(program *of, arena *memory, const inductor_options *options)
{
    keep_used_buffers(of);
    planner work = {.memory = memory,
                    .histories = NEW_ARRAY(memory, history, of->buffers.count),
                    .latest_waiter = NEW_ARRAY(memory, int, of->launches.count)};
    FOR_EACH (at, of->launches) {
        launch *each = *at;
        while (each->phase == PHASE_UPDATE && work.travelling.count)
            release(&work, work.travelling.items[--work.travelling.count]);
        FOR_EACH (use, each->uses)
            if (use->buffer->kind == BUFFER_TEMPORARY && use->buffer->first_launch == each->id)
                allocate(&work, use->buffer, each);
        FOR_EACH (use, each->uses) {
            record_use(&work, each, use);
            if (use->buffer->kind == BUFFER_TEMPORARY && use->buffer->last_launch == each->id &&
                !options->eager)
                retire_after(&work, use->buffer, each, options->target.cuda);
        }
    }
    of->temporary_bytes =
        work.stretches.count ? work.stretches.items[work.stretches.count - 1].end : 0;
}
