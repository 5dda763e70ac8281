/* The ranks of one job: NCCL between GPUs, MPI between CPUs.
 *
 * Every wait for another rank has a deadline. After one has failed the communicator is broken, and
 * every later call fails at once with the same message. Failures set the device's error. */
#pragma once

#include "device/device.h"
#include "dist/launcher.h"

typedef struct communicator communicator;

/* NCCL cannot give up while a captured graph holds its kernels. */
typedef struct {
    void (*drop)(void *user);
    void *user;
} graph_holder;

/* Meets the other ranks, and becomes the device's peers. */
communicator *communicator_open(device *on, const launcher *started, graph_holder graphs);
void communicator_close(communicator *self); /* takes NULL */

/* Readies a group for exchanges, which takes the memory that they need. All ranks call it. */
bool communicator_form(communicator *self, rank_group group, bool for_all_to_all);

/* Dense elements. `count` is that of one rank's part, where either side has one for each rank. The
 * two sides may be the same memory. */
typedef struct {
    op_kind op, combine;
    int sender;
    reel_dtype dtype;
    int64_t count;
    const void *from;
    void *to;
    const char *purpose; /* for the message if it fails */
    rank_group group;
} exchange;

static inline bool exchange_reduces(const exchange *what)
{
    return what->op == OP_ALL_REDUCE || what->op == OP_REDUCE_SCATTER;
}

/* An all-reduce or a broadcast in place, on `what.to` in device or in host memory. Both wait. */
bool communicator_exchange(communicator *self, exchange what);
bool communicator_exchange_host(communicator *self, exchange what);

/* Around the queueing of a run; both take NULL. A call that blocks in the driver meanwhile is freed
 * at the deadline, and the end waits for the run before this one, so that few do. */
void communicator_begin_run(communicator *self);
bool communicator_end_run(communicator *self, bool had_collectives);
