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
//     equal
//                                   indices share one atomic
//     NAME_IS_WIDE                  for each of the three: whether all its runs are whole and
//     aligned

// Calls use(line of the block, start of a run, what `load` gave for those two), so that
// neighbouring threads take neighbours in memory. A thread asks for several runs before it uses
// any, since no load moves ahead of an atomic.
template <typename Load, typename Use>
INLINE void for_each_run(int lines, int length, bool lines_are_contiguous, Load load, Use use)
{
    constexpr int BATCH = 4;
    const int runs = (length + RUN - 1) / RUN;
    for (int first = threadIdx.x; first < LINES_EACH * runs; first += BATCH * THREADS) {
        int line[BATCH], start[BATCH];
        decltype(load(0, 0)) loaded[BATCH];
#pragma unroll
        for (int turn = 0; turn < BATCH; turn++) {
            const bool exists = first + turn * THREADS < LINES_EACH * runs;
            const u32 i = exists ? first + turn * THREADS : first;
            line[turn] = !exists ? lines : lines_are_contiguous ? i / runs : i % LINES_EACH;
            start[turn] = (lines_are_contiguous ? i % runs : i / LINES_EACH) * RUN;
            loaded[turn] = load(line[turn] < lines ? line[turn] : 0, start[turn]);
        }
#pragma unroll
        for (int turn = 0; turn < BATCH; turn++)
            if (line[turn] < lines)
                use(line[turn], start[turn], loaded[turn]);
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

typedef vec<element_stored, RUN> element_run;

struct entry_run {
    u32 targets[RUN];
    element_run terms;
};

INLINE void load_sums(const arguments *a, f32 *sums, i64 first, int lines)
{
    const auto load = [&](int line, int start) {
        return load_run<BASE_IS_WIDE>(a->base + BASE_LINE(first + line), BASE_STEP, start, LENGTH);
    };
    for_each_run(lines, LENGTH, BASE_STEP == 1, load, [&](int line, int start, element_run old) {
#pragma unroll
        for (int i = 0; i < RUN; i++)
            if (BASE_IS_WIDE || start + i < LENGTH)
                sum_at(sums, line, start + i) = element_load(old.at[i]);
    });
}

INLINE void add_entries(const arguments *a, f32 *sums, i64 first, int lines)
{
    const auto load = [&](int line, int start) {
        const auto indices = load_run<INDEX_IS_WIDE>(a->index + INDEX_LINE(first + line),
                                                     INDEX_STEP, start, ENTRIES);
        entry_run run;
#pragma unroll
        for (int i = 0; i < RUN; i++)
            run.targets[i] = (u32)indices.at[i];
        run.terms = load_run<SOURCE_IS_WIDE>(a->source + SOURCE_LINE(first + line), SOURCE_STEP,
                                             start, ENTRIES);
        return run;
    };
    for_each_run(lines, ENTRIES, SOURCE_STEP == 1, load, [&](int line, int start, entry_run run) {
        f32 sum = 0;
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            sum += ENTRIES % RUN == 0 || start + i < ENTRIES ? element_load(run.terms.at[i]) : 0;
            if (i == RUN - 1 || run.targets[i] != run.targets[i + 1]) {
                atomicAdd(&sum_at(sums, line, run.targets[i]), sum);
                sum = 0;
            }
        }
    });
}

INLINE void store_sums(const arguments *a, f32 *sums, i64 first, int lines)
{
    const auto load = [&](int line, int start) {
        element_run totals = {};
#pragma unroll
        for (int i = 0; i < RUN; i++)
            if (BASE_IS_WIDE || start + i < LENGTH)
                totals.at[i] = element_store(sum_at(sums, line, start + i));
        return totals;
    };
    for_each_run(lines, LENGTH, BASE_STEP == 1, load, [&](int line, int start, element_run totals) {
        element_stored *to = a->base + BASE_LINE(first + line) + start * BASE_STEP;
        if (BASE_IS_WIDE)
            *reinterpret_cast<element_run *>(to) = totals;
#pragma unroll
        for (int i = 0; i < RUN; i++)
            if (!BASE_IS_WIDE && start + i < LENGTH)
                to[i * BASE_STEP] = totals.at[i];
    });
}

INLINE void run(const arguments *a)
{
    extern __shared__ __align__(16) char scratch[];
    f32 *sums = reinterpret_cast<f32 *>(scratch);
    const i64 first = (i64)blockIdx.x * LINES_EACH;
    const int lines = LINES - first < LINES_EACH ? LINES - first : LINES_EACH;
    load_sums(a, sums, first, lines);
    __syncthreads();
    add_entries(a, sums, first, lines);
    __syncthreads();
    store_sums(a, sums, first, lines);
}
