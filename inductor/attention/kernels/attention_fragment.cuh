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

/* The entry for element i in an array with one for each column. Neighbours come in one word, or
 * the compiler would load each by itself. */
template <typename T>
INLINE T of_column(const T *columns, int i)
{
    const T *pair = columns + quad_column() + i / 4 * 8;
    if constexpr (sizeof(T) == 4) {
        const u32 word = ptx::half_of_word(*(const u64 *)pair, i % 2);
        return *(const T *)&word;
    }
    return pair[i % 2];
}

/* A tensor that the score callback reads at the key plus an even index. One load then serves both
 * keys of a pair, which halves the lines that L1 has to look up. */
template <typename T>
struct in_pairs {
    const T *data;
    int parity;

    METHOD in_pairs(const T *data, position at) : data(data), parity(at.parity)
    {
    }

    template <typename Index>
    METHOD T operator[](Index index) const
    {
        if (parity < 0)
            return data[index];
        const T *pair = data + (index - parity);
        /* The compiler would split a load whose halves were taken by plain shifts. */
        u32 word;
        if constexpr (sizeof(T) == 4)
            word = parity ? __double2hiint(*(const f64 *)pair) : __double2loint(*(const f64 *)pair);
        else
            word = __byte_perm(*(const u32 *)pair, 0, parity ? 0x32 : 0x10);
        return *(const T *)&word;
    }
};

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

/* Adds the dot product of two runs of eight 16-bit elements. */
template <typename Element>
INLINE f32 add_dot(f32 sum, uint4 left, uint4 right)
{
    const u32 a[] = {left.x, left.y, left.z, left.w}, b[] = {right.x, right.y, right.z, right.w};
    UNROLL
    for (int i = 0; i < 8; i++)
        sum = fma(widen(Element{(u16)(a[i / 2] >> i % 2 * 16)}),
                  widen(Element{(u16)(b[i / 2] >> i % 2 * 16)}), sum);
    return sum;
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

/* Where a warp's rows go: `size` columns of those among its 16 that lie in [0, rows). */
template <typename Element>
struct destination {
    Element *data; /* at row 0 */
    i64 stride;
    int top, rows, size;

    METHOD Element *row(int index) const
    {
        return data + (top + index) * stride;
    }

    METHOD bool has(int index, int column) const
    {
        return (u32)(top + index) < (u32)rows && column < size;
    }
};

/* Writes one of this quad's rows, times `factor`. The whole warp calls it. */
template <bool Aligned, typename Element, typename Real, int Count>
INLINE void store_row(const destination<Element> &to, const Real (&values)[Count], int half,
                      Real factor)
{
    const int row = lane_index() / 4 + 8 * half;
    if constexpr (Aligned && sizeof(Element) == 2) {
        UNROLL
        for (int first = 0; first < Count; first += 16) {
            u32 words[4];
            UNROLL
            for (int j = 0; j < 4; j++) {
                const int i = first + 4 * j + 2 * half;
                words[j] = pack<Element>(values[i] * factor, values[i + 1] * factor);
            }
            quad_transpose(words);
            const int column = 2 * first + 4 * quad_column();
            if (to.has(row, column))
                *(uint4 *)(to.row(row) + column) = {words[0], words[1], words[2], words[3]};
        }
    } else {
        UNROLL
        for (int i = 0; i < Count; i++)
            if (half_of(i) == half && to.has(row, quad_column() + offset_of(i)))
                to.row(row)[quad_column() + offset_of(i)] = narrow<Element>(values[i] * factor);
    }
}

/* Writes both rows by way of the warp's own 16 x 64 elements of shared memory, so that every store
 * fills whole lines. Needs sm_90. */
template <typename Element, int Count>
INLINE void store_in_lines(const destination<Element> &to, const f32 (&values)[Count],
                           const f32 (&factors)[2], uint4 (&subtile)[16][8])
{
    const int lane = lane_index();
    const u32 own = ptx::shared_address(&subtile[lane % 16][lane / 16 ^ lane % 8]);
    UNROLL
    for (int first = 0; first < Count; first += 32) {
        __syncwarp();
        UNROLL
        for (int i = 0; i < 4 && first + 8 * i < Count; i++) {
            u32 words[4];
            UNROLL
            for (int j = 0; j < 4; j++) {
                const f32 *pair = values + first + 8 * i + 2 * j;
                words[j] = pack<Element>(pair[0] * factors[j % 2], pair[1] * factors[j % 2]);
            }
            ptx::stmatrix(own ^ i * 32, words);
        }
        __syncwarp();
        UNROLL
        for (int i = 0; i < 4; i++) {
            const int row = 4 * i + lane / 8, column = 2 * first + lane % 8 * 8;
            const uint4 words = subtile[row][(lane ^ row) % 8];
            if (to.has(row, column))
                *(uint4 *)(to.row(row) + column) = words;
        }
    }
}

} // namespace attention

#endif
