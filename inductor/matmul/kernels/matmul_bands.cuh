// The totals that an epilogue of matmul_hopper.cuh takes down its columns, one for each band of
// rows. A warpgroup has 64 rows of 64 columns at a time, 16 rows in each warp. Each total is added
// up in a fixed order and written once, so it is the same whatever the tiles are.
//
// Of Config it uses totals, band, partial_totals and swapped.
#ifndef REEL_MATMUL_BANDS_CUH
#define REEL_MATMUL_BANDS_CUH

#include "matmul.cuh"

namespace matmul
{

constexpr int total_scratch = 4 * 64; // floats of shared memory, for each total and warpgroup

// The number of the warpgroup's own, after those of the teams.
__device__ __forceinline__ int warpgroup_barrier()
{
    return 3 + threadIdx.x / 128;
}

// Adds up the sums of lanes that have the same columns: those that are `Distance` apart, and so on
// down. Each takes half of them, so every step needs half the shuffles. A lane ends with two.
template <int Left, int Distance = 16, int Columns, int Count>
__device__ __forceinline__ void fold_columns(float (&own)[Columns][Count])
{
    const bool upper = threadIdx.x & Distance;
#pragma unroll
    for (int i = 0; i < Left / 2; i++) {
#pragma unroll
        for (int t = 0; t < Count; t++) {
            const float low = own[i][t], high = own[Left / 2 + i][t];
            own[i][t] = (upper ? high : low) + __shfl_xor_sync(~0U, upper ? low : high, Distance);
        }
    }
    if constexpr (Left > 4)
        fold_columns<Left / 2, Distance / 2>(own);
}

// A lane's share of each total, for Columns of the 64.
template <typename Config, int Columns>
struct band_totals {
    static constexpr int count = Config::totals;

    float own[Columns][count] = {};

    // For a whole warpgroup, whose rows start at `corner`. `pair` is the first of the two columns
    // that folding leaves to this lane.
    template <typename Epilogue>
    __device__ void store(const Epilogue &epilogue, const shape &size, const place &corner,
                          int pair, float *scratch)
    {
        constexpr int warps = Config::swapped ? 4 : Config::band / 16;
        const int thread = threadIdx.x % 128, barrier = warpgroup_barrier();
        fold_columns<Columns>(own);
        ptx::barrier_sync(barrier, 128);
#pragma unroll
        for (int t = 0; t < count; t++) {
            const float both[] = {own[0][t], own[1][t]};
            store_wide(scratch + (t * 4 + thread / 32) * 64 + pair, both);
        }
        ptx::barrier_sync(barrier, 128);
#pragma unroll
        for (int i = 0; i < count * 4 / warps; i++) {
            const int row = corner.row + i * warps % 4 * 16, column = corner.column + thread % 64;
            if (i % 2 != thread / 64 || row >= size.m || column >= size.n)
                continue;
            float total = scratch[i * warps * 64 + thread % 64];
#pragma unroll
            for (int warp = 1; warp < warps; warp++)
                total += scratch[(i * warps + warp) * 64 + thread % 64];
            if constexpr (Config::swapped)
                epilogue.store_total(corner.batch, column, row, i, total);
            else
                epilogue.store_total(corner.batch,
                                     Config::partial_totals ? row / Config::band : row, column,
                                     i * warps / 4, total);
        }
    }
};

// With a band of one row, a total is that of the 64 columns. A lane's share of it, which comes in
// spans of Columns; its neighbours have the rest.
template <typename Config, int Columns>
struct run_totals {
    static constexpr int count = Config::totals, lanes = Columns == 8 ? 8 : 4;

    float own[Columns][count];

    // Adding to -0 changes nothing, so the compiler leaves those additions out.
    __device__ run_totals()
    {
#pragma unroll
        for (int i = 0; i < Columns * count; i++)
            own[i / count][i % count] = -0.0F;
    }

    // For a whole warp.
    template <typename Epilogue>
    __device__ void store(const Epilogue &epilogue, const shape &size, int batch, int row,
                          int column) const
    {
#pragma unroll
        for (int t = 0; t < count; t++) {
            float total = own[0][t];
#pragma unroll
            for (int i = 1; i < Columns; i++)
                total += own[i][t];
#pragma unroll
            for (int apart = 1; apart < lanes; apart *= 2)
                total += __shfl_xor_sync(~0U, total, apart);
            if (threadIdx.x % lanes == 0 &&
                (Config::whole_tiles || (row < size.m && column < size.n)))
                epilogue.store_total(batch, row, column, t, total);
        }
    }
};

} // namespace matmul

#endif
