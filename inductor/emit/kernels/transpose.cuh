// How a generated kernel stores a matrix of bytes by columns. A block of 256 threads gathers a tile
// of 128 by 128 in shared memory, row by row, and then writes 128 bytes of each of its columns.
#ifndef REEL_TRANSPOSE_CUH
#define REEL_TRANSPOSE_CUH

#include "prelude.cuh"

// Each band of 16 rows has its pieces of 16 bytes in another order, so that a warp can read a few
// columns of all the bands from different banks.
template <typename T>
INLINE T *place_in_tile(char *tile, int row, int column)
{
    return reinterpret_cast<T *>(tile + row * 128 + (column ^ (row & 0x70)));
}

// `to` is the tile's first element, and `stride` separates the columns. Of the rows and columns
// from there on, so many exist: a multiple of 16 and of 4.
template <typename T>
INLINE void store_tile_by_columns(T *to, i64 stride, char *tile, i64 rows, i64 columns)
{
    const int row = threadIdx.x % 8 * 16, column = threadIdx.x / 8 * 4;
    __syncthreads();
    if (row >= rows || column >= columns)
        return;
    vec<u32, 4> turned[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        u32 words[4];
#pragma unroll
        for (int j = 0; j < 4; j++)
            words[j] = *place_in_tile<u32>(tile, row + 4 * i + j, column);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const u32 upper = __byte_perm(words[0], words[1], half ? 0x7362 : 0x5140);
            const u32 lower = __byte_perm(words[2], words[3], half ? 0x7362 : 0x5140);
            turned[2 * half].at[i] = __byte_perm(upper, lower, 0x5410);
            turned[2 * half + 1].at[i] = __byte_perm(upper, lower, 0x7632);
        }
    }
#pragma unroll
    for (int j = 0; j < 4; j++)
        *reinterpret_cast<vec<u32, 4> *>(to + (column + j) * stride + row) = turned[j];
}

#endif
