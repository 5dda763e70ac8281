// OP_COMPACT in one block. Each warp takes a stretch of the rows, and walks it twice: to count the
// kept ones, and to place all.
//
// Parameters:
//     ROWS, BLOCK    how many rows there are, and how many the dim counts as one
//     a->masked      a flag for each row
//     a->order       the result
//     a->last_block  the dim
//     THREADS        of the block

constexpr int WARPS = THREADS / 32;

INLINE void run(const arguments *a)
{
    __shared__ int kept_by[WARPS];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const i64 rows = ROWS, turns = (rows + THREADS - 1) / THREADS, first = warp * turns * 32 + lane;
    const auto keeps = [&](i64 row) { return row < rows && !a->masked[row]; };

    int own = 0;
#pragma unroll 8
    for (i64 turn = 0; turn < turns; turn++)
        own += keeps(first + 32 * turn);
    for (int by = 16; by > 0; by /= 2)
        own += __shfl_xor_sync(~0U, own, by);
    if (lane == 0)
        kept_by[warp] = own;
    __syncthreads();
    int before = 0, all = 0;
    for (int other = 0; other < WARPS; other++) {
        before = other == warp ? all : before;
        all += kept_by[other];
    }
    if (threadIdx.x == 0)
        *a->last_block = max(all - 1, 0) / BLOCK;

#pragma unroll 8
    for (i64 turn = 0; turn < turns; turn++) {
        const i64 row = first + 32 * turn;
        const bool kept = keeps(row);
        const unsigned votes = __ballot_sync(~0U, kept);
        const int place = before + __popc(votes & ((1U << lane) - 1));
        before += __popc(votes);
        if (row < rows) {
            a->order[kept ? place : all + row - place] = row;
            a->order[rows + row] = kept ? place : 0;
        }
    }
}
