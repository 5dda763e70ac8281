// What the functions that inductor/scan/rows.c prints are made of.
#ifndef REEL_SCAN_ROWS_CUH
#define REEL_SCAN_ROWS_CUH

#include "prelude.cuh"
#include "ptx_hopper.cuh"

enum { ROW_BARRIER = 1, PRODUCT_BARRIER, SUMS_BARRIER };

typedef f32 warp_values[16];

// Where one of a row's threads works. One past the row's end reads column 0, and owns nothing.
struct place {
    int thread, row, column;
    bool owns;
    warp_values *notes; // in shared memory: for each reduction, a value from each warp
};

template <bool Aligned, int Count, typename T>
INLINE vec<T, Count> fetch(const T *line, int first, i64 stride)
{
    if constexpr (Aligned)
        return *reinterpret_cast<const vec<T, Count> *>(line + first);
    vec<T, Count> elements;
    EACH (i, Count)
        elements.at[i] = line[(first + i) * stride];
    return elements;
}

template <bool Aligned, int Count, typename T>
INLINE void put(T *line, int first, i64 stride, const vec<T, Count> &elements)
{
    if constexpr (Aligned) {
        *reinterpret_cast<vec<T, Count> *>(line + first) = elements;
    } else {
        EACH (i, Count)
            line[(first + i) * stride] = elements.at[i];
    }
}

// A reduction is a post, a barrier, and a collect, which gives every thread the same bits.
template <typename Combine>
INLINE void post(const place &at, int note, f32 own, Combine combine)
{
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
        own = combine(own, __shfl_xor_sync(0xffffffff, own, distance));
    if (at.thread % 32 == 0)
        at.notes[note][at.thread / 32] = own;
}

template <int Count, typename Combine>
INLINE f32 combine_in_pairs(const f32 *first, Combine combine)
{
    if constexpr (Count == 1)
        return *first;
    else
        return combine(combine_in_pairs<Count / 2>(first, combine),
                       combine_in_pairs<Count - Count / 2>(first + Count / 2, combine));
}

template <int Threads, typename Combine>
INLINE f32 collect(const place &at, int note, Combine combine)
{
    return combine_in_pairs<Threads / 32>(at.notes[note], combine);
}

INLINE void pin(f32 &value)
{
    ptx::pin_registers(reinterpret_cast<f32(&)[1]>(value));
}

template <int Pieces, int Lanes>
INLINE void pin(f32 (&value)[Pieces][Lanes])
{
    EACH (piece, Pieces)
        ptx::pin_registers(value[piece]);
}

#endif
