/* Finds what the `visible` callback shows in each square of scores, so that the attention kernels
 * can skip the hidden squares and leave the mask out of the shown ones. A block does one square.
 *
 * Of attention.cuh's Job it uses `causal`, `visible` and `has_bits`. */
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
    /* A warp takes 32 keys and a run of queries, and each of its first lanes keeps one's word. */
    constexpr int run = CELL * CELL / Threads;
    static_assert(run <= 32);
    const int key = column * CELL + threadIdx.x % CELL;
    const int first = row * CELL + threadIdx.x / CELL * run;
    position at = {head / job.heads, head % job.heads, 0, min(key, job.keys - 1)};
    u32 seen = 0, own = 0;
    UNROLL
    for (int i = 0; i < run; i++) {
        at.query = min(first + i, job.queries - 1);
        const bool allowed = !Job::causal || at.key <= at.query;
        const bool shown = allowed & job.visible(at, allowed);
        seen |= shown ? SOME_SHOWN : SOME_HIDDEN;
        if constexpr (Job::has_bits) {
            const u32 word = __ballot_sync(ALL_LANES, shown && key < job.keys);
            own = i == lane_index() && first + i < job.queries ? word : own;
        }
    }
    if (Job::has_bits && lane_index() < run)
        job.bits.row(at.batch, at.head, key / 32)[first + lane_index()] = own;
    const bool shown = __syncthreads_or(seen & SOME_SHOWN);
    const bool hidden = __syncthreads_or(seen & SOME_HIDDEN);
    if (threadIdx.x == 0)
        job.cells.row(at.batch, at.head, row)[column] = shown * SOME_SHOWN | hidden * SOME_HIDDEN;
}

} // namespace attention

#endif
