/* What torchrun, mpirun or srun tells a process, through its environment, about the others. */
#pragma once

#include "core/error.h"

typedef struct {
    const char *name; /* "torchrun"; NULL for a process that was started alone */
    int rank, rank_count, local_rank;
    char address[288];      /* "host:port" where rank 0 waits for NCCL's ranks; "" if unknown */
    double timeout_seconds; /* REEL_RANK_TIMEOUT, or the default */
} launcher;

/* Fails, naming the variable, if one of them makes no sense. */
bool launcher_read(launcher *out, error_slot *error);
