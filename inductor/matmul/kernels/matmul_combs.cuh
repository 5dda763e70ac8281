// A scheduler for matmul_hopper.cuh that makes the image's gradient of a strided convolution.
//
// Pixels that lie a whole number of strides apart form a comb, and meet the same taps. So each
// comb is a convolution without strides over a share of the taps, and counts as a batch. Combs
// are numbered by their first tap, which puts those with the most taps first.
//
// Config is as for dense_scheduler, with no cluster and no splits. Its `patches` and its `combs`
// are both made of combed windows.
#ifndef REEL_MATMUL_COMBS_CUH
#define REEL_MATMUL_COMBS_CUH

#include "matmul_hopper.cuh"

namespace matmul
{

// A window whose places are those of one comb. Extent is the image's size along its axis.
template <typename Window, int Combs, int Padding, int Extent>
struct combed_window : Window {
    static constexpr unsigned combs = Combs, extent = Extent;

    __device__ static unsigned short offset(unsigned tap)
    {
        if constexpr (Combs == 1)
            return Window::offset(tap);
        return divide_up(Padding - int(tap % Window::taps) - Window::corner(0) * Combs, Combs);
    }

    __device__ static unsigned pixel(unsigned comb, unsigned place)
    {
        return place * Combs + (comb + Combs - Padding % Combs) % Combs;
    }
};

// Numbers of taps, combs, places and pixels all have a digit for each axis.
template <typename... Windows>
struct combs {
    static constexpr unsigned count = 1, taps = 1, places = 1, pixels = 1;

    __device__ static unsigned comb_of(unsigned)
    {
        return 0;
    }

    __device__ static unsigned taps_in(unsigned)
    {
        return 1;
    }

    __device__ static unsigned pixel(unsigned, unsigned, bool &)
    {
        return 0;
    }
};

template <typename Axis, typename... Later>
struct combs<Axis, Later...> {
    using rest = combs<Later...>;
    static constexpr unsigned count = Axis::combs * rest::count, taps = Axis::taps * rest::taps;
    static constexpr unsigned places = Axis::places * rest::places;
    static constexpr unsigned pixels = Axis::extent * rest::pixels;

    __device__ static unsigned comb_of(unsigned tap)
    {
        return tap / rest::taps % Axis::combs * rest::count + rest::comb_of(tap % rest::taps);
    }

    __device__ static unsigned taps_in(unsigned comb)
    {
        return divide_up(Axis::taps - comb / rest::count, Axis::combs) *
               rest::taps_in(comb % rest::count);
    }

    // The last place of an axis may lie past the image, and then stands for its last pixel.
    __device__ static unsigned pixel(unsigned comb, unsigned place, bool &inside)
    {
        unsigned own = Axis::pixel(comb / rest::count, place / rest::places);
        if constexpr (Axis::extent % Axis::combs != 0) {
            inside &= own < Axis::extent;
            own = min(own, Axis::extent - 1);
        }
        return own * rest::pixels + rest::pixel(comb % rest::count, place % rest::places, inside);
    }
};

// For a moved_epilogue over the pixels of all images.
template <typename Config>
struct combing {
    using combs = typename Config::combs;

    __device__ static cell find(int comb, unsigned row, int column)
    {
        bool inside = true;
        const int pixel = combs::pixel(comb, row % combs::places, inside);
        return {int(row / combs::places * combs::pixels + pixel), column, inside};
    }

    __device__ static int band(int comb, int number)
    {
        return comb * Config::bands_in_comb + number;
    }
};

template <typename Config>
struct combs_scheduler : dense_scheduler<Config> {
    static_assert(Config::cluster == 1 && Config::splits == 1 && !Config::stores_product);
    using combs = typename Config::combs;
    static constexpr int tap_steps = Config::patches::channels / Config::tile_k;
    // With fewer, it matters more that the deepest tiles come first.
    static constexpr unsigned fewest_mixed_turns = 16;

    template <typename Problem>
    __device__ static combs_scheduler make(const Problem *, const shape &size, unsigned char *)
    {
        return {{{}, size}};
    }

    // Neighbouring blocks take the same place of all combs. So the output's gradient is read once,
    // and the image is written in whole lines. A block moves on by one comb at each turn, and its
    // deep tiles hide the epilogues of its shallow ones.
    __device__ bool find(unsigned turn, place &tile) const
    {
        const unsigned index = blockIdx.x + turn * gridDim.x, each = this->tiles_in_batch();
        if (each * combs::count < fewest_mixed_turns * gridDim.x)
            return this->locate(index, tile);
        const unsigned within = index / combs::count, first = within * combs::count;
        const unsigned block = first % gridDim.x, lap = first / gridDim.x;
        const unsigned comb = (block + lap + index - first) % combs::count;
        return within < each && this->locate(comb * each + within, tile);
    }

    __device__ bool claim(unsigned turn, place &tile) const
    {
        return find(turn, tile);
    }

    __device__ int steps_of(const place &tile) const
    {
        return combs::taps_in(tile.batch) * tap_steps;
    }

    template <typename Ring, typename Slot>
    __device__ void feed(const Ring &ring, Slot &slot, const place &tile) const
    {
#pragma unroll 1
        for (int tap = 0; tap < combs::taps; tap++) {
            if (combs::comb_of(tap) != tile.batch)
                continue;
#pragma unroll 1
            for (int step = 0; step < tap_steps; step++, slot.advance())
                ring.fill(slot, tile, (tap * tap_steps + step) * Config::tile_k);
        }
    }
};

template <typename Config, typename Problem>
using combs_hopper = hopper<Config, Problem, combs_scheduler<Config>>;

} // namespace matmul

#endif
