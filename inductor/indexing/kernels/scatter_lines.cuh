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
//     RUN                           neighbouring entries whose equal indices share one atomic

// Calls visit(line of the block, place) so that neighbouring threads take neighbours in memory.
template <typename Visit>
INLINE void for_each_place(int lines, int places, bool lines_are_contiguous, Visit visit)
{
#pragma unroll 4
    for (int i = threadIdx.x; i < LINES_EACH * places; i += THREADS) {
        const int line = lines_are_contiguous ? i / places : i % LINES_EACH;
        if (line < lines)
            visit(line, lines_are_contiguous ? i % places : i / LINES_EACH);
    }
}

INLINE void run(const arguments *a)
{
    extern __shared__ __align__(16) char scratch[];
    f32 *sums = reinterpret_cast<f32 *>(scratch);
    const i64 first = (i64)blockIdx.x * LINES_EACH;
    const int lines = LINES - first < LINES_EACH ? LINES - first : LINES_EACH;
    for_each_place(lines, LENGTH, BASE_STEP == 1, [&](int line, int at) {
        sums[line * PITCH + at] = element_load(a->base[BASE_LINE(first + line) + at * BASE_STEP]);
    });
    __syncthreads();
    for_each_place(lines, (ENTRIES + RUN - 1) / RUN, SOURCE_STEP == 1, [&](int line, int run) {
        int targets[RUN + 1];
        f32 terms[RUN], sum = 0;
        targets[RUN] = -1;
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            const i64 entry = (i64)run * RUN + i, at = entry < ENTRIES ? entry : 0;
            const int target = a->index[INDEX_LINE(first + line) + at * INDEX_STEP];
            targets[i] = entry < ENTRIES ? target : -1;
            terms[i] = element_load(a->source[SOURCE_LINE(first + line) + at * SOURCE_STEP]);
        }
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            sum += terms[i];
            if (targets[i] != targets[i + 1]) {
                atomicAdd(sums + line * PITCH + targets[i], sum);
                sum = 0;
            }
        }
    });
    __syncthreads();
    for_each_place(lines, LENGTH, BASE_STEP == 1, [&](int line, int at) {
        a->base[BASE_LINE(first + line) + at * BASE_STEP] = element_store(sums[line * PITCH + at]);
    });
}
