/* What the communicator asks of MPI and of NCCL. */
#pragma once

#include "dist/communicator.h"

/* A wait that must end. */
typedef struct {
    const launcher *started;
    error_slot *error;
    const char *purpose;
    double since;
} deadline;

deadline deadline_begin(const launcher *started, error_slot *error, const char *purpose);
bool deadline_allows(const deadline *wait, double seconds_waited); /* or else sets the error */
bool deadline_pause(const deadline *wait);                         /* between two polls */
/* Sets the error "rank R of N, while waiting for PURPOSE: ...", and returns false. */
bool deadline_fail(const deadline *wait, const char *format, ...) PRINTF_LIKE(2, 3);

/* A mesh has groups for tensors, data, shards and replicas, besides all ranks. */
enum { MOST_GROUPS = 5 };

/* What the first rank of a group tells the others, so that they can find each other. */
typedef struct {
    char bytes[128];
} invitation;

typedef struct transport transport;
struct transport {
    /* Those that it has joined; the first is all ranks. */
    rank_group groups[MOST_GROUPS];
    int group_count;
    /* Queues the exchange on a GPU; finishes it on a CPU. `group` is the number of its group. */
    bool (*start)(transport *self, const exchange *what, int group, device_stream *on,
                  const deadline *wait);
    bool (*invite)(transport *self, invitation *made, const deadline *wait); /* may be NULL */
    bool (*join)(transport *self, int group, const invitation *given, const deadline *wait);
    void (*close)(transport *self, bool broken, const deadline *wait);
    /* These two are NULL where nothing is queued, and may be called on another thread. `abort` ends
     * all that is queued, and returns once no graph holds any of it; only `close` may follow. */
    bool (*healthy)(transport *self, const deadline *wait);
    void (*abort)(transport *self);
};

transport *mpi_open(const deadline *wait);
transport *nccl_open(const deadline *wait); /* on the calling thread's current GPU */
