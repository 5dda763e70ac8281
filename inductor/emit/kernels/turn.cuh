/* Accesses whose neighbours in memory lie down a block's rows, and not along its columns. The block
 * makes them column by column, and its threads exchange the elements in shared memory. */
#ifndef REEL_TURN_CUH
#define REEL_TURN_CUH

#include "prelude.cuh"

/* The ROWS x COLUMNS elements from (top, left) on, as far as they exist. Every thread of the block
 * must call each of fill, clear and drain. */
template <typename T, typename Index, int ROWS, int COLUMNS, int PITCH, int THREADS>
struct turned_tile {
    static constexpr int TURNS = (ROWS * COLUMNS + THREADS - 1) / THREADS;
    char *scratch;
    Index top, left, rows, columns;

    /* The skew spreads the threads of a row over the banks, however many lanes they have. */
    __device__ __forceinline__ T &local(u32 down, u32 across) const
    {
        return reinterpret_cast<T *>(scratch)[down * PITCH + across + across / 32];
    }

    __device__ __forceinline__ T &at(Index row, Index column) const
    {
        return local((u32)(row - top), (u32)(column - left));
    }

    template <typename Visit>
    __device__ __forceinline__ void by_columns(Visit visit) const
    {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            const u32 i = turn * THREADS + threadIdx.x;
            const bool even = THREADS % ROWS == 0; /* then a thread keeps its row */
            const int down = even ? threadIdx.x % ROWS : i % ROWS;
            const int across = even ? turn * (THREADS / ROWS) + threadIdx.x / ROWS : i / ROWS;
            if (across < COLUMNS && top + down < rows && left + across < columns)
                visit(turn, down, across);
        }
    }

    template <typename Load>
    __device__ __forceinline__ void fill(Load load) const
    {
        T loaded[TURNS] = {};
        by_columns([&](int turn, int down, int across) {
            loaded[turn] = load(top + down, left + across);
        });
        __syncthreads();
        by_columns([&](int turn, int down, int across) { local(down, across) = loaded[turn]; });
        __syncthreads();
    }

    /* Before the threads write their elements for `drain`. */
    __device__ __forceinline__ void clear() const
    {
        __syncthreads();
    }

    template <typename Store>
    __device__ __forceinline__ void drain(Store store) const
    {
        __syncthreads();
        by_columns([&](int, int down, int across) {
            store(top + down, left + across, local(down, across));
        });
    }
};

#endif
