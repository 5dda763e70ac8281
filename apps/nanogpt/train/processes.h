/* Signals, and the ranks that --gpus starts. */
#pragma once

#include "apps/common/pool.h"

/* From here on SIGINT, SIGTERM, a hang-up and a closed pipe only ask the run to stop. A second
 * Ctrl-C ends it at once. */
void catch_interrupts(void);
bool is_interrupted(void);

/* Whether torchrun, mpirun, srun or launch_ranks started this process. */
bool is_launched(void);
/* Runs this same command as `count` ranks, with torchrun's variables, and waits for them. When one
 * fails the others are ended. */
bool launch_ranks(pool *memory, char *const *command_line, int count);
