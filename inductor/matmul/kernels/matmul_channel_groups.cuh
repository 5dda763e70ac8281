// A grouped convolution as a product with patches. A tile reads a range of channels that covers the
// groups of those that it makes. It has room for 64, but where a shorter step to the next tile
// makes for shorter ranges, it keeps only so many. The weight is widened to the range, with zeros
// between channels of different groups. The weight's gradient is made as wide, and narrowed as it
// is stored.
#ifndef REEL_MATMUL_CHANNEL_GROUPS_CUH
#define REEL_MATMUL_CHANNEL_GROUPS_CUH

#include "matmul.cuh"

namespace matmul
{

// Each of Count groups makes Made channels from Read others. For the image's gradient those are the
// image's and the output's, and otherwise the other way round. Tiles lie Step channels apart, and
// each box of a range is Filled with so many.
template <unsigned Count, unsigned Made, unsigned Read, unsigned Step, unsigned Filled>
struct channel_groups {
    static constexpr unsigned made = Made, read = Read, all_read = Count * Read, filled = Filled;

    // Where the range starts, for the tile that makes this channel. TMA wants it aligned.
    __device__ static unsigned first_read(unsigned channel)
    {
        return Count == 1 ? 0 : channel / Step * Step / Made * Read / 8 * 8;
    }

    // The place in that range of the box at this column of a tap.
    __device__ static unsigned start_of_box(unsigned column)
    {
        return column / 64 * Filled;
    }

    // A place in that range, counted from the channel's own group. Outside it, this is Read or
    // more.
    __device__ static unsigned within_group(unsigned channel, unsigned place)
    {
        return Count == 1 ? place : first_read(channel) + place - channel / Made * Read;
    }
};

// From [filter, tap, channel] to [made channel, tap, place in the range], with Rows that
// fill the last tile. A thread writes 8 places.
template <typename Groups, unsigned Range, unsigned Taps, unsigned Rows, bool ToImage, typename T>
__device__ __forceinline__ void widen_weight(const T *weight, T *wide)
{
    const unsigned first = (blockIdx.x * blockDim.x + threadIdx.x) * 8;
    const unsigned made = first / (Taps * Range), tap = first / Range % Taps;
    const bool exists = made / Groups::made * Groups::read < Groups::all_read;
    if (made >= Rows)
        return;
    vec<T, 8> places = {};
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const unsigned own = Groups::within_group(made, first % Range + i);
        const unsigned filter = ToImage ? made / Groups::made * Groups::read + own : made;
        if (exists && own < Groups::read)
            places.at[i] = ToImage
                               ? weight[(filter * Taps + tap) * Groups::made + made % Groups::made]
                               : weight[(filter * Taps + tap) * Groups::read + own];
    }
    *reinterpret_cast<vec<T, 8> *>(wide + first) = places;
}

// For a moved_epilogue over the weight's gradient, also where one group ends inside a box.
// A tap has so many Boxes, and the same box of Neighbours taps lies side by side.
template <typename Groups, unsigned Boxes, unsigned Neighbours>
struct narrowing {
    __device__ static cell find(int, unsigned filter, unsigned column)
    {
        const unsigned load = column / 64 / Neighbours, within = column % 64;
        const unsigned tap = load / Boxes * Neighbours + column / 64 % Neighbours;
        const unsigned own = Groups::within_group(filter, load % Boxes * Groups::filled + within);
        const bool exists = own < Groups::read && within < Groups::filled;
        return {int(filter), int(tap * Groups::read + (exists ? own : 0)), exists};
    }
};

} // namespace matmul

#endif
