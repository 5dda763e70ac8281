/* What the files of cudagraphs/ share. */
#pragma once

#include "cudagraphs/executor.h"
#include "device/kernels.h"
#include "device/vendor.h"

/* Launches are spread over a few lanes. Within a lane they keep the program's order, so a lane can
 * be a stream, and can have one vendor workspace. Collectives have a lane to themselves:
 * they overlap with compute, and every rank issues them in one order. So has each direction of
 * transfer to and from the host. */
enum {
    COMPUTE_LANES = 4,
    COLLECTIVE_LANE = COMPUTE_LANES,
    TO_HOST_LANE,
    TO_DEVICE_LANE,
    MOST_LANES
};

/* Each launch's lane, by id, using up to `compute_lanes`. NULL if memory ran out. */
int *lanes_assign(const program *code, int compute_lanes, arena *memory);

/* One launch with every size and address filled in. Within a loop, each step fills them in anew. */
typedef struct ready_launch {
    kernel_call kernel;
    const vendor_call *call;
    const vendor_plan *plan;
    struct ready_launch *inner; /* for each launch of a loop */
} ready_launch;

/* A program at one set of dims and addresses. */
typedef struct instance {
    struct instance *next;
    arena memory;
    int64_t *dims;
    void **addresses;
    ready_launch *launches;
    vendor_plan **plans;
    int plan_count;
    size_t workspace_offsets[MOST_LANES + 1]; /* of each lane's part, and then the end */
    device_graph *graphs[ALL_PHASES + 1];     /* by their phases */
    void *workspace;                          /* that its graphs were captured with */
    bool owns_workspace;
} instance;

struct executor {
    device *on;
    const program *code;
    executor_options options;
    arena memory;
    int dim_count;
    bool has_collectives;
    void **addresses; /* by buffer */
    kernel_set *kernels;
    device_function **functions; /* by kernel */
    int *lanes;                  /* by launch */
    fault_record *faults;        /* pinned, so the host reads them without a copy */
    size_t fault_bytes;
    instance *instances; /* the most recently used first */
};

/* Finds or makes the instance for these dims and the present addresses, with room for its
 * workspace. */
instance *instance_get(executor *owner, const int64_t *dims);
void instance_drop_graphs(executor *owner, instance *self);
void instance_drop_all(executor *owner);

/* Leaves the vendor plans for these dims in the device's cache. It needs no addresses. */
bool instance_plan_ahead(const executor *owner, const int64_t *dims, error_slot *error);

/* Queues one launch, unless it is empty. `dependent` lets a kernel start early. */
bool instance_queue(executor *owner, const instance *self, const launch *which, bool dependent,
                    device_stream *on);

/* The launches of some phases as one graph, with each lane as a branch. */
device_graph *capture_phases(executor *owner, const instance *bound, unsigned phases);

/* The same branches without a graph, queued after all that is on the device's stream. */
bool queue_on_lanes(executor *owner, const instance *bound, unsigned phases);

/* NCCL lets ranks replay only graphs that they have captured together, but each rank sets its own
 * dims. So a program with collectives is captured only if it has none, and then only once. */
static inline bool may_capture(const executor *owner)
{
    return !owner->has_collectives || owner->dim_count == 0;
}

static inline bool in_phases(const launch *which, unsigned phases)
{
    return phases >> which->phase & 1;
}
