// A scheduler for matmul_hopper.cuh where a is made of patches with much padding, as a dilated
// convolution has. A tile leaves out the taps of the first spatial axis under which all its rows
// see only padding.
//
// Config is as for dense_scheduler, with no cluster and no splits. `first_extent` is the images'
// size along that axis.
#ifndef REEL_MATMUL_SKIPPING_CUH
#define REEL_MATMUL_SKIPPING_CUH

#include "matmul_hopper.cuh"

namespace matmul
{

template <typename Config>
struct skipping_scheduler : dense_scheduler<Config> {
    static_assert(Config::cluster == 1 && Config::splits == 1);
    using axis = typename Config::patches::first;

    struct range {
        int first, end;
    };

    template <typename Problem>
    __device__ static skipping_scheduler make(const Problem *, const shape &size, unsigned char *)
    {
        return {{{}, size}};
    }

    // A tile that spans two images, or that sees no pixel at all, takes every step.
    __device__ range steps_in(const place &tile) const
    {
        const unsigned top = unsigned(tile.row) / Config::patches::slice;
        const unsigned bottom = unsigned(tile.row + Config::tile_m - 1) / Config::patches::slice;
        const int each = this->steps / axis::taps;
        range taps = {axis::taps, 0};
#pragma unroll
        for (int tap = 0; tap < axis::taps; tap++)
            if (axis::corner(bottom) + axis::offset(tap) >= 0 &&
                axis::corner(top) + axis::offset(tap) < Config::first_extent)
                taps = {min(taps.first, tap), tap + 1};
        if (top / axis::places != bottom / axis::places || taps.end == 0)
            return {0, this->steps};
        return {taps.first * each, taps.end * each};
    }

    __device__ int steps_of(const place &tile) const
    {
        const range own = steps_in(tile);
        return own.end - own.first;
    }

    __device__ int steps_at(unsigned turn) const
    {
        place tile;
        this->find(turn, tile);
        return steps_of(tile);
    }

    template <typename Ring, typename Slot>
    __device__ void feed(const Ring &ring, Slot &slot, const place &tile) const
    {
        const range own = steps_in(tile);
#pragma unroll 1
        for (int step = own.first; step < own.end; step++, slot.advance())
            ring.fill(slot, tile, step * Config::tile_k);
    }
};

template <typename Config, typename Problem>
using skipping_hopper = hopper<Config, Problem, skipping_scheduler<Config>>;

} // namespace matmul

#endif
