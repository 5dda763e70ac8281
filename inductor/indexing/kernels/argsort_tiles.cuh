// Sorts runs of RUN values with a bitonic network, a tile of them to a block. A thread holds two
// neighbours, so that all exchanges within 64 places are shuffles.
//
// Parameters, beside those of argsort.cuh:
//     TILE, RUN  powers of two; a block has TILE / 2 threads
//     a->values  the input
#include "argsort.cuh"

INLINE pair keep(pair mine, pair other, bool lower)
{
    return precedes(other, mine) == lower ? other : mine;
}

// Exchanges each held pair with the one whose place differs by the bits of `flip`.
INLINE void exchange(pair (&held)[2], unsigned flip, unsigned top_bit, pair *tile)
{
    const unsigned first = 2 * threadIdx.x;
    pair other[2];
    if (flip >= 64) {
        __syncthreads();
        tile[first] = held[0];
        tile[first + 1] = held[1];
        __syncthreads();
    }
#pragma unroll
    for (unsigned i = 0; i < 2; i++) {
        other[i] = flip >= 64 ? tile[(first + i) ^ flip] : held[i ^ (flip & 1)];
        if (flip > 1 && flip < 64)
            other[i] = {__shfl_xor_sync(~0U, other[i].place, flip / 2),
                        __shfl_xor_sync(~0U, other[i].key, flip / 2)};
    }
#pragma unroll
    for (unsigned i = 0; i < 2; i++)
        held[i] = keep(held[i], other[i], !((first + i) & top_bit));
}

INLINE void run(const arguments *a)
{
    __shared__ pair tile[TILE];
    const i64 runs_a_row = (LENGTH + RUN - 1) / RUN;
    const i64 own_run = (i64)blockIdx.x * (TILE / RUN) + 2 * threadIdx.x / RUN;
    const i64 row = own_run / runs_a_row,
              first = own_run % runs_a_row * RUN + 2 * threadIdx.x % RUN;
    pair held[2];
#pragma unroll
    for (int i = 0; i < 2; i++)
        held[i] = row < ROWS && first + i < LENGTH ? pair pair_at(row, first + i)
                                                   : pair{~(word)0, ~(word)0};
#pragma unroll
    for (int level = 0; 2 << level <= RUN; level++) {
        // Mirroring first lets every run ascend.
        exchange(held, (2U << level) - 1, 1U << level, tile);
#pragma unroll
        for (int bit = level - 1; bit >= 0; bit--)
            exchange(held, 1U << bit, 1U << bit, tile);
    }
#pragma unroll
    for (int i = 0; i < 2; i++)
        if (row < ROWS && first + i < LENGTH)
            put(a, row, first + i, held[i]);
}
