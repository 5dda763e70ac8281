// Running sums on the GPU, a chunk of a line to a block. If lines have several chunks, a first
// launch, without WRITES_SUMS, leaves only each chunk's total.
//
// Parameters:
//     term, sum, total           the types of the input, of the result, and of the running sum
//     LINES, LENGTH              how many lines there are, and how long
//     a->terms, a->sums          each with NAME_LINE(i) and NAME_STEP: a line's offset, and the
//                                stride along it
//     THREADS                    of a block
//     CHUNK, CHUNKS              the length of a chunk, and their number in a line
//     SEVERAL_CHUNKS, a->totals  each chunk's total
//     WRITES_SUMS                false in that first launch

constexpr int EACH = 4, WARPS = THREADS / 32;

// Returns the sum of `mine` over the earlier threads of the block, and sets `all`.
INLINE total sum_before(total mine, total &all)
{
    __shared__ total of_warp[WARPS];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
    for (int by = 1; by < 32; by *= 2) {
        const total earlier = __shfl_up_sync(~0U, mine, by);
        mine += lane >= by ? earlier : 0;
    }
    const total in_warp = __shfl_up_sync(~0U, mine, 1);
    __syncthreads();
    if (lane == 31)
        of_warp[warp] = mine;
    __syncthreads();
    total before = 0;
    all = 0;
#pragma unroll
    for (int i = 0; i < WARPS; i++) {
        before = i == warp ? all : before;
        all += of_warp[i];
    }
    return lane ? before + in_warp : before;
}

INLINE void run(const arguments *a)
{
    const i64 line = blockIdx.x / (u32)CHUNKS, chunk = blockIdx.x % (u32)CHUNKS;
    const i64 end = minimum_integer((chunk + 1) * CHUNK, LENGTH);
    const term_stored *terms = a->terms + TERM_LINE(line);
    total mine = 0, so_far = 0;
#if !WRITES_SUMS
    for (i64 i = chunk * CHUNK + threadIdx.x; i < end; i += THREADS)
        mine += (total)term_load(terms[i * TERM_STEP]);
    sum_before(mine, so_far);
    if (threadIdx.x == 0)
        reinterpret_cast<total *>(a->totals)[blockIdx.x] = so_far;
#else
#if SEVERAL_CHUNKS
    for (i64 i = threadIdx.x; i < chunk; i += THREADS)
        mine += reinterpret_cast<const total *>(a->totals)[line * CHUNKS + i];
    sum_before(mine, so_far);
#endif
    for (i64 tile = chunk * CHUNK; tile < end; tile += EACH * THREADS) {
        const i64 first = tile + EACH * threadIdx.x;
        total running[EACH], of_tile;
        mine = 0;
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            mine += first + i < end ? (total)term_load(terms[(first + i) * TERM_STEP]) : 0;
            running[i] = mine;
        }
        const total before = so_far + sum_before(mine, of_tile);
#pragma unroll
        for (int i = 0; i < EACH; i++)
            if (first + i < end)
                a->sums[SUM_LINE(line) + (first + i) * SUM_STEP] =
                    sum_store((sum_value)(before + running[i]));
        so_far += of_tile;
    }
#endif
}
