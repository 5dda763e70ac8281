/* What the files of device/cuda/ share. */
#pragma once

#include <cuda_runtime_api.h>

#include "device/cuda/cublas.h"
#include "device/cuda/dnn.h"
#include "device/cuda/rtc.h"

/* The first drivers with these. All else that reel calls is in 12.0, and
 * tests/device/cuda/entry_points holds it to that. */
enum { DRIVER_WITH_GRAPH_EDGE_DATA = 12030, DRIVER_WITH_KERNEL_COUNT = 12040 };

typedef struct {
    device base;
    int ordinal, driver_version;
    bool integrated; /* its memory is the host's */
    device_stream *own_stream;
    void *encode_tiled, *encode_walk; /* the driver's cuTensorMapEncodeTiled and ...Im2col */
    rtc_library compiler;
    architecture built_as;
    cublas_library cublas;
    dnn_library dnn;
} cuda_device;

/* Makes the device current on this thread, which may be new or have used another GPU since. */
static inline cuda_device *cuda_enter(device *self)
{
    cuda_device *gpu = (cuda_device *)self;
    cudaSetDevice(gpu->ordinal);
    return gpu;
}

/* True for success; otherwise sets an error that says what was being done, and any remedy. */
bool cuda_check(const device *self, cudaError_t status, const char *doing, error_slot *error);

/* Each file fills in its part of the table. */
void *cuda_allocate(device *self, memory_kind kind, size_t bytes);
void cuda_release(device *self, memory_kind kind, void *memory);
size_t cuda_free_bytes(device *self);
bool cuda_owns(device *self, const void *address);
bool cuda_copy(device *self, void *to, const void *from, size_t bytes, device_stream *on);
bool cuda_fill(device *self, void *to, int byte, size_t bytes, device_stream *on);

device_stream *cuda_stream_new(device *self);
void cuda_stream_free(device *self, device_stream *stream);
bool cuda_finish(device *self, device_stream *stream);
device_event *cuda_event_new(device *self, bool timed);
void cuda_event_free(device *self, device_event *event);
bool cuda_record(device *self, device_event *event, device_stream *on);
bool cuda_follow(device *self, device_event *event, device_stream *on);
bool cuda_reached(device *self, device_event *event, bool wait);
double cuda_elapsed_ms(device *self, device_event *start, device_event *end);
bool cuda_capture_begin(device *self, device_stream *on);
device_graph *cuda_capture_end(device *self, device_stream *on);
bool cuda_replay(device *self, device_graph *captured, device_stream *on);
void cuda_graph_free(device *self, device_graph *captured);

device_module *cuda_load(device *self, const void *binary, size_t bytes, error_slot *error);
void cuda_unload(device *self, device_module *module);
device_function *cuda_find(device *self, device_module *module, const char *name,
                           size_t shared_bytes);
bool cuda_launch(device *self, const kernel_call *call, device_stream *on);
bool cuda_encode_tensor_map(device *self, const operand *tensor, const map_form *form, void *map);
