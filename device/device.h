/* A device: one table of functions, with the CPU or a CUDA GPU behind it.
 *
 * Work is queued on streams and may finish later; the CPU does it at once and ignores the stream.
 * A function that fails sets the device's error and returns false or NULL. Those that take an
 * error slot of their own may be called from several threads at once. Releasing takes NULL, and
 * never sets an error. */
#pragma once

#include "core/graph.h"
#include "device/target.h"
#include "device/tensor_map.h"

typedef struct device device;
typedef struct device_stream device_stream; /* on CUDA, a cudaStream_t */
typedef struct device_event device_event;
typedef struct device_module device_module;
typedef struct device_function device_function;
typedef struct device_plan device_plan;
typedef struct device_graph device_graph;

typedef enum {
    MEMORY_DEVICE,
    MEMORY_PINNED, /* host memory that copies do not wait for, and that kernels can address */
} memory_kind;

/* A strided tensor in device memory. Strides count elements. */
typedef struct {
    void *data;
    int alignment; /* of `data`: a power of two, at most 256 */
    reel_dtype dtype;
    int rank;
    int64_t sizes[REEL_MAX_RANK], strides[REEL_MAX_RANK];
} operand;

/* An op for a vendor library. device/vendor.h gives each op's operands. */
enum { MAX_OPERANDS = 12 };
typedef struct {
    const node *op;
    operand operands[MAX_OPERANDS];
    int count;
    int algorithm; /* among the library's ranked choices; past the last, one that works */
    bool tf32, deterministic;
} vendor_call;

/* In place of the size of a kernel's clusters: all its blocks run at once, so they may wait for
 * each other. */
enum { WHOLE_GRID = -1 };

typedef struct {
    device_function *function;
    int64_t blocks; /* at least 1 */
    int threads, cluster;
    size_t shared_bytes;
    const void *arguments; /* the one struct that a kernel takes; copied */
    size_t argument_bytes;
    bool dependent; /* may start before the stream's previous kernel has finished */
} kernel_call;

typedef struct {
    void (*close)(device *self);

    void *(*allocate)(device *self, memory_kind kind, size_t bytes); /* use device_allocate */
    void (*release)(device *self, memory_kind kind, void *memory);   /* waits for queued work */
    size_t (*free_bytes)(device *self);
    bool (*owns)(device *self, const void *address); /* whether it is in MEMORY_DEVICE */
    /* Between any kinds of memory. Plain host memory is the caller's again when this returns. */
    bool (*copy)(device *self, void *to, const void *from, size_t bytes, device_stream *on);
    bool (*fill)(device *self, void *to, int byte, size_t bytes, device_stream *on);

    device_stream *(*stream_new)(device *self);
    void (*stream_free)(device *self, device_stream *stream);
    bool (*finish)(device *self, device_stream *stream); /* the host waits */
    device_event *(*event_new)(device *self, bool timed);
    void (*event_free)(device *self, device_event *event);
    bool (*record)(device *self, device_event *event, device_stream *on);
    bool (*follow)(device *self, device_event *event, device_stream *on); /* the stream waits */
    /* Whether the event has happened, or was never recorded. With `wait`, false is a failure. */
    bool (*reached)(device *self, device_event *event, bool wait);
    double (*elapsed_ms)(device *self, device_event *start, device_event *end); /* once reached */

    /* Compiling one translation unit; device/kernels.h adds the cache and the threads. The
     * binary's arena holds the error slot. `find` readies a kernel for `shared_bytes`. */
    bool (*build)(device *self, const char *source, text *binary);
    device_module *(*load)(device *self, const void *binary, size_t bytes, error_slot *error);
    void (*unload)(device *self, device_module *module);
    device_function *(*find)(device *self, device_module *module, const char *name,
                             size_t shared_bytes);
    bool (*launch)(device *self, const kernel_call *call, device_stream *on);
    /* NULL where there is no TMA. */
    bool (*encode_tensor_map)(device *self, const operand *tensor, const map_form *form, void *map);

    /* A plan depends on everything in the call but its `data` pointers, which are not yet set. */
    device_plan *(*plan)(device *self, const vendor_call *call, size_t *workspace_bytes,
                         error_slot *error);
    void (*plan_free)(device *self, device_plan *plan);
    bool (*call)(device *self, device_plan *plan, const vendor_call *call, void *workspace,
                 device_stream *on);

    /* NULL where there are no graphs. `capture_end` must follow even if the work between failed. */
    bool (*capture_begin)(device *self, device_stream *on);
    device_graph *(*capture_end)(device *self, device_stream *on);
    bool (*replay)(device *self, device_graph *captured, device_stream *on);
    void (*graph_free)(device *self, device_graph *captured);

    /* Opens a named range for profilers, or with NULL closes the last. May be NULL. */
    void (*mark)(device *self, const char *name);
} device_functions;

/* The other ranks, if there are any; dist/ fills this in. */
typedef struct {
    void *state;
    bool (*collective)(void *state, const vendor_call *call, device_stream *on);
    /* Polled while the host waits for the device. False, with the error set, ends the wait. */
    bool (*healthy)(void *state, double seconds_waited);
} device_peers;

typedef struct {
    void (*write)(void *user, const char *message); /* NULL to say nothing */
    void *user;
} warning_log;

/* What the hardware could do in a second at its highest clock; 0 where that is not known. */
typedef struct {
    double half_flops, single_flops, bytes;
} device_peaks;

struct device {
    const device_functions *does;
    error_slot *error;
    warning_log log;
    target target;
    char name[16];   /* "cpu", "cuda:0" */
    char model[128]; /* "NVIDIA H100 80GB HBM3" */
    /* Everything but the source that decides what `build` makes; empty if there is no compiler. */
    char toolchain[512];
    /* If set, kernels are also cached under this, for a later process that has no compiler. */
    char any_toolchain[32];
    device_stream *stream; /* on which programs run, in order; the owner may put its own here */
    device_peers peers;
    device_peaks peaks;
    size_t total_bytes;
    size_t allocated_bytes, peak_bytes; /* of MEMORY_DEVICE, vendor workspaces included */
    struct device_shared *shared;       /* what all programs on it share; made on first use */
};

/* `name` is "cpu", "cuda" or "cuda:N"; NULL gives a GPU if one works, else the CPU. */
device *device_open(const char *name, error_slot *error, warning_log log);
/* For code that is built already: a GPU works without NVRTC then. */
device *device_open_without_compiler(const char *name, error_slot *error, warning_log log);
/* One that can only `build` and `close`, for a target that need not be there. Its own target says
 * what the code will need. */
device *device_open_compiler(const target *wanted, error_slot *error);
void device_close(device *self);

/* Aligned to 256 bytes, readable up to the next multiple of that, and never NULL for 0 bytes. The
 * contents start undefined. Release with the same kind and size. */
void *device_allocate(device *self, memory_kind kind, size_t bytes);
void device_release(device *self, memory_kind kind, void *memory, size_t bytes);

void device_warn(const device *self, const char *format, ...) PRINTF_LIKE(2, 3);
