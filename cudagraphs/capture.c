/* Records launches into a graph, or queues them as they are. Each lane is a stream, and an edge
 * between two lanes is an event, unless the edges so far already imply it. */
#include "cudagraphs/state.h"

/* For each lane, how many of the program's launches are known to be over as far as it goes: one
 * more than the id of the last. */
typedef struct {
    int over[MOST_LANES];
} progress;

typedef struct {
    executor *owner;
    device *on;
    unsigned phases;
    device_stream *streams[MOST_LANES];
    bool joined[MOST_LANES];
    progress known[MOST_LANES]; /* to each lane */
    device_event *start;
    device_event **done; /* by launch, for those that another lane may wait for */
    progress *known_after;
    device_graph *captured;
} recording;

static bool add_event(recording *self, device_event **event)
{
    return *event || (*event = self->on->does->event_new(self->on, false));
}

/* Streams and events cannot all be made while a capture is under way. */
static bool set_up(recording *self)
{
    const int *lanes = self->owner->lanes;
    bool ok =
        add_event(self, &self->start) && (self->streams[0] = self->on->does->stream_new(self->on));
    FOR_EACH (each, self->owner->code->launches) {
        device_stream **stream = &self->streams[lanes[(*each)->id]];
        if (!in_phases(*each, self->phases))
            continue;
        ok = ok && (*stream || (*stream = self->on->does->stream_new(self->on)));
        FOR_EACH (before, (*each)->after) {
            if (lanes[(*before)->id] != lanes[(*each)->id])
                ok = ok && add_event(self, &self->done[(*before)->id]);
        }
    }
    return ok;
}

static void tear_down(recording *self)
{
    const device_functions *does = self->on->does;
    for (int i = 0; i < self->owner->code->launches.count; i++)
        does->event_free(self->on, self->done[i]);
    does->event_free(self->on, self->start);
    for (int lane = 0; lane < MOST_LANES; lane++)
        does->stream_free(self->on, self->streams[lane]);
}

/* The latest of the launches that `next` needs and that its lane does not yet follow, or -1. */
static int latest_awaited(const recording *self, const launch *next)
{
    const int *lanes = self->owner->lanes;
    const progress *known = &self->known[lanes[next->id]];
    int latest = -1;
    FOR_EACH (each, next->after) {
        int id = (*each)->id;
        if (in_phases(*each, self->phases) && id >= known->over[lanes[id]] && id > latest)
            latest = id;
    }
    return latest;
}

static bool await_producers(recording *self, const launch *next)
{
    int lane = self->owner->lanes[next->id];
    progress *known = &self->known[lane];
    for (int id; (id = latest_awaited(self, next)) >= 0;) {
        if (!self->on->does->follow(self->on, self->done[id], self->streams[lane]))
            return false;
        self->joined[lane] = true;
        for (int other = 0; other < MOST_LANES; other++) {
            if (self->known_after[id].over[other] > known->over[other])
                known->over[other] = self->known_after[id].over[other];
        }
    }
    if (!self->joined[lane] && !self->on->does->follow(self->on, self->start, self->streams[lane]))
        return false;
    self->joined[lane] = true;
    return true;
}

static bool record_launch(recording *self, const instance *bound, const launch *next)
{
    int lane = self->owner->lanes[next->id];
    device_stream *stream = self->streams[lane];
    if (!await_producers(self, next) || !instance_queue(self->owner, bound, next, true, stream))
        return false;
    self->known[lane].over[lane] = next->id + 1;
    self->known_after[next->id] = self->known[lane];
    return !self->done[next->id] || self->on->does->record(self->on, self->done[next->id], stream);
}

/* All lanes branch from the first, and join it again. */
static bool record_all(recording *self, const instance *bound)
{
    device *on = self->on;
    device_stream *origin = self->streams[0];
    self->joined[0] = true;
    bool ok = on->does->record(on, self->start, origin);
    FOR_EACH (each, self->owner->code->launches)
        ok = ok && (!in_phases(*each, self->phases) || record_launch(self, bound, *each));
    for (int lane = 1; lane < MOST_LANES; lane++) {
        if (self->joined[lane])
            ok = on->does->record(on, self->start, self->streams[lane]) &&
                 on->does->follow(on, self->start, origin) && ok;
    }
    return ok;
}

static bool capture_all(recording *self, const instance *bound)
{
    device *on = self->on;
    if (!on->does->capture_begin(on, self->streams[0]))
        return false;
    bool ok = record_all(self, bound);
    self->captured = on->does->capture_end(on, self->streams[0]);
    return ok;
}

static bool queue_all(recording *self, const instance *bound)
{
    device *on = self->on;
    return on->does->record(on, self->start, on->stream) &&
           on->does->follow(on, self->start, self->streams[0]) && record_all(self, bound) &&
           on->does->record(on, self->start, self->streams[0]) &&
           on->does->follow(on, self->start, on->stream);
}

/* Streams and events may be freed while their work is under way. */
static bool with_lanes(recording *self, const instance *bound,
                       bool (*work)(recording *self, const instance *bound))
{
    arena memory = {.error = self->on->error};
    int count = self->owner->code->launches.count;
    self->done = NEW_ARRAY(&memory, device_event *, count);
    self->known_after = NEW_ARRAY(&memory, progress, count);
    bool ok = self->done && self->known_after;
    if (ok) {
        ok = set_up(self) && work(self, bound);
        tear_down(self);
    }
    arena_release(&memory);
    return ok;
}

device_graph *capture_phases(executor *owner, const instance *bound, unsigned phases)
{
    recording self = {.owner = owner, .on = owner->on, .phases = phases};
    if (with_lanes(&self, bound, capture_all))
        return self.captured;
    owner->on->does->graph_free(owner->on, self.captured);
    return NULL;
}

bool queue_on_lanes(executor *owner, const instance *bound, unsigned phases)
{
    return with_lanes(&(recording){.owner = owner, .on = owner->on, .phases = phases}, bound,
                      queue_all);
}
