// The scheduler of matmul_hopper.cuh: which tile a block takes at each turn, and how deep it is.
//
// Of Config it uses tile_m, tile_n, tile_k, step_m, step_n, splits, cluster, group, retraces,
// descends, symmetric and problems.
#ifndef REEL_MATMUL_SCHEDULER_CUH
#define REEL_MATMUL_SCHEDULER_CUH

#include "matmul.cuh"

namespace matmul
{

template <typename Config>
struct dense_scheduler : Config {
    using Config::cluster, Config::splits, Config::tile_k, Config::tile_m, Config::tile_n;
    using Config::step_m, Config::step_n;

    static constexpr int feeders = 1, arrivals = 1; // threads that fill a stage, and their signals
    static constexpr int bytes = 0;                 // of shared memory, after the barriers
    static constexpr int foresight = 2; // turns ahead that a tile can be found without waiting long

    const shape size;
    const unsigned rank = blockIdx.x % cluster;
    const int steps = divide_up(size.k, tile_k *splits); // along k, in every tile

    template <typename Problem>
    __device__ static dense_scheduler make(const Problem *, const shape &size, unsigned char *)
    {
        return {{}, size};
    }

    // For the whole block, once the kernels before it have finished.
    __device__ void prepare() const
    {
    }

    // A turn that starts where the last one ended finds there in L2 the operand that they share.
    __device__ bool find(unsigned turn, place &tile) const
    {
        tile.backwards = turn % 2;
        return locate(blockIdx.x / cluster + turn * (gridDim.x / cluster), tile);
    }

    // The producer's way to find a tile, which comes before any other warp's.
    __device__ bool claim(unsigned turn, place &tile) const
    {
        return find(turn, tile);
    }

    __device__ unsigned tiles_in_batch() const
    {
        const unsigned rows = divide_up(size.m, step_m * cluster);
        return Config::symmetric ? rows * (rows + 1) / 2 : rows * divide_up(size.n, step_n);
    }

    __device__ unsigned tile_count() const
    {
        return tiles_in_batch() * size.batches * splits * Config::problems;
    }

    // Row by row, as far as the diagonal.
    __device__ static void locate_in_triangle(unsigned index, place &tile)
    {
        unsigned row = (unsigned)sqrtf(2.0F * index);
        row -= row * (row + 1) / 2 > index;
        tile.row = row * tile_m;
        tile.column = (index - row * (row + 1) / 2) * tile_n;
    }

    // Tiles go column by column through groups of rows, so that blocks share operands in L2.
    __device__ bool locate(unsigned index, place &tile) const
    {
        constexpr unsigned group = Config::group;
        const unsigned rows = divide_up(size.m, step_m * cluster),
                       columns = divide_up(size.n, step_n);
        const unsigned each = tiles_in_batch() * size.batches * splits;
        if (index >= each * Config::problems)
            return false;
        if constexpr (Config::descends)
            index = each * Config::problems - 1 - index;
        tile.problem = Config::problems == 1 ? 0 : index / each;
        index -= tile.problem * each;
        tile.batch = size.batches * splits == 1 ? 0 : index / tiles_in_batch();
        index -= tile.batch * tiles_in_batch();
        if constexpr (Config::symmetric) {
            locate_in_triangle(index, tile);
            return true;
        }
        const unsigned top = index / (group * columns) * group;
        const unsigned height = rows % group == 0 ? group : min(rows - top, group);
        index -= top * columns;
        tile.row = ((top + index % height) * cluster + rank) * step_m;
        tile.column = index / height * step_n;
        return true;
    }

    // Where along k a step of the tile starts.
    __device__ int k_of(const place &tile, int step) const
    {
        if (Config::retraces && tile.backwards)
            step = steps - 1 - step;
        return (tile.batch % splits * steps + step) * tile_k;
    }

    __device__ int steps_of(const place &) const
    {
        return steps;
    }

    // Nothing of the tile past these sizes may be written.
    __device__ shape bounds(const place &tile) const
    {
        return {size.batches, step_m < tile_m ? min(size.m, tile.row + step_m) : size.m,
                step_n < tile_n ? min(size.n, tile.column + step_n) : size.n, size.k};
    }

    template <typename Ring, typename Slot>
    __device__ void feed(const Ring &ring, Slot &slot, const place &tile) const
    {
#pragma unroll 1
        for (int step = 0; step < steps; step++, slot.advance())
            ring.fill(slot, tile, k_of(tile, step));
    }
};

} // namespace matmul

#endif
