// An operand of matmul_hopper.cuh that exists only as TMA loads it: the patches of some images,
// which make a convolution a matrix product. There is a row for each place of the window, and along
// it lie the channels of one tap after another.
//
// For height and for width, a window has its Places, its Taps, the First place's corner, and its
// Stride and Dilation; Channels is a multiple of 64.
#ifndef REEL_MATMUL_PATCHES_CUH
#define REEL_MATMUL_PATCHES_CUH

#include "ptx_hopper.cuh"

namespace matmul
{

// Along height or width. With a negative Dilation, the taps come last to first.
template <int Places, int Taps, int First, int Stride, int Dilation>
struct window {
    static constexpr unsigned places = Places, taps = Taps;

    __device__ static int corner(unsigned place)
    {
        return First + int(place % places) * Stride;
    }

    __device__ static unsigned short offset(unsigned tap)
    {
        return (int(tap % taps) - (Dilation < 0 ? Taps - 1 : 0)) * Dilation;
    }
};

template <unsigned Channels, typename Down, typename Across>
struct patches {
    static constexpr unsigned channels = Channels;

    // As many rows as the map's box has. Columns past the last tap arrive as zeros.
    __device__ static void load(unsigned target, const void *map, unsigned barrier, unsigned row,
                                unsigned column)
    {
        const unsigned line = row / Across::places, tap = column / channels;
        ptx::tma_load_pixels(target, map, barrier,
                             tap < Down::taps * Across::taps ? column % channels : channels,
                             Across::corner(row), Down::corner(line), line / Down::places,
                             Across::offset(tap), Down::offset(tap / Across::taps));
    }
};

} // namespace matmul

#endif
