// Schedulers for matmul_hopper.cuh where an operand is made of patches with much padding, as a
// dilated convolution has. A tile leaves out the steps along k at which it sees only the padding of
// the first spatial axis.
//
// Config is as for dense_scheduler, with no cluster and no splits. `first_extent` is the images'
// size along that axis.
#ifndef REEL_MATMUL_SKIPPING_CUH
#define REEL_MATMUL_SKIPPING_CUH

#include "matmul_hopper.cuh"

namespace matmul
{

// Where a is made of patches, k goes through the taps.
template <typename Config, bool OfWeight = Config::b_is_patches>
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

    // Tiles differ in depth by their place in an image. A turn may span a whole number of images,
    // so the blocks move on by a part of one, or some would get only the deepest tiles.
    __device__ bool find(unsigned turn, place &tile) const
    {
        const unsigned in_image = axis::places * Config::patches::slice / Config::tile_m *
                                  divide_up(this->size.n, Config::tile_n);
        const unsigned shift = in_image * 3 / 8;
        return this->locate((blockIdx.x + turn * shift) % gridDim.x + turn * gridDim.x, tile);
    }

    __device__ bool claim(unsigned turn, place &tile) const
    {
        return find(turn, tile);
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

    template <typename Ring, typename Slot>
    __device__ void feed(const Ring &ring, Slot &slot, const place &tile) const
    {
        const range own = steps_in(tile);
#pragma unroll 1
        for (int step = own.first; step < own.end; step++, slot.advance())
            ring.fill(slot, tile, step * Config::tile_k);
    }
};

// In the weight's gradient k goes through the places, and a tile takes one run of each image.
template <typename Config>
struct skipping_scheduler<Config, true> : dense_scheduler<Config> {
    static_assert(Config::cluster == 1 && Config::splits == 1);
    using patches = typename Config::patches;
    using axis = typename patches::first;
    static constexpr int places = axis::places * patches::slice; // of an image

    struct runs {
        int count, first, steps;
    };

    template <typename Problem>
    __device__ static skipping_scheduler make(const Problem *, const shape &size, unsigned char *)
    {
        return {{{}, size}};
    }

    // Where the first place sees the axis, under the tap of this column.
    __device__ int start_under(unsigned column) const
    {
        const unsigned last = this->size.n - 1;
        return axis::corner(0) + axis::offset(min(column, last) / ((last + 1) / axis::taps));
    }

    // A run's last step goes on into the padding, and must not reach the next run.
    __device__ runs runs_of(const place &tile) const
    {
        const int stride = axis::corner(1) - axis::corner(0);
        const int before = max(-start_under(tile.column + Config::tile_n - 1), 0);
        const int within = max(Config::first_extent - start_under(tile.column), 0);
        const int first = divide_up(before, stride);
        const int length = (min(divide_up(within, stride), axis::places) - first) * patches::slice;
        if (length <= 0 || length + Config::tile_k > places)
            return {1, 0, this->steps};
        return {this->size.k / places, first * int(patches::slice),
                int(divide_up(length, Config::tile_k))};
    }

    __device__ int steps_of(const place &tile) const
    {
        const runs own = runs_of(tile);
        return own.count * own.steps;
    }

    template <typename Ring, typename Slot>
    __device__ void feed(const Ring &ring, Slot &slot, const place &tile) const
    {
        const runs own = runs_of(tile);
#pragma unroll 1
        for (int image = 0; image < own.count; image++)
#pragma unroll 1
            for (int step = 0; step < own.steps; step++, slot.advance())
                ring.fill(slot, tile, image * places + own.first + step * Config::tile_k);
    }
};

template <typename Config, typename Problem>
using skipping_hopper = hopper<Config, Problem, skipping_scheduler<Config>>;

} // namespace matmul

#endif
