// Adds entries into short lines of one column. A block sums its lines in shared memory, in f32 and
// in any order, and then rounds each element once.
//
// Parameters:
//     element                       the type of the base and the source
//     LINES, ENTRIES                the source's extents; see indexing/scatter.c
//     a->base, a->index, a->source  each with NAME_LINE(i) and NAME_STEP: a line's offset, and
//                                   the stride along the op's axis
//     LENGTH, PITCH                 of a line of the base, and of its sums in shared memory
//     LINES_EACH, THREADS           of a block
//     RUN                           neighbours in a line that a thread takes; its entries with
//                                   equal indices share one atomic
//     NAME_IS_WIDE                  for each of the three: whether its runs are whole and aligned

// Calls visit(line of the block, start of a run) so that neighbouring threads take neighbours in
// memory.
template <typename Visit>
INLINE void for_each_run(int lines, int length, bool lines_are_contiguous, Visit visit)
{
    const int runs = (length + RUN - 1) / RUN;
#pragma unroll 4
    for (int i = threadIdx.x; i < LINES_EACH * runs; i += THREADS) {
        const int line = lines_are_contiguous ? i / runs : i % LINES_EACH;
        if (line < lines)
            visit(line, (lines_are_contiguous ? i % runs : i / LINES_EACH) * RUN);
    }
}

// Past the line's end, it repeats the run's first element.
template <bool WIDE, typename T>
INLINE vec<T, RUN> load_run(const T *line, i64 step, int start, int length)
{
    if constexpr (WIDE)
        return *reinterpret_cast<const vec<T, RUN> *>(line + start);
    vec<T, RUN> run;
#pragma unroll
    for (int i = 0; i < RUN; i++)
        run.at[i] = line[(start + i < length ? start + i : start) * step];
    return run;
}

// The skew spreads the runs of a line over the banks.
INLINE f32 &sum_at(f32 *sums, int line, u32 place)
{
    return sums[line * PITCH + place + place / 32];
}

INLINE void run(const arguments *a)
{
    extern __shared__ __align__(16) char scratch[];
    f32 *sums = reinterpret_cast<f32 *>(scratch);
    const i64 first = (i64)blockIdx.x * LINES_EACH;
    const int lines = LINES - first < LINES_EACH ? LINES - first : LINES_EACH;
    for_each_run(lines, LENGTH, BASE_STEP == 1, [&](int line, int start) {
        const auto old =
            load_run<BASE_IS_WIDE>(a->base + BASE_LINE(first + line), BASE_STEP, start, LENGTH);
#pragma unroll
        for (int i = 0; i < RUN; i++)
            if (BASE_IS_WIDE || start + i < LENGTH)
                sum_at(sums, line, start + i) = element_load(old.at[i]);
    });
    __syncthreads();
    for_each_run(lines, ENTRIES, SOURCE_STEP == 1, [&](int line, int start) {
        const auto targets = load_run<INDEX_IS_WIDE>(a->index + INDEX_LINE(first + line),
                                                     INDEX_STEP, start, ENTRIES);
        const auto terms = load_run<SOURCE_IS_WIDE>(a->source + SOURCE_LINE(first + line),
                                                    SOURCE_STEP, start, ENTRIES);
        f32 sum = 0;
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            sum += ENTRIES % RUN == 0 || start + i < ENTRIES ? element_load(terms.at[i]) : 0;
            if (i == RUN - 1 || (u32)targets.at[i] != (u32)targets.at[i + 1]) {
                atomicAdd(&sum_at(sums, line, (u32)targets.at[i]), sum);
                sum = 0;
            }
        }
    });
    __syncthreads();
    for_each_run(lines, LENGTH, BASE_STEP == 1, [&](int line, int start) {
        element_stored *to = a->base + BASE_LINE(first + line) + start * BASE_STEP;
        vec<element_stored, RUN> totals;
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            if (BASE_IS_WIDE)
                totals.at[i] = element_store(sum_at(sums, line, start + i));
            else if (start + i < LENGTH)
                to[i * BASE_STEP] = element_store(sum_at(sums, line, start + i));
        }
        if (BASE_IS_WIDE)
            *reinterpret_cast<vec<element_stored, RUN> *>(to) = totals;
    });
}
