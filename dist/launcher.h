/* What torchrun, mpirun or srun tells a process, through its environment, about the others. */
#pragma once

#include "core/error.h"

enum { MOST_RANKS = 1 << 20 };

typedef struct {
    const char *name; /* "torchrun"; NULL for a process that was started alone */
    int rank, rank_count, local_rank;
    char host[256];         /* rank 0's; "" if unknown */
    int port;               /* that the job may use there */
    bool has_store;         /* torchrun's agent listens on that port */
    char job[128];          /* tells this job from others, where the launcher names it */
    double timeout_seconds; /* REEL_RANK_TIMEOUT, or the default */
} launcher;

/* Fails, naming the variable, if one of them makes no sense. */
bool launcher_read(launcher *out, error_slot *error);
