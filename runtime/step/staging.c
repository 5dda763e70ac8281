/* Copies between the host and a port that do not wait for the running step.
 *
 * Each goes through a slot of pinned memory, with an event that says when it is done. A port keeps
 * its slots in a queue, oldest first, and makes a new one only when all are in use. */
#include "runtime/step/staging.h"

#include "runtime/step/ports.h"

#include <stdlib.h>
#include <string.h>

/* The host may run this many feeds ahead of the device. */
enum { MOST_FEEDS = 4 };

/* A feed this large crosses the bus on a stream of its own, beside the running step, into a second
 * buffer on the device. For a smaller one the extra copy and events cost more than they hide. */
enum { OVERLAPPED_BYTES = 512 << 10 };

typedef struct slot {
    struct slot *next;
    void *pinned, *landing;
    device_event *done;
    reel_tensor_info holds;
} slot;

struct staging {
    slot *oldest, *newest, *spare;
    int queued;
    size_t bytes; /* of each slot */
};

static void free_slots(device *on, slot *first, size_t bytes)
{
    while (first) {
        slot *next = first->next;
        device_release(on, MEMORY_PINNED, first->pinned, bytes);
        device_release(on, MEMORY_DEVICE, first->landing, bytes);
        if (first->done)
            on->does->event_free(on, first->done);
        free(first);
        first = next;
    }
}

void staging_free(device *on, staging *queue)
{
    if (!queue)
        return;
    free_slots(on, queue->oldest, queue->bytes);
    free_slots(on, queue->spare, queue->bytes);
}

static staging *staging_of(reel_step *step, port *which)
{
    if (!which->staging)
        which->staging = NEW(&step->memory, staging);
    if (which->staging)
        which->staging->bytes = port_capacity(which);
    return which->staging;
}

static slot *new_slot(device *on, size_t bytes)
{
    slot *made = calloc(1, sizeof *made);
    if (!made) {
        error_out_of_memory(on->error);
        return NULL;
    }
    made->pinned = device_allocate(on, MEMORY_PINNED, bytes);
    made->done = made->pinned ? on->does->event_new(on, false) : NULL;
    if (made->done)
        return made;
    free_slots(on, made, bytes);
    return NULL;
}

static slot *enqueue(device *on, staging *queue)
{
    slot *added = queue->spare ? queue->spare : new_slot(on, queue->bytes);
    if (!added)
        return NULL;
    queue->spare = added->next;
    added->next = NULL;
    *(queue->oldest ? &queue->newest->next : &queue->oldest) = added;
    queue->newest = added;
    queue->queued++;
    return added;
}

static void retire_oldest(staging *queue)
{
    slot *retired = queue->oldest;
    queue->oldest = retired->next;
    retired->next = queue->spare;
    queue->spare = retired;
    queue->queued--;
}

/* Brings a slot's bytes to its landing on the feed stream, and makes the main stream wait. */
static bool land(reel_step *step, slot *used, size_t capacity, size_t bytes)
{
    device *on = step->context->device;
    if (!step->feed_stream)
        step->feed_stream = on->does->stream_new(on);
    if (step->feed_stream && !used->landing)
        used->landing = device_allocate(on, MEMORY_DEVICE, capacity);
    return used->landing &&
           on->does->copy(on, used->landing, used->pinned, bytes, step->feed_stream) &&
           on->does->record(on, used->done, step->feed_stream) &&
           on->does->follow(on, used->done, on->stream);
}

bool staging_feed(reel_step *step, port *input, const void *data, size_t bytes)
{
    device *on = step->context->device;
    staging *queue = staging_of(step, input);
    if (!queue)
        return false;
    /* With nothing running there is nothing to overlap, and data that is fed once needs no slot. */
    if (!step->has_run && bytes >= OVERLAPPED_BYTES)
        return on->does->copy(on, input->memory, data, bytes, on->stream) &&
               on->does->finish(on, on->stream);
    bool overlapped = bytes >= OVERLAPPED_BYTES;
    bool full = queue->queued >= (overlapped ? 2 : MOST_FEEDS);
    if (queue->oldest && on->does->reached(on, queue->oldest->done, full))
        retire_oldest(queue);
    slot *used = error_ok(on->error) ? enqueue(on, queue) : NULL;
    if (!used)
        return false;
    memcpy(used->pinned, data, bytes);
    if (overlapped && !land(step, used, queue->bytes, bytes))
        return false;
    const void *source = overlapped ? used->landing : used->pinned;
    return on->does->copy(on, input->memory, source, bytes, on->stream) &&
           on->does->record(on, used->done, on->stream);
}

bool staging_start_fetch(reel_step *step, port *output)
{
    device *on = step->context->device;
    staging *queue = staging_of(step, output);
    if (queue && queue->queued == REEL_MAX_FETCHES)
        return error_set(on->error, REEL_INVALID,
                         "reel_fetch_start: %d copies of \"%s\" are unfinished, which is the most",
                         REEL_MAX_FETCHES, output->name);
    slot *used = queue ? enqueue(on, queue) : NULL;
    if (!used)
        return false;
    used->holds = port_info(output, step->output_dims);
    return on->does->copy(on, used->pinned, output->memory, used->holds.bytes, on->stream) &&
           on->does->record(on, used->done, on->stream);
}

bool staging_fetch_ready(reel_step *step, const port *output)
{
    device *on = step->context->device;
    const slot *oldest = output->staging ? output->staging->oldest : NULL;
    return oldest && on->does->reached(on, oldest->done, false);
}

bool staging_finish_fetch(reel_step *step, port *output, void *data, size_t bytes)
{
    device *on = step->context->device;
    const slot *oldest = output->staging ? output->staging->oldest : NULL;
    if (!oldest)
        return error_set(on->error, REEL_INVALID,
                         "reel_fetch_finish: no copy of \"%s\" has been started", output->name);
    if (!check_buffer(on->error, "reel_fetch_finish", &oldest->holds, data, bytes) ||
        !on->does->reached(on, oldest->done, true))
        return false;
    if (bytes > 0)
        memcpy(data, oldest->pinned, bytes);
    retire_oldest(output->staging);
    return true;
}
