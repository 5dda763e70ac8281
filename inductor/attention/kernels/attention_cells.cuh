/* Finds what the `visible` callback shows in each square of scores, so that the attention kernels
 * can skip the hidden squares and leave the mask out of the shown ones. A block does one square.
 *
 * Of attention.cuh's Job it uses `causal` and `visible`. */
#ifndef REEL_ATTENTION_CELLS_CUH
#define REEL_ATTENTION_CELLS_CUH

#include "attention.cuh"

namespace attention
{

/* Where the callback ignores the batch or the head, the job has only one of them. */
template <int Threads, typename Job>
INLINE void survey_cell(const Job &job)
{
    const int rows = ceil_div(job.queries, CELL), columns = ceil_div(job.keys, CELL);
    const int column = blockIdx.x % columns, row = blockIdx.x / columns % rows;
    const int head = blockIdx.x / columns / rows;
    const int key = min(column * CELL + (int)threadIdx.x % CELL, job.keys - 1);
    position at = {head / job.heads, head % job.heads, 0, key};
    u32 seen = 0;
    UNROLL
    for (int i = 0; i < CELL; i += Threads / CELL) {
        at.query = min(row * CELL + i + (int)threadIdx.x / CELL, job.queries - 1);
        const bool allowed = !Job::causal || at.key <= at.query;
        seen |= allowed & job.visible(at, allowed) ? SOME_SHOWN : SOME_HIDDEN;
    }
    const bool shown = __syncthreads_or(seen & SOME_SHOWN);
    const bool hidden = __syncthreads_or(seen & SOME_HIDDEN);
    if (threadIdx.x == 0)
        job.cells.row(at.batch, at.head, row)[column] = shown * SOME_SHOWN | hidden * SOME_HIDDEN;
}

} // namespace attention

#endif
