/* A GPU's streams, events and graphs. */
#include <sched.h>
#include <stdlib.h>
#include <time.h>

#include "core/clock.h"
#include "device/cuda/cuda_device.h"

struct device_event {
    cudaEvent_t handle;
    bool timed;
};

static bool check(device *self, cudaError_t status, const char *doing)
{
    return cuda_check(self, status, doing, self->error);
}

device_stream *cuda_stream_new(device *self)
{
    cuda_enter(self);
    cudaStream_t stream;
    bool made =
        check(self, cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
    return made ? (device_stream *)stream : NULL;
}

void cuda_stream_free(device *self, device_stream *stream)
{
    cuda_enter(self);
    if (stream)
        cudaStreamDestroy((cudaStream_t)stream);
}

/* With other ranks the work may never end, so the host polls, and asks after them meanwhile. */
static bool poll_until_done(device *self, cudaStream_t stream, cudaEvent_t event)
{
    double start = clock_seconds();
    for (;;) {
        cudaError_t status = event ? cudaEventQuery(event) : cudaStreamQuery(stream);
        if (status != cudaErrorNotReady)
            return check(self, status, "running");
        double waited = clock_seconds() - start;
        if (!self->peers.healthy(self->peers.state, waited))
            return false;
        if (waited < 1)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
}

bool cuda_finish(device *self, device_stream *stream)
{
    cuda_enter(self);
    if (self->peers.healthy)
        return poll_until_done(self, (cudaStream_t)stream, NULL);
    return check(self, cudaStreamSynchronize((cudaStream_t)stream), "running");
}

device_event *cuda_event_new(device *self, bool timed)
{
    cuda_enter(self);
    device_event *event = malloc(sizeof *event);
    if (!event) {
        error_out_of_memory(self->error);
        return NULL;
    }
    event->timed = timed;
    unsigned flags = timed ? cudaEventDefault : cudaEventDisableTiming;
    if (check(self, cudaEventCreateWithFlags(&event->handle, flags), "making an event"))
        return event;
    free(event);
    return NULL;
}

void cuda_event_free(device *self, device_event *event)
{
    if (!event)
        return;
    cuda_enter(self);
    cudaEventDestroy(event->handle);
    free(event);
}

/* In a capture an event is only an edge, unless it is made a node, as a timed one must be. */
bool cuda_record(device *self, device_event *event, device_stream *on)
{
    cuda_enter(self);
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    if (event->timed)
        cudaStreamIsCapturing((cudaStream_t)on, &capture);
    unsigned flags =
        capture == cudaStreamCaptureStatusActive ? cudaEventRecordExternal : cudaEventRecordDefault;
    return check(self, cudaEventRecordWithFlags(event->handle, (cudaStream_t)on, flags),
                 "recording an event");
}

bool cuda_follow(device *self, device_event *event, device_stream *on)
{
    cuda_enter(self);
    return check(self, cudaStreamWaitEvent((cudaStream_t)on, event->handle, 0), "joining streams");
}

bool cuda_reached(device *self, device_event *event, bool wait)
{
    cuda_enter(self);
    if (wait && self->peers.healthy)
        return poll_until_done(self, NULL, event->handle);
    cudaError_t status = wait ? cudaEventSynchronize(event->handle) : cudaEventQuery(event->handle);
    return status != cudaErrorNotReady && check(self, status, "running");
}

double cuda_elapsed_ms(device *self, device_event *start, device_event *end)
{
    cuda_enter(self);
    float ms = 0;
    check(self, cudaEventElapsedTime(&ms, start->handle, end->handle), "reading a timer");
    return ms;
}

bool cuda_capture_begin(device *self, device_stream *on)
{
    cuda_enter(self);
    return check(self, cudaStreamBeginCapture((cudaStream_t)on, cudaStreamCaptureModeThreadLocal),
                 "capturing a graph");
}

device_graph *cuda_capture_end(device *self, device_stream *on)
{
    cuda_enter(self);
    cudaGraph_t captured = NULL;
    cudaGraphExec_t ready = NULL;
    bool made =
        check(self, cudaStreamEndCapture((cudaStream_t)on, &captured), "capturing a graph") &&
        check(self, cudaGraphInstantiate(&ready, captured, 0), "instantiating a graph");
    if (captured)
        cudaGraphDestroy(captured);
    return made ? (device_graph *)ready : NULL;
}

bool cuda_replay(device *self, device_graph *captured, device_stream *on)
{
    cuda_enter(self);
    return check(self, cudaGraphLaunch((cudaGraphExec_t)captured, (cudaStream_t)on), "running");
}

void cuda_graph_free(device *self, device_graph *captured)
{
    cuda_enter(self);
    if (captured)
        cudaGraphExecDestroy((cudaGraphExec_t)captured);
}
