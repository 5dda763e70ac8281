/* Accesses whose neighbours in memory lie down a block's rows, and not along its columns. The block
 * makes them column by column, and its threads exchange the elements in shared memory. */
#ifndef REEL_TURN_CUH
#define REEL_TURN_CUH

#include "prelude.cuh"

/* The ROWS x COLUMNS elements from (top, left) on, as far as they exist. Every thread of the block
 * must call each of fill, clear and drain. */
template <typename T, typename Index, int ROWS, int COLUMNS, int PITCH, int THREADS>
struct turned_tile {
    template <int RUN>
    static constexpr int TURNS = (ROWS / RUN * COLUMNS + THREADS - 1) / THREADS;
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

    /* Visits the first of each RUN rows of a column. */
    template <int RUN, typename Visit>
    __device__ __forceinline__ void by_columns(Visit visit) const
    {
        constexpr int RUNS = ROWS / RUN;
#pragma unroll
        for (int turn = 0; turn < TURNS<RUN>; turn++) {
            const u32 i = turn * THREADS + threadIdx.x;
            const bool even = THREADS % RUNS == 0; /* then a thread keeps its rows */
            const int down = (even ? threadIdx.x % RUNS : i % RUNS) * RUN;
            const int across = even ? turn * (THREADS / RUNS) + threadIdx.x / RUNS : i / RUNS;
            if (across < COLUMNS && top + down < rows && left + across < columns)
                visit(turn, down, across);
        }
    }

    /* `load` gives RUN rows of a column, all of which exist. */
    template <int RUN, typename Load>
    __device__ __forceinline__ void fill(Load load) const
    {
        decltype(load(0, 0)) loaded[TURNS<RUN>] = {};
        by_columns<RUN>([&](int turn, int down, int across) {
            loaded[turn] = load(top + down, left + across);
        });
        __syncthreads();
        by_columns<RUN>([&](int turn, int down, int across) {
#pragma unroll
            for (int i = 0; i < RUN; i++)
                local(down + i, across) = loaded[turn][i];
        });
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
        by_columns<1>([&](int, int down, int across) {
            store(top + down, left + across, local(down, across));
        });
    }
};

#endif
