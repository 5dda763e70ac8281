/* Test programs that start copies of themselves as ranks, which meet on this machine's loopback.
 *
 * REEL_TEST_LAUNCHER is "mpirun", the default, or "torchrun", which needs GPUs. On a GPU all ranks
 * share the device under test, and NCCL is told that they are on different machines. */
#pragma once

#include "tests/support/support.h"

typedef struct {
    int status; /* of the launcher */
    double seconds;
    char output[1 << 16];
} job_result;

/* Runs this program with one argument as `ranks` ranks. Skips the test if there is no launcher. */
void job_run(int ranks, const char *argument, job_result *result);

/* The same, and fails the test unless the ranks' own tests pass. */
void assert_ranks_pass(int ranks, const char *argument);

/* As job_run, without a launcher, which would end the other ranks itself when one fails. Only
 * `started` of the ranks are started. The status is rank 0's. GPUs only. */
void job_run_bare(int ranks, int started, const char *argument, job_result *result);

/* In a rank, before it opens a context. Returns its number. */
int job_enter(void);
int job_rank_count(void);
