/* The parts of generated CUDA kernels. A thread works on CHUNKS runs of LANES neighbours; all its
 * loops are unrolled, so its arrays are registers. */
#ifndef REEL_LOOPS_CUH
#define REEL_LOOPS_CUH

#include "prelude.cuh"
#include "ptx.cuh"
#include "transpose.cuh"
#include "turn.cuh"

#define EACH_CHUNK _Pragma("unroll") for (int k = 0; k < CHUNKS; k++)
#define EACH_LANE _Pragma("unroll") for (int l = 0; l < LANES; l++)

/* N elements as they lie in memory. They are widened only where they are used. */
template <typename T, int N>
struct packed {
    vec<T, N> elements;
    __device__ T operator[](int i) const
    {
        return elements.at[i];
    }
    template <typename Computed>
    __device__ void fill(const Computed (&values)[N])
    {
#pragma unroll
        for (int i = 0; i < N; i++)
            elements.at[i] = (T)values[i];
    }
};

template <int FRACTION, int N>
struct packed<fp8<FRACTION>, N> {
    vec<u16, N / 2> pairs;
    __device__ f32 operator[](int i) const
    {
        return unpack_fp8<FRACTION>(pairs.at[i / 2], i % 2);
    }
    __device__ void fill(const f32 (&values)[N])
    {
#pragma unroll
        for (int i = 0; i < N / 2; i++)
            pairs.at[i] = pack_fp8<FRACTION>(values[2 * i], values[2 * i + 1]);
    }
};

template <int N>
struct packed<bf16, N> {
    vec<u32, N / 2> pairs;
    __device__ f32 operator[](int i) const
    {
        return __uint_as_float(i % 2 ? pairs.at[i / 2] & 0xffff0000 : pairs.at[i / 2] << 16);
    }
    __device__ void fill(const f32 (&values)[N])
    {
#pragma unroll
        for (int i = 0; i < N / 2; i++)
            pairs.at[i] = pack_bf16(values[2 * i], values[2 * i + 1]);
    }
};

template <int N>
struct packed<f16, N> {
    vec<u32, N / 2> pairs;
    __device__ f32 operator[](int i) const
    {
        return widen_f16((u16)(pairs.at[i / 2] >> (i % 2 * 16)));
    }
    __device__ void fill(const f32 (&values)[N])
    {
#pragma unroll
        for (int i = 0; i < N / 2; i++)
            pairs.at[i] = pack_f16(values[2 * i], values[2 * i + 1]);
    }
};

template <int N, typename T>
INLINE packed<T, N> load_wide(const T *from, bool wanted)
{
    packed<T, N> loaded = {};
    if (wanted)
        loaded = *reinterpret_cast<const packed<T, N> *>(from);
    return loaded;
}

/* The same, for elements that should not push others out of L2. */
template <int N, typename T>
INLINE packed<T, N> load_passing(const T *from, bool wanted)
{
    constexpr int bytes = sizeof(packed<T, N>);
    if constexpr (bytes != 8 && bytes != 16) {
        return load_wide<N>(from, wanted);
    } else {
        u32 words[bytes / 4] = {};
        if (wanted)
            ptx::load_evicting(words, from);
        packed<T, N> loaded;
        memcpy(&loaded, words, bytes);
        return loaded;
    }
}

/* Keeps a bad index until the thread is done. No load could move ahead of a store to its record. */
struct fault_note {
    i64 *record;
    i64 index = 0;
    bool seen = false;
    __device__ ~fault_note()
    {
        if (seen)
            checked_index(index, 0, record);
    }
};

INLINE i64 checked_index(i64 index, i64 limit, fault_note &note)
{
    const bool bad = (u64)index >= (u64)limit;
    note.seen |= bad;
    note.index = bad ? index : note.index;
    return bad ? 0 : index;
}

/* The block asks L2 for `count` elements. */
template <typename T>
INLINE void prefetch_row(const T *first, int count)
{
    constexpr int line = 128 / sizeof(T);
    for (int i = threadIdx.x * line; i < count; i += blockDim.x * line)
        ptx::prefetch_l2(first + i);
}

template <int N, typename T>
INLINE void store_wide(T *to, const packed<T, N> &elements)
{
    *reinterpret_cast<packed<T, N> *>(to) = elements;
}

template <int N, typename T, typename Computed>
INLINE void store_wide(T *to, const Computed (&values)[N])
{
    packed<T, N> elements;
    elements.fill(values);
    store_wide(to, elements);
}

/* The same, for elements that should not push others out of L2. */
template <int N, typename T, typename Computed>
INLINE void store_passing(T *to, const Computed (&values)[N])
{
    packed<T, N> elements;
    elements.fill(values);
    if constexpr (sizeof elements == 16) {
        u32 words[4];
        memcpy(words, &elements, sizeof words);
        ptx::store_evicting(to, words);
    } else {
        store_wide(to, elements);
    }
}

template <int FIRST, int END, typename T, int N, typename Combine>
INLINE void combine_in_warp(T (&values)[N], Combine combine)
{
#pragma unroll
    for (int distance = FIRST; distance < END; distance *= 2)
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = combine(values[i], __shfl_xor_sync(0xffffffff, values[i], distance));
}

/* Combines the values of COUNT threads that are STRIDE apart, in a fixed order, and leaves the same
 * bits in all of them. Every thread of the block must come here. `scratch` holds N values a thread.
 */
template <int COUNT, int STRIDE, int THREADS, typename T, int N, typename Combine>
INLINE void reduce(T (&values)[N], char *scratch, Combine combine)
{
    constexpr int SPAN = COUNT * STRIDE;
    combine_in_warp<STRIDE, (SPAN < 32 ? SPAN : 32)>(values, combine);
    if constexpr (SPAN > 32 && COUNT > 1) {
        /* The lanes that now agree share the reading of the other warps' results. */
        constexpr int STEP = STRIDE < 32 ? 32 : STRIDE, PARTS = SPAN / STEP;
        constexpr int READERS = STEP / STRIDE < PARTS ? STEP / STRIDE : PARTS;
        const int thread = threadIdx.x, reader = thread / STRIDE % READERS;
        T *shared = reinterpret_cast<T *>(scratch);
        __syncthreads();
#pragma unroll
        for (int i = 0; i < N; i++)
            shared[i * THREADS + thread] = values[i];
        __syncthreads();
        const T *first = shared + thread / SPAN * SPAN + thread % STEP + reader * STEP;
#pragma unroll
        for (int i = 0; i < N; i++) {
            values[i] = first[i * THREADS];
#pragma unroll
            for (int part = READERS; part < PARTS; part += READERS)
                values[i] = combine(values[i], first[i * THREADS + part * STEP]);
        }
        combine_in_warp<STRIDE, STRIDE * READERS>(values, combine);
    } else {
        __syncwarp(); /* a row's loads come before any store over them */
    }
}

/* Combines the values of the DOWN threads that hold the same columns, in a fixed order, and stores
 * them in `row` from `left` on. Every thread of the block must come here. `scratch` holds N values
 * a thread. */
template <int ACROSS, int DOWN, typename Stored, typename Index, typename T, int N,
          typename Combine>
INLINE void store_column_totals(Stored *row, Index left, Index columns, const T (&values)[N],
                                char *scratch, Combine combine)
{
    constexpr int WIDTH = ACROSS * N;
    T *shared = reinterpret_cast<T *>(scratch);
    __syncthreads();
    store_wide(shared + threadIdx.x * N, values);
    __syncthreads();
    for (int column = threadIdx.x; column < WIDTH && left + column < columns;
         column += blockDim.x) {
        T total = shared[column];
#pragma unroll 16
        for (int down = 1; down < DOWN; down++)
            total = combine(total, shared[down * WIDTH + column]);
        row[left + column] = total;
    }
}

// A peak is a magnitude or NaN, and the bits of those rise with them. It is raised only past what
// it was `seen` to be, so that few threads meet at its address.
INLINE void widen_peak(f32 &peak, f32 value)
{
    peak = maximum_or_nan(peak, fabsf(value));
}

INLINE void raise_peak(f32 *peak, f32 seen, f32 own)
{
    if (__float_as_uint(own) > __float_as_uint(seen))
        atomicMax(reinterpret_cast<u32 *>(peak), __float_as_uint(own));
}

template <int THREADS>
INLINE void raise_peak_of_block(f32 *peak, f32 (&own)[1], char *scratch)
{
    const f32 seen = *peak;
    reduce<THREADS, 1, THREADS>(own, scratch, [](f32 a, f32 b) { return maximum_or_nan(a, b); });
    if (threadIdx.x == 0)
        raise_peak(peak, seen, own[0]);
}

#endif
