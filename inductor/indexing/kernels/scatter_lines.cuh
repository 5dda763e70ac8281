// Adds entries into short lines of one column. A block sums its lines in shared memory, in f32 and
// in any order, and then rounds each element once.
//
// Shared memory adds a real by trying until no other thread came between, which is slow. But where
// the indices only rise or only fall, as relative positions do, each place has one last entry,
// whose thread simply stores. Only what other threads have for that place is added afterwards.
//
// Parameters:
//     element                       the type of the base and the source
//     LINES, ENTRIES                the source's extents; see indexing/scatter.c
//     a->base, a->index, a->source  each with NAME_LINE(i) and NAME_STEP: a line's offset, and
//                                   the stride along the op's axis
//     a->old                        likewise: what the base starts as, or the base itself
//     LENGTH, PITCH                 of a line of the base, and of its sums in shared memory
//     LINES_EACH, THREADS           of a block
//     RUN, HELD                     neighbours in a line that a thread takes; runs that it holds
//     NAME_IS_WIDE                  for each of the four: whether its runs are whole and aligned
//     SOURCE_IS_TURNED              one access loads an entry of HELD neighbouring lines

struct run_place {
    u32 line, start;
};

INLINE u32 runs_in(u32 length)
{
    return (length + RUN - 1) / RUN;
}

// Numbers the block's runs so that neighbouring threads take neighbours in memory. Past the last
// one, the line is too large.
INLINE run_place run_numbered(u32 number, u32 length, bool lines_are_contiguous)
{
    const u32 runs = runs_in(length);
    if (lines_are_contiguous || number >= LINES_EACH * runs)
        return {number / runs, number % runs * RUN};
    return {number % LINES_EACH, number / LINES_EACH * RUN};
}

// Past the line's end, it repeats the last element.
template <bool WIDE, typename T>
INLINE vec<T, RUN> load_run(const T *line, i64 step, u32 start, u32 length)
{
    if constexpr (WIDE)
        return *reinterpret_cast<const vec<T, RUN> *>(line + start);
    vec<T, RUN> run;
#pragma unroll
    for (int i = 0; i < RUN; i++)
        run.at[i] = length % RUN == 0 || start + i < length ? (line + start * step)[i * step]
                                                            : line[(length - 1) * step];
    return run;
}

// The skew spreads the runs of a line over the banks.
INLINE f32 &sum_at(f32 *line, u32 place)
{
    return line[place + place / 32];
}

// One run of a line.
struct entries {
    const arguments *a;
    bool exist;
    run_place from;
    u32 places[RUN + 1]; // the last is that of the entry which follows
    vec<element_stored, RUN> terms;

    __device__ __forceinline__ void load(i64 line)
    {
        const auto *index = a->index + INDEX_LINE(line);
        const auto own = load_run<INDEX_IS_WIDE>(index, INDEX_STEP, from.start, ENTRIES);
        if (!SOURCE_IS_TURNED)
            terms = load_run<SOURCE_IS_WIDE>(a->source + SOURCE_LINE(line), SOURCE_STEP, from.start,
                                             ENTRIES);
#pragma unroll
        for (int i = 0; i < RUN; i++)
            places[i] = own.at[i];
        places[RUN] = index[(is_last() ? ENTRIES - 1 : from.start + RUN) * INDEX_STEP];
    }

    __device__ __forceinline__ bool is_last() const
    {
        return from.start + RUN >= ENTRIES;
    }

    // Calls put(place, sum) for each stretch of equal places, and returns the sum of one that goes
    // on in the next run.
    template <typename Put>
    __device__ __forceinline__ f32 add_up(Put put) const
    {
        f32 sum = -0.0F;
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            if (ENTRIES % RUN == 0 || from.start + i < ENTRIES)
                sum += element_load(terms.at[i]);
            if (places[i] != places[i + 1] || (i == RUN - 1 && is_last())) {
                put(places[i], sum);
                sum = -0.0F;
            }
        }
        return sum;
    }
};

// A thread's runs are then the same ones of neighbouring lines.
INLINE void load_turned_terms(const arguments *a, i64 line, entries (&held)[HELD])
{
    const auto *across =
        reinterpret_cast<const vec<element_stored, HELD> *>(a->source + SOURCE_LINE(line));
    const auto block = load_run<false>(across, SOURCE_STEP / HELD, held[0].from.start, ENTRIES);
    EACH (h, HELD) {
#pragma unroll
        for (int i = 0; i < RUN; i++)
            held[h].terms.at[i] = block.at[i].at[h];
    }
}

// Adds the HELD * THREADS runs that follow those that are `done`.
INLINE void sum_entries(const arguments *a, f32 *sums, i64 first, u32 lines, u32 done)
{
    entries held[HELD];
    EACH (h, HELD) {
        const u32 own = SOURCE_IS_TURNED ? threadIdx.x * HELD + h : h * THREADS + threadIdx.x;
        held[h].a = a;
        held[h].from = run_numbered(done + own, ENTRIES, SOURCE_STEP == 1);
        held[h].exist = held[h].from.line < lines;
        if (held[h].exist)
            held[h].load(first + held[h].from.line);
    }
    if (SOURCE_IS_TURNED && held[0].exist)
        load_turned_terms(a, first + held[0].from.line, held);
    bool rise = false, fall = false;
    EACH (h, HELD) {
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            rise |= held[h].exist && held[h].places[i + 1] > held[h].places[i];
            fall |= held[h].exist && held[h].places[i + 1] < held[h].places[i];
        }
    }
    const bool sees_all = LINES_EACH * runs_in(ENTRIES) <= HELD * THREADS;
    const bool in_order = (!__syncthreads_or(rise) || !__syncthreads_or(fall)) && sees_all;
    f32 rest[HELD];
    EACH (h, HELD) {
        f32 *line = sums + held[h].from.line * PITCH;
        if (held[h].exist && in_order)
            rest[h] = held[h].add_up([&](u32 place, f32 sum) { sum_at(line, place) = sum; });
        else if (held[h].exist)
            rest[h] =
                held[h].add_up([&](u32 place, f32 sum) { atomicAdd(&sum_at(line, place), sum); });
    }
    __syncthreads();
    EACH (h, HELD) {
        const entries &own = held[h];
        if (own.exist && own.places[RUN - 1] == own.places[RUN] && !own.is_last())
            atomicAdd(&sum_at(sums + own.from.line * PITCH, own.places[RUN]), rest[h]);
    }
}

INLINE void store_run(const arguments *a, f32 *sums, i64 line, u32 start)
{
    auto totals = load_run<OLD_IS_WIDE>(a->old + OLD_LINE(line), OLD_STEP, start, LENGTH);
    element_stored *to = a->base + BASE_LINE(line) + start * BASE_STEP;
    const f32 *own = &sum_at(sums, start); // no skew falls within a run
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        if (LENGTH % RUN != 0 && start + i >= LENGTH)
            break;
        totals.at[i] = element_store(element_load(totals.at[i]) + own[i]);
        if (!BASE_IS_WIDE)
            to[i * BASE_STEP] = totals.at[i];
    }
    if (BASE_IS_WIDE)
        *reinterpret_cast<vec<element_stored, RUN> *>(to) = totals;
}

INLINE void run(const arguments *a)
{
    extern __shared__ __align__(16) char scratch[];
    f32 *sums = reinterpret_cast<f32 *>(scratch);
    const i64 first = (i64)blockIdx.x * LINES_EACH;
    const u32 lines =
        LINES % LINES_EACH == 0 || LINES - first > LINES_EACH ? LINES_EACH : LINES - first;
    for (u32 i = threadIdx.x; i < LINES_EACH * PITCH / 2; i += THREADS)
        reinterpret_cast<vec<f32, 2> *>(sums)[i] = {-0.0F, -0.0F};
    for (u32 done = 0; done < LINES_EACH * runs_in(ENTRIES); done += HELD * THREADS)
        sum_entries(a, sums, first, lines, done);
    __syncthreads();
#pragma unroll 4
    for (u32 done = 0; done < LINES_EACH * runs_in(LENGTH); done += THREADS) {
        const run_place to = run_numbered(done + threadIdx.x, LENGTH, BASE_STEP == 1);
        if (to.line < lines)
            store_run(a, sums + to.line * PITCH, first + to.line, to.start);
    }
}
