/* What the works of attention_long_hopper.cuh need to know of each tile of queries. */
#ifndef REEL_ATTENTION_QUERIES_CUH
#define REEL_ATTENTION_QUERIES_CUH

#include "attention_passes.cuh"

namespace attention
{

/* A work's place among those that visit a tile. */
struct place {
    u32 before;
    bool followed;
};

/* A whole warp looks at 32 works at once. */
template <typename Job>
INLINE place place_in_line(const Job &job, const work &item, const tile &in)
{
    const int end = Job::causal ? min(job.keys, in.column + CELL) : job.keys;
    if constexpr (!Job::has_cells)
        return {(u32)item.row / block_rows<Job>, item.row + block_rows<Job> < end};
    place found = {};
    work other = item;
    for (int first = 0; first < end; first += 32 * block_rows<Job>) {
        other.row = first + lane_index() * block_rows<Job>;
        const bool visits = frame<Job, true>::sights_at(job, other, in.head, in.column);
        found.before += __popc(__ballot_sync(ALL_LANES, visits && other.row < item.row));
        found.followed |= __any_sync(ALL_LANES, visits && other.row > item.row);
    }
    return found;
}

/* Does for one tile of queries what query_gradient would have done for key_gradient. It also clears
 * the tile's count of additions, and its gradient if no work is to visit it. */
template <int Threads, typename Job>
INLINE void measure_queries(const Job &job)
{
    using element = typename Job::element;
    constexpr int LANES = 8, WIDTH = 8, ROUNDS = CELL * LANES / Threads;
    /* Against the kernel before, whose last results are still in L2. */
    const u32 index = gridDim.x - 1 - blockIdx.x, tiles = ceil_div(job.queries, CELL);
    const int head = index % job.heads, batch = index / job.heads / tiles;
    const tile in = {head, int(index / job.heads % tiles * CELL)};
    const int top = in.column + threadIdx.x / LANES, left = threadIdx.x % LANES * WIDTH;

    f32 dots[ROUNDS] = {}, logsumexp[ROUNDS];
    UNROLL
    for (int round = 0; round < ROUNDS; round++) {
        const int row = min(top + round * Threads / LANES, job.queries - 1);
        logsumexp[round] = logsumexp_of(job, batch, head)[row];
        UNROLL
        for (int done = 0; done < Job::value_width; done += LANES * WIDTH) {
            const int column = min(left + done, job.value_size - WIDTH);
            const uint4 out = *(const uint4 *)(job.out.row(batch, head, row) + column);
            const uint4 gradient = *(const uint4 *)(job.dout.row(batch, head, row) + column);
            const f32 dot = add_dot<element>(0, out, gradient);
            dots[round] += left + done < job.value_size ? dot : 0;
        }
    }
    const bool is_visited = place_in_line(job, {batch, 0, -block_rows<Job>}, in).followed;
    UNROLL
    for (int round = 0; round < ROUNDS; round++) {
        const int row = top + round * Threads / LANES;
        const bool exists = row < job.queries;
        const f32 dot = quad_sum(dots[round] + __shfl_xor_sync(ALL_LANES, dots[round], 4));
        const f32 shift = shift_of<Job>(exists ? logsumexp[round] : -F32_INFINITY);
        if (left == 0) {
            statistics_of(job, batch, head, SHIFT)[row] = shift;
            statistics_of(job, batch, head, DELTA)[row] =
                exists ? delta_of(job, batch, head, row, shift, dot) : 0;
        }
        for (int column = left; !is_visited && exists && column < job.key_size;
             column += LANES * WIDTH)
            *(uint4 *)(job.dq.row(batch, head, row) + column) = {};
    }
    if (threadIdx.x == 0)
        *additions_of(job, batch, in) = 0;
}

} // namespace attention

#endif
