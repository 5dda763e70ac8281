// Riders: generated work that combines the columns of a product's row, as a rotary embedding or a
// head's norm does. It runs on a strip of 16 rows while that lies in the staging area.
//
// A rider covers a window of the product's columns, in stretches that it counts without the gaps.
// A call takes 8 columns of a stretch's first half, and the same of its second.
//
//     typedef matmul::column_window<...> window;
//     static constexpr int reach;  // of a stretch, 64 or 128; it combines columns only within one
//     struct operands;
//     operands load_ahead(int row, int stretch, int column) const;  // those alike in all stretches
//     void load_cached(int row, int stretch, int column, operands &) const;  // the rest
//     template <typename Row>      // product(c) gives 8 of the row's elements, from its column c
//     void apply(int row, int stretch, int column, const Row &product, const operands &) const;
//
// Neighbouring lanes take one stretch together, so a rider may reduce it with shuffles. Its loads
// compete with the tensor cores for shared memory's data path, so each is used as often as it can
// be.
#ifndef REEL_MATMUL_RIDERS_CUH
#define REEL_MATMUL_RIDERS_CUH

#include "matmul.cuh"

namespace matmul
{

// Count columns from First, of every Period.
template <unsigned First, unsigned Count, unsigned Period>
struct column_window {
    __device__ static bool has(unsigned column)
    {
        return column % Period - First < Count;
    }

    __device__ static unsigned without_gaps(unsigned column)
    {
        return column / Period * Count + column % Period - First;
    }
};

// A stretch of a strip is one or two swizzled subtiles of 16 x 64.
template <typename Element, unsigned Reach>
struct staged_row {
    const unsigned char *stretch;
    unsigned row;

    __device__ packed<Element, 8> operator()(unsigned column) const
    {
        return *reinterpret_cast<const packed<Element, 8> *>(
            stretch + (column % Reach / 64 * 16 + row) * 128 + (column / 8 ^ row) % 8 * 16);
    }
};

// For a whole warp. A lane past the last row repeats that row, so that all take part in shuffles.
template <typename Config, typename Rider>
__device__ __forceinline__ void ride(const Rider &rider, const shape &size, const place &corner,
                                     const unsigned char *strip)
{
    using window = typename Rider::window;
    constexpr int reach = Rider::reach, across = reach / 16, down = 32 / across, together = 2;
    static_assert(Config::tile_n % reach == 0);
    const unsigned lane = threadIdx.x % 32, column = lane % across * 8;
    // Rows that are read at once lie 4 apart, where the swizzle keeps them to different banks.
    const int own = lane / across % 2 * (down / 2) + lane / across / 2;
    const int last = Config::whole_subtiles ? 15 : size.m - 1 - corner.row;
    const auto covers = [&](int left) {
        return (Config::whole_tiles || corner.column + left < size.n) &&
               window::has(corner.column + left);
    };
    bool any = false;
#pragma unroll
    for (int left = 0; left < Config::tile_n; left += reach)
        any |= covers(left);
#pragma unroll 1
    for (int top = 0; any && top < 16; top += together * down) {
        typename Rider::operands operands[together];
        int rows[together];
#pragma unroll
        for (int i = 0; i < together; i++) {
            rows[i] = min(top + i * down + own, last);
            operands[i] = rider.load_ahead(corner.row + rows[i], 0, column);
        }
#pragma unroll 1
        for (int left = 0; left < Config::tile_n; left += reach) {
            if (!covers(left))
                continue;
            const int stretch = window::without_gaps(corner.column + left) / reach;
#pragma unroll
            for (int i = 0; i < together; i++)
                rider.load_cached(corner.row + rows[i], stretch, column, operands[i]);
#pragma unroll
            for (int i = 0; i < together; i++) {
                const staged_row<typename Config::element, reach> product = {strip + left * 32,
                                                                             unsigned(rows[i])};
                rider.apply(corner.row + rows[i], stretch, column, product, operands[i]);
            }
        }
    }
}

template <typename First, typename... Rest>
struct riders {
    First first;
    riders<Rest...> rest;

    template <typename Config>
    __device__ void run(const shape &size, const place &corner, const unsigned char *strip) const
    {
        ride<Config>(first, size, corner, strip);
        rest.template run<Config>(size, corner, strip);
    }
};

template <typename Last>
struct riders<Last> {
    Last last;

    template <typename Config>
    __device__ void run(const shape &size, const place &corner, const unsigned char *strip) const
    {
        ride<Config>(last, size, corner, strip);
    }
};

} // namespace matmul

#endif
