/* A warp's 16 rows of a matrix, held as the tensor cores hold them, and the arithmetic on them.
 *
 * Lane l keeps element i of its array at row l/4 + 8 * half_of(i) and column 2 * (l%4) +
 * offset_of(i). So a quad of four lanes shares two rows. */
#ifndef REEL_ATTENTION_FRAGMENT_CUH
#define REEL_ATTENTION_FRAGMENT_CUH

#include "attention.cuh"
#include "ptx.cuh"

namespace attention
{

INLINE constexpr int half_of(int i)
{
    return i / 2 % 2;
}

INLINE constexpr int offset_of(int i)
{
    return i / 4 * 8 + i % 2;
}

INLINE int quad_column()
{
    return 2 * (threadIdx.x % 4);
}

/* The entry for element i in an array with one for each column, read two at a time. */
template <typename T>
INLINE T of_column(const T *columns, int i)
{
    const vec<T, 2> pair = *(const vec<T, 2> *)(columns + quad_column() + i / 4 * 8);
    return pair.at[i % 2];
}

INLINE f32 widen(bf16 x)
{
    return from_bf16(x);
}

INLINE f32 widen(f16 x)
{
    return from_f16(x);
}

template <typename Real>
INLINE Real widen(Real x)
{
    return x;
}

template <typename Element, typename Real>
INLINE Element narrow(Real x)
{
    if constexpr (sizeof(Element) > 2)
        return x;
    else if constexpr (ptx::is_bf16<Element>)
        return to_bf16(x);
    else
        return to_f16(x);
}

template <typename Element>
INLINE u32 pack(f32 low, f32 high)
{
    return ptx::is_bf16<Element> ? pack_bf16(low, high) : pack_f16(low, high);
}

INLINE f32 power_of_two(f32 x)
{
    return fast_exp2(x);
}

INLINE f64 power_of_two(f64 x)
{
    return exp2(x);
}

template <typename Real>
INLINE Real quad_sum(Real x)
{
    x += __shfl_xor_sync(ALL_LANES, x, 1);
    return x + __shfl_xor_sync(ALL_LANES, x, 2);
}

template <typename Real>
INLINE Real quad_max(Real x)
{
    x = fmax(x, __shfl_xor_sync(ALL_LANES, x, 1));
    return fmax(x, __shfl_xor_sync(ALL_LANES, x, 2));
}

/* Lane a's word b becomes lane b's word a. */
INLINE void quad_transpose(u32 (&words)[4])
{
    UNROLL
    for (int bit = 1; bit <= 2; bit *= 2) {
        const bool upper = threadIdx.x & bit;
        UNROLL
        for (int low = 0; low < 4; low++) {
            if (low & bit)
                continue;
            const u32 got = __shfl_xor_sync(ALL_LANES, upper ? words[low] : words[low + bit], bit);
            words[low] = upper ? got : words[low];
            words[low + bit] = upper ? words[low + bit] : got;
        }
    }
}

/* Writes the first `size` columns of one of this quad's rows, times `factor`. The whole warp calls
 * it, with a size of 0 for a row that does not exist. */
template <bool Aligned, typename Element, typename Real, int Count>
INLINE void store_row(Element *row, int size, const Real (&values)[Count], int half, Real factor)
{
    if constexpr (Aligned && sizeof(Element) == 2) {
        UNROLL
        for (int first = 0; first < Count; first += 16) {
            vec<u32, 4> words;
            UNROLL
            for (int j = 0; j < 4; j++) {
                const int i = first + 4 * j + 2 * half;
                words.at[j] = pack<Element>(values[i] * factor, values[i + 1] * factor);
            }
            quad_transpose(words.at);
            const int column = 2 * first + 4 * quad_column();
            if (column < size)
                *(vec<u32, 4> *)(row + column) = words;
        }
    } else {
        UNROLL
        for (int i = 0; i < Count; i++)
            if (half_of(i) == half && quad_column() + offset_of(i) < size)
                row[quad_column() + offset_of(i)] = narrow<Element>(values[i] * factor);
    }
}

} // namespace attention

#endif
