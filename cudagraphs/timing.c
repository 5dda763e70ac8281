/* Times each launch between two events. Where the device has graphs, the events are captured with
 * the launches, so that a slow host adds nothing to a short kernel. */
#include <stdlib.h>

#include "cudagraphs/state.h"

typedef struct {
    executor *owner;
    const instance *at;
    device_event **events; /* one before each launch, and one after the last */
    device_graph *captured;
} stopwatch;

static bool queue_with_events(const stopwatch *self, device_stream *stream)
{
    device *on = self->owner->on;
    bool ok = on->does->record(on, self->events[0], stream);
    FOR_EACH (each, self->owner->code->launches)
        ok = ok && instance_queue(self->owner, self->at, *each, false, stream) &&
             on->does->record(on, self->events[(*each)->id + 1], stream);
    return ok;
}

static bool capture_with_events(stopwatch *self)
{
    device *on = self->owner->on;
    device_stream *stream = on->does->stream_new(on);
    bool ok = stream && on->does->capture_begin(on, stream);
    if (ok) {
        ok = queue_with_events(self, stream);
        self->captured = on->does->capture_end(on, stream);
    }
    on->does->stream_free(on, stream);
    return ok && self->captured;
}

static bool take_samples(stopwatch *self, int repeats, double *samples)
{
    device *on = self->owner->on;
    int count = self->owner->code->launches.count;
    for (int i = 0; i <= count; i++) {
        if (!(self->events[i] = on->does->event_new(on, true)))
            return false;
    }
    if (on->does->capture_begin && !capture_with_events(self))
        return false;
    for (int repeat = 0; repeat < repeats; repeat++) {
        bool queued = self->captured ? on->does->replay(on, self->captured, on->stream)
                                     : queue_with_events(self, on->stream);
        if (!queued || !on->does->finish(on, on->stream))
            return false;
        for (int i = 0; i < count; i++)
            samples[(size_t)i * (size_t)repeats + (size_t)repeat] =
                on->does->elapsed_ms(on, self->events[i], self->events[i + 1]);
    }
    return true;
}

static int ascending(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

bool executor_time_launches(executor *self, const int64_t *dims, int repeats, double *times)
{
    device *on = self->on;
    size_t count = (size_t)self->code->launches.count;
    repeats = repeats > 0 ? repeats : 1;
    arena memory = {.error = on->error};
    stopwatch watch = {.owner = self,
                       .at = instance_get(self, dims),
                       .events = NEW_ARRAY(&memory, device_event *, count + 1)};
    double *samples = NEW_ARRAY(&memory, double, count *(size_t)repeats);
    bool ok = watch.at && watch.events && samples && take_samples(&watch, repeats, samples);
    for (size_t i = 0; ok && i < count; i++) {
        double *own = samples + i * (size_t)repeats;
        qsort(own, (size_t)repeats, sizeof *own, ascending);
        times[i] = own[repeats / 2];
    }
    if (watch.captured)
        on->does->graph_free(on, watch.captured);
    for (size_t i = 0; watch.events && i <= count; i++)
        on->does->event_free(on, watch.events[i]);
    arena_release(&memory);
    return ok;
}
