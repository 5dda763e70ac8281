// An operand of matmul_hopper.cuh that exists only as TMA loads it: the patches of some images,
// which make a convolution a matrix product. There is a row for each place of the window, and along
// it lie the channels of one tap after another.
//
// For each spatial axis, a window has its Places, its Taps, the First place's corner, and its
// Stride and Dilation. Channels, a multiple of 64, is the room in the boxes of one tap, and Groups
// says which of a pixel's they get; see matmul_channel_groups.cuh. Any that the images lack arrive
// as zeros. A box that is not filled keeps its rows 128 bytes apart, and their ends as they were.
#ifndef REEL_MATMUL_PATCHES_CUH
#define REEL_MATMUL_PATCHES_CUH

#include "matmul_channel_groups.cuh"
#include "ptx_hopper.cuh"

namespace matmul
{

// Along one axis. With a negative Dilation, the taps come last to first.
template <int Places, int Taps, int First, int Stride, int Dilation>
struct window {
    static constexpr unsigned places = Places, taps = Taps;
    static constexpr unsigned reach = (Taps - 1) * (Dilation < 0 ? -Dilation : Dilation);

    __device__ static int corner(unsigned place)
    {
        return First + int(place % places) * Stride;
    }

    __device__ static unsigned short offset(unsigned tap)
    {
        return (int(tap % taps) - (Dilation < 0 ? Taps - 1 : 0)) * Dilation;
    }
};

template <unsigned Channels, typename Groups, typename... Windows>
struct patches;

template <unsigned Channels, typename Groups, typename Down, typename Across>
struct patches<Channels, Groups, Down, Across> {
    static constexpr unsigned channels = Channels, all_read = Groups::all_read;

    // The first axis, and the rows for each of its places.
    using first = Down;
    static constexpr unsigned slice = Across::places;

    // As many rows as the map's box has, for the tile that makes the channels from `made` on.
    // Columns past the last tap arrive as zeros.
    __device__ static void load(unsigned target, const void *map, unsigned barrier, unsigned row,
                                unsigned column, unsigned made)
    {
        const unsigned line = row / Across::places, tap = column / channels;
        const unsigned channel = Groups::first_read(made) + Groups::start_of_box(column % channels);
        ptx::tma_load_pixels(target, map, barrier,
                             tap < Down::taps * Across::taps ? channel : all_read,
                             Across::corner(row), Down::corner(line), line / Down::places,
                             Across::offset(tap), Down::offset(tap / Across::taps));
    }
};

template <unsigned Channels, typename Groups, typename Deep, typename Down, typename Across>
struct patches<Channels, Groups, Deep, Down, Across> {
    static constexpr unsigned channels = Channels, all_read = Groups::all_read;

    using first = Deep;
    static constexpr unsigned slice = Down::places * Across::places;

    __device__ static void load(unsigned target, const void *map, unsigned barrier, unsigned row,
                                unsigned column, unsigned made)
    {
        const unsigned line = row / Across::places, plane = line / Down::places;
        const unsigned tap = column / channels, layer = tap / (Down::taps * Across::taps);
        const unsigned channel = Groups::first_read(made) + Groups::start_of_box(column % channels);
        ptx::tma_load_voxels(target, map, barrier, layer < Deep::taps ? channel : all_read,
                             Across::corner(row), Down::corner(line), Deep::corner(plane),
                             plane / Deep::places, Across::offset(tap),
                             Down::offset(tap / Across::taps), Deep::offset(layer));
    }
};

} // namespace matmul

#endif
