// Merges sorted runs, WAYS at a time: a pair's rank is the number of pairs that precede it in all
// of them. A block's pairs are neighbours in one run, so its first and last bound everyone's
// search.
//
// Parameters, beside those of argsort.cuh:
//     THREADS, WAYS  pairs of a block, and runs that become one
//     RUN, a->pairs  the length of the sorted runs, and the pass before's output
#include "argsort.cuh"

INLINE void run(const arguments *a)
{
    __shared__ word bounds[WAYS][2];
    const u32 blocks_a_row = (LENGTH + THREADS - 1) / THREADS;
    const i64 row = blockIdx.x / blocks_a_row, first = (i64)(blockIdx.x % blocks_a_row) * THREADS;
    const i64 last = minimum_integer(first + THREADS, LENGTH) - 1;
    const i64 group = first / (RUN * WAYS) * (RUN * WAYS);
    const pair *pairs = reinterpret_cast<const pair *>(a->pairs) + row * LENGTH;
    const pair mine = pairs[minimum_integer(first + threadIdx.x, last)];

    // Sixteen lanes probe a range together, which takes a quarter of the trips to memory.
    static_assert(THREADS == WAYS * 2 * 16);
    const int way = threadIdx.x / 32, side = threadIdx.x / 16 % 2, probe = threadIdx.x % 16;
    const pair edge = pairs[side ? last : first];
    const i64 start = minimum_integer(group + way * RUN, LENGTH);
    const i64 end = minimum_integer(start + RUN, LENGTH);
    i64 bound = start;
    for (i64 range = RUN; range > 1;) {
        range = (range + 15) / 16;
        const i64 at = bound + (probe + 1) * range - 1;
        const u32 votes = __ballot_sync(~0U, at < end && precedes(pairs[at], edge));
        bound += __popc(votes >> 16 * side & 0xffff) * range;
    }
    if (probe == 0)
        bounds[way][side] = bound;
    __syncthreads();

    word low[WAYS], high[WAYS];
#pragma unroll
    for (int i = 0; i < WAYS; i++) {
        low[i] = bounds[i][0];
        high[i] = bounds[i][1];
    }
    for (bool searching = true; searching;) {
        pair found[WAYS];
#pragma unroll
        for (int i = 0; i < WAYS; i++)
            found[i] = pairs[low[i] < high[i] ? (low[i] + high[i]) / 2 : 0];
        searching = false;
#pragma unroll
        for (int i = 0; i < WAYS; i++) {
            const word middle = (low[i] + high[i]) / 2;
            if (low[i] < high[i] && precedes(found[i], mine))
                low[i] = middle + 1;
            else
                high[i] = middle;
            searching |= low[i] < high[i];
        }
    }
    i64 rank = group;
#pragma unroll
    for (int i = 0; i < WAYS; i++)
        rank += low[i] - minimum_integer(group + i * RUN, LENGTH);
    if (first + threadIdx.x <= last)
        put(a, row, rank, mine);
}
