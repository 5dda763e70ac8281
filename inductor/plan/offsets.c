/* There are two ways. Taking the temporaries as they come is quick, and hands each the bytes that
 * were freed last. Taking the largest first seldom wastes any, but compares every pair. */
#include "inductor/plan/offsets.h"

#include <stdlib.h>
#include <string.h>

enum { TINY_SHARE = 256 };    /* a temporary is tiny beside a hole so many times as large */
enum { WASTED_SHARE = 1024 }; /* of the block, that is not worth another way */
enum { MOST_COMPARED = 4096 };

typedef struct {
    size_t start, end;
} hole;

typedef struct {
    arena *memory;
    LIST(hole) holes; /* in order, and never touching */
    size_t end;       /* of the block so far */
    /* A tiny temporary stays out of a large hole, which the like of its last owner could fill. */
    bool spares_large_holes;
} heap;

/* The tightest hole that is long enough; failing that, the one at the end, which can grow. */
static hole *find_room(const heap *work, size_t bytes)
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

static void remove_hole(heap *work, hole *gone)
{
    hole *end = work->holes.items + --work->holes.count;
    memmove(gone, gone + 1, (size_t)(end - gone) * sizeof *gone);
}

static void allocate(heap *work, buffer *wanted)
{
    hole *room = find_room(work, padded_bytes(wanted));
    wanted->offset = room ? room->start : work->end;
    const size_t end = wanted->offset + padded_bytes(wanted);
    work->end = end > work->end ? end : work->end;
    if (room && end < room->end)
        room->start = end;
    else if (room)
        remove_hole(work, room);
}

static void join_with_next(heap *work, hole *left)
{
    hole *right = left + 1;
    if (right == work->holes.items + work->holes.count || left->end != right->start)
        return;
    left->end = right->end;
    remove_hole(work, right);
}

static void release(heap *work, const buffer *done)
{
    LIST_PUSH(work->memory, work->holes, (hole){0});
    hole *first = work->holes.items, *at = first + work->holes.count - 1;
    for (; at > first && at[-1].start > done->offset; at--)
        at[0] = at[-1];
    *at = (hole){done->offset, done->offset + padded_bytes(done)};
    join_with_next(work, at);
    if (at > first)
        join_with_next(work, at - 1);
}

static size_t lay_out_in_turn(const timeline *events, bool spares_large_holes, arena *memory)
{
    heap work = {.memory = memory, .spares_large_holes = spares_large_holes};
    FOR_EACH (event, *events) {
        if (event->frees)
            release(&work, event->buffer);
        else
            allocate(&work, event->buffer);
    }
    return work.end;
}

/* From one event to another. */
typedef struct {
    buffer *buffer;
    size_t bytes, offset;
    int begins, ends;
} life;

typedef struct {
    life *all;
    int count;
    size_t most_bytes; /* that live at one time */
} lives;

static lives find_lives(const timeline *events, int ids, arena *memory)
{
    lives found = {.all = NEW_ARRAY(memory, life, ids)};
    life **by_id = NEW_ARRAY(memory, life *, ids);
    size_t bytes = 0;
    for (int time = 0; time < events->count; time++) {
        buffer *each = events->items[time].buffer;
        if (events->items[time].frees) {
            by_id[each->id]->ends = time;
            bytes -= padded_bytes(each);
            continue;
        }
        by_id[each->id] = &found.all[found.count++];
        *by_id[each->id] = (life){each, padded_bytes(each), 0, time, events->count};
        bytes += padded_bytes(each);
        found.most_bytes = bytes > found.most_bytes ? bytes : found.most_bytes;
    }
    return found;
}

static int largest_first(const void *first, const void *second)
{
    const life *a = first, *b = second;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes)
                                : a->begins - b->begins;
}

/* Each goes as low as it can. Those that have their place are kept in its order. */
static size_t lay_out_by_size(life *all, int count)
{
    qsort(all, (size_t)count, sizeof *all, largest_first);
    size_t end = 0;
    for (int placed = 0; placed < count; placed++) {
        life next = all[placed];
        for (const life *other = all; other < all + placed; other++) {
            if (other->offset >= next.offset + next.bytes)
                break;
            if (other->begins < next.ends && next.begins < other->ends &&
                other->offset + other->bytes > next.offset)
                next.offset = other->offset + other->bytes;
        }
        int at = placed;
        while (at > 0 && all[at - 1].offset > next.offset)
            at--;
        memmove(all + at + 1, all + at, (size_t)(placed - at) * sizeof *all);
        all[at] = next;
        end = next.offset + next.bytes > end ? next.offset + next.bytes : end;
    }
    return end;
}

size_t choose_offsets(const timeline *events, int ids, arena *memory)
{
    const size_t sparing = lay_out_in_turn(events, true, memory);
    size_t in_turn = lay_out_in_turn(events, false, memory);
    if (sparing < in_turn)
        in_turn = lay_out_in_turn(events, true, memory);
    const lives found = find_lives(events, ids, memory);
    const size_t worthwhile = in_turn - in_turn / WASTED_SHARE;
    if (found.most_bytes >= worthwhile || found.count > MOST_COMPARED)
        return in_turn;
    const size_t by_size = lay_out_by_size(found.all, found.count);
    if (by_size >= worthwhile)
        return in_turn;
    for (int i = 0; i < found.count; i++)
        found.all[i].buffer->offset = found.all[i].offset;
    return by_size;
}
