// matmul_hopper.cuh for a product in a loop, whose b is the same at every step: its first stages
// of b are on their way while the kernel before it still runs, and only a waits for that kernel.
//
// Each block must have one tile, and no cluster.
#ifndef REEL_MATMUL_HEAD_START_CUH
#define REEL_MATMUL_HEAD_START_CUH

#include "matmul_hopper.cuh"

namespace matmul
{

template <typename Config>
struct head_start_scheduler : dense_scheduler<Config> {
    using dense = dense_scheduler<Config>;
    using dense::k_of, dense::steps;
    static_assert(Config::cluster == 1 && Config::problems == 1);

    template <typename Problem>
    __device__ static head_start_scheduler make(const Problem *problems, const shape &size,
                                                unsigned char *memory)
    {
        return {dense::make(problems, size, memory)};
    }

    template <typename Ring>
    __device__ void start(const Ring &ring) const
    {
        place tile;
        if (!dense::find(0, tile))
            return;
        ring_slot<Config::stages> slot;
#pragma unroll 1
        for (int step = 0; step < steps && step < Config::stages; step++, slot.advance()) {
            ring.claim(slot);
            ring.template load<Ring::b_boxes, 1, Config::b_transposed>(
                ring.base + step * Ring::stage_bytes + Ring::a_boxes * box_bytes, &ring.problems->b,
                ring.loaded(step), tile.column, k_of(tile, step),
                within_period<Config::b_period>(tile.batch / Config::splits));
        }
    }

    template <typename Ring, typename Slot>
    __device__ void feed(const Ring &ring, Slot &slot, const place &tile) const
    {
#pragma unroll 1
        for (int step = 0; step < steps; step++, slot.advance()) {
            if (step >= Config::stages)
                ring.fill(slot, tile, k_of(tile, step));
            else
                ring.template load<Ring::a_boxes, 1, Config::a_transposed>(
                    ring.base + step * Ring::stage_bytes, &ring.problems->a, ring.loaded(step),
                    tile.row, k_of(tile, step),
                    within_period<Config::a_period>(tile.batch / Config::splits));
        }
    }
};

template <typename Config, typename Problem>
struct head_start_hopper {
    const Problem *const problems;
    const shape size;
    unsigned char *const memory;

    __device__ void run() const
    {
        const hopper<Config, Problem, head_start_scheduler<Config>> kernel = {problems, size,
                                                                              memory};
        const int warp = kernel.set_up();
        if (warp == 0 && ptx::elect_one())
            kernel.tiles.start(kernel.ring);
        __syncwarp();
        kernel.work(warp);
    }
};

} // namespace matmul

#endif
