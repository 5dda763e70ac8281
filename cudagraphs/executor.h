/* Runs a program on a device: launch by launch, or captured once and replayed as one graph.
 *
 * Failures set the device's error. All work is queued on device->stream. */
#pragma once

#include "device/device.h"
#include "inductor/program.h"

typedef struct executor executor;

typedef struct {
    bool replay;              /* as a graph, where the device has them */
    bool tf32, deterministic; /* for the vendor libraries */
    bool synchronous;         /* wait after every launch, so that a device fault names its kernel */
    device_function **functions; /* by kernel id, if they are loaded already; they must last */
} executor_options;

/* Compiles the kernels and, unless `dims` is NULL, plans the vendor calls for them meanwhile. The
 * program must outlive the executor. The executor itself holds BUFFER_DATA and BUFFER_FAULTS. */
executor *executor_new(device *on, const program *code, const executor_options *options,
                       const int64_t *dims);
void executor_free(executor *self); /* waits for its work; takes NULL */

/* Every input, output and variable needs an address before a run, and so does the block of
 * program->temporary_bytes. Addresses may change between runs: graphs are kept for the last few
 * combinations of addresses, dims and phases, so going back to one costs nothing. */
void executor_bind(executor *self, const buffer *which, void *address);
void executor_bind_temporaries(executor *self, void *block);
void executor_bind_host(executor *self, void *block); /* pinned, of program->host_bytes */
void *executor_address(const executor *self, const buffer *which);

/* Queues the launches of some phases, given as a sum of 1 << phase. `dims` has one value for each
 * dim of program->sizes. */
enum { ALL_PHASES = (1 << PHASE_COUNT) - 1 };
bool executor_run(executor *self, unsigned phases, const int64_t *dims);

/* Queues one launch alone, never as a graph: for checks that look between launches. */
bool executor_run_launch(executor *self, const launch *which, const int64_t *dims);

/* False, with the error set, if a finished run met an index out of range; the report is then
 * cleared. It reads host memory only and never waits, so call it after waiting. */
bool executor_check_faults(executor *self);

/* Runs the program `repeats` times, launch by launch, and gives each launch's median time in
 * milliseconds, by id. It waits. The runs are real: they write variables and outputs. */
bool executor_time_launches(executor *self, const int64_t *dims, int repeats, double *times);

/* Drops every captured graph, as is needed before a communicator is destroyed or aborted. */
void executor_drop_graphs(executor *self);
