/* Signals, and the ranks that --gpus starts. */
#pragma once

#include "apps/common/pool.h"

/* From here on SIGINT, SIGTERM and a hang-up only ask the run to stop. A second Ctrl-C ends it at
 * once. */
void catch_interrupts(void);
void catch_closed_pipe(void); /* likewise */
bool is_interrupted(void);
bool only_a_pipe_closed(void); /* so nobody asked for the run to stop */

/* Whether torchrun, mpirun, srun or launch_ranks started this process along with others. */
bool is_one_of_several_ranks(void);
/* Runs this same command as `count` ranks, with torchrun's variables, and waits for them. When one
 * fails the others are ended. */
bool launch_ranks(pool *memory, char *const *command_line, int count);
