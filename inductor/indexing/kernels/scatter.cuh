// Scatters on the GPU. A thread takes WIDTH columns of one line: if ATOMIC, of RUN entries; if
// SORTED, of the entries that share an index; otherwise of all the few entries, in turn.
//
// Parameters:
//     element                           the type of the base and the source
//     COMBINE(old, fresh)               what an element becomes
//     LINES, ENTRIES, COLUMNS           the source's extents; see indexing/scatter.c
//     a->base, a->index, a->source      each with NAME_LINE(i) and NAME_STEP: a line's offset,
//                                       and the stride along the op's axis
//     BASE_COLUMN(i), SOURCE_COLUMN(i)  a column's offset
//     SORTED, a->order                  each line's entries, by ascending index
//     ATOMIC                            sums may be added in any order
//     RUN                               neighbouring entries whose equal indices share one atomic
//     WIDTH, THREADS                    columns of a thread, and threads of a block
//     ALL_THREADS, place                those that have work, and a type that counts them

using piece = vec<element_stored, WIDTH>;

struct strand {
    element_stored *base;
    decltype(arguments::index) index;
    const element_stored *source;
};

// Atomics on one address take turns, and all the padding of a batch sends its zeros to one row.
template <typename T>
INLINE void add_atomically(T *to, const piece &addend)
{
    bool adds = false;
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
        adds |= reinterpret_cast<const T *>(&addend)[i] != 0;
    if (!adds)
        return;
#if __CUDA_ARCH__ >= 900 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1201
    if constexpr (sizeof(T) == 4 && WIDTH == 4 && T(0.5) != 0) {
        atomicAdd(reinterpret_cast<float4 *>(to), reinterpret_cast<const float4 &>(addend));
        return;
    }
#endif
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        if constexpr (sizeof(T) == 8 && T(0.5) == 0)
            atomicAdd(reinterpret_cast<u64 *>(to) + i, reinterpret_cast<const u64 *>(&addend)[i]);
        else
            atomicAdd(to + i, reinterpret_cast<const T *>(&addend)[i]);
    }
}

// Combines `count` pieces of the source, whose entries `entry_at` gives, into the base's `target`.
template <typename EntryAt>
INLINE void combine(const arguments *a, const strand &mine, i64 target, i64 count, EntryAt entry_at)
{
    piece *to = reinterpret_cast<piece *>(mine.base + target * BASE_STEP), held = *to;
    element_value values[WIDTH];
#pragma unroll
    for (int c = 0; c < WIDTH; c++)
        values[c] = element_load(held.at[c]);
#pragma unroll 16
    for (i64 i = 0; i < count; i++) {
        const piece fresh =
            *reinterpret_cast<const piece *>(mine.source + entry_at(i) * SOURCE_STEP);
#pragma unroll
        for (int c = 0; c < WIDTH; c++)
            values[c] = COMBINE(values[c], element_load(fresh.at[c]));
    }
#pragma unroll
    for (int c = 0; c < WIDTH; c++)
        held.at[c] = element_store(values[c]);
    *to = held;
}

INLINE void run(const arguments *a)
{
    const place thread = (place)blockIdx.x * THREADS + threadIdx.x;
    if (thread >= ALL_THREADS)
        return;
    const place across = COLUMNS / WIDTH, runs = ATOMIC || SORTED ? (ENTRIES + RUN - 1) / RUN : 1;
    const place column = thread % across * WIDTH, line = thread / across / runs;
    const i64 first = thread / across % runs * RUN;
    const strand mine = {a->base + BASE_LINE(line) + BASE_COLUMN(column),
                         a->index + INDEX_LINE(line),
                         a->source + SOURCE_LINE(line) + SOURCE_COLUMN(column)};
#if ATOMIC
    i64 target = mine.index[first * INDEX_STEP];
    piece sum = *reinterpret_cast<const piece *>(mine.source + first * SOURCE_STEP);
    for (i64 entry = first + 1; entry < first + RUN && entry < ENTRIES; entry++) {
        const i64 next = mine.index[entry * INDEX_STEP];
        const piece fresh = *reinterpret_cast<const piece *>(mine.source + entry * SOURCE_STEP);
        if (next != target)
            add_atomically(mine.base + target * BASE_STEP, sum);
#pragma unroll
        for (int c = 0; c < WIDTH; c++)
            sum.at[c] = next != target ? fresh.at[c] : COMBINE(sum.at[c], fresh.at[c]);
        target = next;
    }
    add_atomically(mine.base + target * BASE_STEP, sum);
#elif SORTED
    const i64 *order = a->order + line * ENTRIES;
    const i64 target = mine.index[order[first] * INDEX_STEP];
    auto shares_target = [&](i64 i) {
        return i >= 0 && i < ENTRIES && mine.index[order[i] * INDEX_STEP] == target;
    };
    if (shares_target(first - 1))
        return;
    // Finding the end first leaves the loads of the sum independent of each other.
    i64 last = first, step = 1;
    for (; shares_target(last + step); step *= 2)
        last += step;
    for (step /= 2; step; step /= 2)
        last += shares_target(last + step) ? step : 0;
    combine(a, mine, target, last + 1 - first, [&](i64 i) { return order[first + i]; });
#else
    for (i64 entry = first; entry < ENTRIES; entry++)
        combine(a, mine, mine.index[entry * INDEX_STEP], 1, [&](i64) { return entry; });
#endif
}
