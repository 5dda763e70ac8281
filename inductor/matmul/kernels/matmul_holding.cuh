// The consumers of matmul_hopper.cuh for its widest tile, where they only store the product.
//
// Staging the whole tile would cost the ring a stage, and its stores would leave in one burst. So a
// warp stages half of its strip, and holds the other half in registers, rounded, until the next
// tile is under way.
//
// Config has one team, no helpers, `stores_product`, and at least one step along k.
#ifndef REEL_MATMUL_HOLDING_CUH
#define REEL_MATMUL_HOLDING_CUH

#include "matmul_epilogue.cuh"

namespace matmul
{

template <typename Config, typename Problem, typename Scheduler>
struct holding_consumer {
    using Ring = wgmma_loop<Config, Problem>;
    using Finisher = staged_epilogue<Config, Problem, Scheduler, Ring>;
    static constexpr int boxes = Finisher::staged_boxes, squares = boxes * box / 16;
    static constexpr int steps_held = 4; // in which the first half has left the staging area
    static_assert(2 * boxes == Ring::b_boxes && Ring::bands == 1);

    const Finisher finisher;
    const int strip;
    unsigned held[squares][4] = {};
    place held_at = {};

    __device__ void hold(const typename Ring::accumulators &sums, place tile, int half)
    {
#pragma unroll
        for (int i = 0; i < squares; i++)
            finisher.round_square(held[i], sums[0], half * squares + i);
        tile.column += half * boxes * box;
        held_at = tile;
    }

    __device__ void let_go() const
    {
        finisher.await_stores();
#pragma unroll
        for (int i = 0; i < squares; i++)
            finisher.stage_square(held[i], strip, i);
        finisher.publish();
#pragma unroll
        for (int i = 0; i < boxes; i++)
            finisher.store_subtile(held_at, strip, i, false);
    }

    __device__ void run()
    {
        const int member = strip / 4;
        typename Ring::accumulators sums;
        ring_slot<Config::stages> slot;
        place tile;
        unsigned turn = 0;
        for (; finisher.tiles.find(turn, tile); turn++) {
            const int steps = finisher.tiles.steps_of(tile);
            const int due = turn ? min(steps_held + member, steps - 1) : -1;
            finisher.ring.multiply(sums, slot, steps, 0, member, typename Config::later{},
                                   [&](int step) {
                                       if (step == due)
                                           let_go();
                                   });
            hold(sums, tile, 0);
            let_go();
            hold(sums, tile, 1);
        }
        if (turn)
            let_go();
        finisher.await_stores();
    }
};

} // namespace matmul

#endif
