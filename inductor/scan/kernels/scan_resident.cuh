// All STEPS of a cell in one kernel, from the last if REVERSE. Its blocks must all run at once.
//
// Each step multiplies ROWS x DEPTH operands by a matrix of DEPTH x COLUMNS. The rows form groups
// of GROUP_ROWS, which never meet. A group has GROUP_BLOCKS blocks, and a copy of the matrix in
// their shared memory. A block has up to two jobs, which different warps do:
//
//   - One warpgroup keeps a tile of the matrix, of CHUNKS x 64 by BANDS x 64. It waits for the
//     group's operands, multiplies them, and sends the sums over its part of the depth.
//   - ROW_THREADS more keep one of the SHARES of a row, with its carries in registers. They add up
//     the parts, compute the cell, and send the next operand. A thread has LANES columns out of
//     every WIDTH.
//
// A step's time is the latency of those two messages through L2. The operands are counted as they
// are sent, and fetched by the copy engine. The sums need no fence and no counter: the last bit of
// each says whether its step is odd or even.
//
// inductor/scan/rows.c prints `values`, which has all of one step, and these functions of it:
//
//   begin, end        load the first carries, and store the last
//   prepare, start    compute the operand: first what needs no carry, then the rest
//   overlap           does all that does not have to wait for the product
//   finish, stack     compute what does, and store it
//   hand_on           sets the next step's carries
//
// The matrix has DEPTH_STRIDE and COLUMN_STRIDE. It is read in runs of 8, along the depth if
// RUNS_DOWN, and a run is one load if RUNS_ALIGNED. The cell has so many REDUCTIONS.

constexpr int multipliers = 128, chunk_depth = 64, line_bytes = 2 * chunk_depth;
constexpr int tile_depth = CHUNKS * chunk_depth, tile_columns = BANDS * 64;
constexpr int parts = (DEPTH + tile_depth - 1) / tile_depth;
constexpr int padded_columns = (COLUMNS + tile_columns - 1) / tile_columns * tile_columns;
constexpr int tiles = parts * (padded_columns / tile_columns);
// The matrix is the left side of the instructions, so that the right can be as narrow as a group.
constexpr int instruction_rows = (GROUP_ROWS + 31) / 32 * 32;
constexpr int band_bytes = 64 * line_bytes, operand_bytes = instruction_rows * line_bytes;

// Shared memory: the tile, the operands and a barrier, each for every chunk; and the notes.
constexpr int operands_at = CHUNKS * BANDS * band_bytes;
constexpr int notes_at = operands_at + CHUNKS * operand_bytes;
constexpr int barriers_at = notes_at + REDUCTIONS * sizeof(warp_values);
static_assert(barriers_at + 8 * CHUNKS == SHARED_BYTES, "the host counts differently");

// The offset of element k in line `line` of a chunk, as wgmma reads it.
INLINE int swizzled(int line, int k)
{
    return line * chunk_depth + (k ^ line % 8 * 8);
}

struct group_block {
    const arguments *a;
    u8 *shared;
    int group, member; // of that group

    __device__ int rows() const
    {
        return ROWS % GROUP_ROWS ? min(GROUP_ROWS, ROWS - group * GROUP_ROWS) : GROUP_ROWS;
    }

    __device__ bool has_tile() const
    {
        return member < tiles;
    }

    __device__ bool has_row() const
    {
        return member < rows() * SHARES;
    }

    // How many shares of operands have been sent, and how many tiles have no more to wait for.
    __device__ u32 *counters() const
    {
        return reinterpret_cast<u32 *>(a->counters) + group * COUNTER_WORDS;
    }

    // Odd and even steps have their own, since a row may hear from some tiles before others read.
    __device__ operand_stored *operand_chunk(u32 done, int chunk) const
    {
        const int number = (group * 2 + (int)(done % 2)) * parts * CHUNKS + chunk;
        return a->operands + number * GROUP_ROWS * chunk_depth;
    }

    __device__ u32 *sums(int row, int part) const
    {
        const int number = (group * GROUP_ROWS + row) * parts + part;
        return reinterpret_cast<u32 *>(a->sums) + number * padded_columns;
    }
};

// The columns are shuffled so that those of one thread's accumulators are neighbours.
INLINE operand_stored *place_in_tile(u8 *shared, int k, int column)
{
    const int quad = column / (2 * BANDS), band = column / 2 % BANDS;
    const int line = quad / 8 * 16 + column % 2 * 8 + quad % 8;
    return reinterpret_cast<operand_stored *>(shared +
                                              (k / chunk_depth * BANDS + band) * band_bytes) +
           swizzled(line, k % chunk_depth);
}

INLINE void load_tile(const group_block &self)
{
    const arguments *a = self.a;
    const int top = self.member % parts * tile_depth, left = self.member / parts * tile_columns;
    // Neighbouring threads go down the tile, which spreads their stores over the banks.
    constexpr int down = RUNS_DOWN ? tile_depth / 8 : tile_depth;
#pragma unroll 4
    for (int i = threadIdx.x; i < tile_depth * tile_columns / 8; i += multipliers + ROW_THREADS) {
        const int k = i % down * (RUNS_DOWN ? 8 : 1), column = i / down * (RUNS_DOWN ? 1 : 8);
        const operand_stored *first =
            a->matrix + (top + k) * DEPTH_STRIDE + (left + column) * COLUMN_STRIDE;
        vec<operand_stored, 8> run = {};
        EACH (j, RUNS_ALIGNED ? 1 : 8) {
            if (top + k + j * RUNS_DOWN >= DEPTH || left + column + j * !RUNS_DOWN >= COLUMNS)
                continue;
            if (RUNS_ALIGNED)
                run = fetch<true, 8>(first, 0, 1);
            else
                run.at[j] = first[j * (RUNS_DOWN ? DEPTH_STRIDE : COLUMN_STRIDE)];
        }
        if (RUNS_DOWN)
            put<true, 8>(place_in_tile(self.shared, k, column), 0, 1, run);
        EACH (j, RUNS_DOWN ? 0 : 8)
            *place_in_tile(self.shared, k, column + j) = run.at[j];
    }
    if (threadIdx.x < CHUNKS)
        ptx::mbarrier_init(ptx::shared_address(self.shared) + barriers_at + 8 * threadIdx.x, 1);
    ptx::fence_mbarrier_init();
    ptx::fence_proxy_async();
    __syncthreads();
}

// For the first warp.
INLINE void request_operands(const group_block &self, u32 done)
{
    const u32 awaited = (done + 1) * self.rows() * SHARES, base = ptx::shared_address(self.shared);
    while ((int)(ptx::load_acquire(self.counters()) - awaited) < 0) {
    }
    ptx::fence_proxy_async_global();
    if (ptx::elect_one()) {
        EACH (chunk, CHUNKS) {
            const u32 barrier = base + barriers_at + 8 * chunk;
            ptx::mbarrier_arrive_expect(barrier, GROUP_ROWS * line_bytes);
            ptx::bulk_load(base + operands_at + chunk * operand_bytes,
                           self.operand_chunk(done, self.member % parts * CHUNKS + chunk), barrier,
                           GROUP_ROWS * line_bytes);
        }
    }
    __syncwarp();
}

typedef f32 accumulators[BANDS][instruction_rows / 2];

INLINE void multiply(const group_block &self, u32 done, accumulators &sums)
{
    const u32 base = ptx::shared_address(self.shared);
    const auto first = ptx::wgmma_descriptor(base, 16, 1024);
    EACH (chunk, CHUNKS) {
        const auto left = first + chunk * BANDS * band_bytes / 16;
        const auto right = first + (operands_at + chunk * operand_bytes) / 16;
        ptx::mbarrier_wait(base + barriers_at + 8 * chunk, done % 2);
        ptx::wgmma_fence();
        EACH (k, chunk_depth / 16)
            EACH (band, BANDS)
                ptx::wgmma_ss<operand_stored, false, false>(
                    sums[band], left + band * (band_bytes / 16) + 2 * k, right + 2 * k, chunk || k);
        ptx::wgmma_commit();
    }
    ptx::wgmma_wait<0>();
    pin(sums);
}

INLINE u32 mark_of(u32 done)
{
    return ~done & 1;
}

INLINE void send_sums(const group_block &self, u32 done, const accumulators &sums)
{
    const int column = self.member / parts * tile_columns + threadIdx.x / 4 * 2 * BANDS;
    EACH (i, instruction_rows / 4) {
        const int row = i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
        u32 words[2 * BANDS];
        EACH (j, 2 * BANDS)
            words[j] =
                (__float_as_uint(sums[j / 2][i / 2 * 4 + j % 2 * 2 + i % 2]) & ~1U) | mark_of(done);
        if (row < self.rows())
            ptx::store_relaxed(self.sums(row, self.member % parts) + column, words);
    }
}

INLINE void keep_tile(const group_block &self)
{
    const arguments *a = self.a;
    accumulators sums = {};
#pragma unroll 1
    for (i64 done = 0; done < STEPS; done++) {
        if (threadIdx.x < 32)
            request_operands(self, (u32)done);
        multiply(self, (u32)done, sums);
        send_sums(self, (u32)done, sums);
        if (self.has_row())
            ptx::barrier_arrive(SUMS_BARRIER, multipliers + ROW_THREADS);
        ptx::barrier_sync(PRODUCT_BARRIER, multipliers);
    }
    // The last tile leaves both counters at zero, for the next launch.
    if (threadIdx.x == 0 && atomicInc(self.counters() + 1, tiles - 1) == tiles - 1)
        *self.counters() = 0;
}

// Before the row's first operand is counted, no tile reads or writes any of this.
INLINE void clear_row(const group_block &self, const place &at)
{
    const int row = self.member / SHARES;
    for (int part = 0; at.owns && part < parts; part++)
        EACH (piece, COLUMNS / WIDTH)
            EACH (lane, LANES)
                self.sums(row, part)[piece * WIDTH + at.column + lane] = 0;
    for (int k = DEPTH + at.thread; DEPTH % tile_depth && k < parts * tile_depth; k += ROW_THREADS)
        for (u32 parity = 0; parity < 2; parity++)
            self.operand_chunk(parity, k / chunk_depth)[swizzled(row, k % chunk_depth)] = {};
}

INLINE void send_operand(const group_block &self, const place &at, u32 done,
                         const f32 (&operand)[DEPTH / WIDTH][LANES])
{
    EACH (piece, DEPTH / WIDTH) {
        const u32 k = piece * WIDTH + at.column;
        vec<operand_stored, LANES> stored;
        EACH (lane, LANES)
            stored.at[lane] = operand_store(operand[piece][lane]);
        if (at.owns)
            put<true, LANES>(self.operand_chunk(done, k / chunk_depth),
                             swizzled(self.member / SHARES, k % chunk_depth), 1, stored);
    }
    ptx::barrier_sync(ROW_BARRIER, ROW_THREADS);
    if (at.thread == 0)
        ptx::add_release(self.counters(), 1);
    // The release would wait for any stores that the others went on to.
    ptx::barrier_sync(ROW_BARRIER, ROW_THREADS);
}

INLINE void receive_product(const group_block &self, const place &at, u32 done,
                            f32 (&product)[COLUMNS / WIDTH][LANES])
{
    // The tiles keep pace with each other, so asking before this block's is done only hinders them.
    if (self.has_tile())
        ptx::barrier_sync(SUMS_BARRIER, multipliers + ROW_THREADS);
    u32 words[COLUMNS / WIDTH][parts][LANES], stale;
    do {
        EACH (piece, COLUMNS / WIDTH)
            EACH (part, parts)
                ptx::load_relaxed(words[piece][part], self.sums(self.member / SHARES, part) +
                                                          piece * WIDTH + at.column);
        stale = 0;
        EACH (piece, COLUMNS / WIDTH)
            EACH (lane, LANES)
                EACH (part, parts) {
                    words[piece][part][lane] ^= mark_of(done);
                    stale |= words[piece][part][lane];
                }
    } while (stale & 1);
    __syncwarp();
    EACH (piece, COLUMNS / WIDTH)
        EACH (lane, LANES) {
            product[piece][lane] = __uint_as_float(words[piece][0][lane]);
#pragma unroll
            for (int part = 1; part < parts; part++)
                product[piece][lane] += __uint_as_float(words[piece][part][lane]);
        }
}

INLINE i64 step_after(const arguments *a, i64 done)
{
    return REVERSE ? STEPS - 1 - done : done;
}

// Between receiving a product and sending the next operand, nothing else is loaded or stored.
INLINE void keep_row(const group_block &self)
{
    const arguments *a = self.a;
    const int thread = threadIdx.x - multipliers;
    const int column = (self.member % SHARES * ROW_THREADS + thread) * LANES;
    const bool owns = SHARES * ROW_THREADS * LANES == WIDTH || column < WIDTH;
    const place at = {thread, self.group * GROUP_ROWS + self.member / SHARES, owns ? column : 0,
                      owns, reinterpret_cast<warp_values *>(self.shared + notes_at)};
    clear_row(self, at);
    values last = {}, now = {};
    begin(a, at, now);
    if (STEPS > 0)
        prepare(a, at, now, step_after(a, 0));
#pragma unroll 1
    for (i64 done = 0; done < STEPS; done++) {
        f32 operand[DEPTH / WIDTH][LANES], product[COLUMNS / WIDTH][LANES];
        start(a, at, now, operand);
        send_operand(self, at, (u32)done, operand);
        if (done > 0)
            stack(a, at, last, step_after(a, done - 1));
        overlap(a, at, now, step_after(a, done));
        values next = {};
        prepare(a, at, next, step_after(a, minimum_integer(done + 1, STEPS - 1)));
        receive_product(self, at, (u32)done, product);
        finish(a, at, now, product);
        hand_on(a, at, now, next);
        last = now;
        now = next;
    }
    if (STEPS > 0)
        stack(a, at, last, step_after(a, STEPS - 1));
    end(a, at, now);
}

INLINE void run(const arguments *a)
{
    extern __shared__ __align__(1024) u8 shared[];
    const group_block self = {a, shared, (int)blockIdx.x / GROUP_BLOCKS,
                              (int)blockIdx.x % GROUP_BLOCKS};
    if (self.has_tile())
        load_tile(self);
    if (threadIdx.x < multipliers && self.has_tile())
        keep_tile(self);
    else if (threadIdx.x >= multipliers && self.has_row())
        keep_row(self);
}
