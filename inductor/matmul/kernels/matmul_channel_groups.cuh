// A grouped convolution as a product with patches. A tile makes 64 channels, and reads a range of
// channels that covers all their groups. The weight is widened to that range, with zeros between
// channels of different groups. The weight's gradient is made as wide, and narrowed as it is
// stored.
#ifndef REEL_MATMUL_CHANNEL_GROUPS_CUH
#define REEL_MATMUL_CHANNEL_GROUPS_CUH

#include "matmul.cuh"

namespace matmul
{

// Each of Count groups makes Made channels from Read others. For the image's gradient those are the
// image's and the output's, and otherwise the other way round.
template <unsigned Count, unsigned Made, unsigned Read>
struct channel_groups {
    static constexpr unsigned made = Made, read = Read, all_read = Count * Read;

    // Where the range starts, for the tile that makes this channel. TMA wants it aligned.
    __device__ static unsigned first_read(unsigned channel)
    {
        return Count == 1 ? 0 : channel / 64 * 64 / Made * Read / 8 * 8;
    }

    // A place in that range, counted from the channel's own group. Outside it, this is Read or
    // more.
    __device__ static unsigned within_group(unsigned channel, unsigned place)
    {
        return Count == 1 ? place : first_read(channel) + place - channel / Made * Read;
    }
};

// From [filter, tap, channel] to [made channel, tap, place in the range]. A thread writes 8 places.
template <typename Groups, unsigned Range, unsigned Taps, bool ToImage, typename T>
__device__ __forceinline__ void widen_weight(const T *weight, T *wide)
{
    const unsigned first = (blockIdx.x * blockDim.x + threadIdx.x) * 8;
    const unsigned made = first / (Taps * Range), tap = first / Range % Taps;
    if (made / Groups::made * Groups::read >= Groups::all_read)
        return;
    vec<T, 8> places = {};
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const unsigned own = Groups::within_group(made, first % Range + i);
        const unsigned filter = ToImage ? made / Groups::made * Groups::read + own : made;
        if (own < Groups::read)
            places.at[i] = ToImage
                               ? weight[(filter * Taps + tap) * Groups::made + made % Groups::made]
                               : weight[(filter * Taps + tap) * Groups::read + own];
    }
    *reinterpret_cast<vec<T, 8> *>(wide + first) = places;
}

// For a moved_epilogue over the weight's gradient, also where one group ends inside a box.
template <typename Groups, unsigned Range>
struct narrowing {
    __device__ static cell find(int, unsigned filter, unsigned column)
    {
        const unsigned own = Groups::within_group(filter, column % Range);
        const bool exists = own < Groups::read;
        return {int(filter), int(column / Range * Groups::read + (exists ? own : 0)), exists};
    }
};

} // namespace matmul

#endif
