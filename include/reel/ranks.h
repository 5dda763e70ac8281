/* Training on several ranks. Started by torchrun, mpirun or srun, each process opens one context
 * and is one rank. Ranks start from equal weights and draw different random numbers, and compiled
 * steps average their gradients. Every rank must compile, run, save and call what follows in the
 * same order. If a rank dies or does not answer in time, the others fail with REEL_RANK_ERROR. */
#ifndef REEL_RANKS_H
#define REEL_RANKS_H

#include <reel/ops.h>

REEL_BEGIN_API

/* 0 and 1 without a launcher, and for a NULL context. */
int reel_rank(const reel_context *ctx);
int reel_rank_count(const reel_context *ctx);

/* Which batches are this rank's. Without `tensor_ranks` these are the two above; with them, the
 * ranks that work on one batch count as one, and must be fed alike. */
int reel_data_rank(const reel_context *ctx);
int reel_data_rank_count(const reel_context *ctx);

/* Replaces each of `values`, in host memory, by its reduction over all ranks. It waits; inside a
 * step, use reel_all_reduce. */
reel_status reel_all_reduce_host(reel_context *ctx, double *values, int count, reel_combine how);

/* Gives every rank the host bytes that rank `from` has in `data`. It waits. */
reel_status reel_broadcast_host(reel_context *ctx, void *data, size_t bytes, int from);

/* Returns when every rank has called it. */
reel_status reel_barrier(reel_context *ctx);

REEL_END_API

#endif
