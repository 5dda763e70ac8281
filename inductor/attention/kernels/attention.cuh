/* What all the attention kernels share: the problem, the order of work, and which tiles to visit.
 *
 * A block keeps some rows of one head, and streams tiles of columns past them. Rows are queries and
 * columns are keys, except for the keys' gradient, where they trade places. Kernels are templates
 * over a generated `Job`, which derives from `problem`.
 *
 * A Job adds:
 *     causal, has_dropout, draws_each, positive_scale
 *                                         as the op has them
 *     has_visible, visible(at, counts)    the mask. Only a position that `counts` may fail a
 *                                         check
 *     has_cells, has_bits                 attention_cells.cuh has surveyed the mask, and has kept
 *                                         all of it, so that `visible` is not needed
 *     has_score, score(value, at, counts)
 *                                         the score callback
 *     score_backward(value, gradient, at, shares)
 *                                         its derivative
 *     learned_count, learned(n), learned_bits
 *                                         the gradients that it has shares for; see
 *                                         attention_learned.cuh
 *     corrects                            backward applies the correction of core/attention.h
 *     groups, group_rows, columns         a block's groups of rows, and the columns of a tile
 *     whole_tiles                         no tile reaches past the last column
 *     ever_masked, ever_whole             a tile may have hidden scores; and it may have none
 *     key_width, value_width              the head sizes, padded
 *     slices, key_slice, value_slice      the slices in which a wide head is computed, and
 *                                         their widths
 *     parts                               the blocks that share some keys; see attention_parts.cuh
 *     stages, shared_bytes                tiles in shared memory, and what the host allows for
 *     lazy_peaks                          a row's running maximum moves only when a score is far
 *                                         above it
 *     tensor_cores, aligned               for attention_warps.cuh: it may use mma.sync, and
 *                                         16-byte accesses
 *     both_gradients                      and one launch makes all gradients
 *     all_gradients, holds_sums           see attention_short_warps.cuh
 *     measures_scores                     one tile has all keys, so DELTA comes from its scores
 *     chained                             works wait for earlier ones
 *     sums_queries, term_places           for attention_long_hopper.cuh: the keys' pass also makes
 *                                         the queries' gradient, with so many terms on their way
 *     consumers                           for attention_hopper.cuh: warpgroups beside the producer
 *     slots, in_registers                 also for it: places for a block's resident rows, and
 *                                         how many of those operands stay in registers
 *     key_depth, value_depth              also for it: the head sizes in whole steps of 16
 *     overlaps                            see attention_overlapped_hopper.cuh
 *     early_start                         and the next work sets out before its rows have a place
 *     looks_ahead                         and a tile is awaited early in the one before
 *     holds_output                        and the output is among the resident operands */
#ifndef REEL_ATTENTION_CUH
#define REEL_ATTENTION_CUH

#include "prelude.cuh"

#define METHOD __device__ __forceinline__
#define UNROLL _Pragma("unroll")

namespace attention
{

constexpr u32 ALL_LANES = 0xffffffff;

/* [batch, head, row, head size], with strides in elements and the last axis contiguous. */
template <typename Element>
struct tensor {
    Element *data;
    i64 batch_stride, head_stride, row_stride;

    METHOD Element *row(int batch, int head, int index) const
    {
        return data + batch * batch_stride + head * head_stride + index * row_stride;
    }
};

/* What the backward pass needs of a query: its log-sum-exp, in the units of the exponent, and the
 * dot product of its output and that output's gradient, as it would be without dropout's scaling.
 */
enum statistic { SHIFT, DELTA, STATISTICS };

struct no_rider {
    template <typename... Ignored>
    METHOD void prefetch(const Ignored &...) const
    {
    }

    template <typename... Ignored>
    METHOD void run(const Ignored &...) const
    {
    }
};

template <typename Element, typename Real>
struct problem {
    using element = Element;
    using real = Real;

    int batches, heads, key_heads, queries, keys, key_size, value_size;
    int section; /* heads whose tiles fit the L2 cache together */
    tensor<Element> q, k, v, out, dout, dq, dk, dv;
    Real *logsumexp, *correction;
    Real *statistics;         /* [batch, head, statistic, queries rounded up to whole cells] */
    tensor<u8> cells;         /* a row of `sight` for each CELL queries */
    tensor<i32> bits;         /* for each 32 keys, a row with a word for each query */
    u32 *tickets, *additions; /* the latter for each head and tile of columns */
    Real *sums;               /* likewise, of the queries' gradient */
    Real scale, keep_rate, keep_scale; /* the last is the inverse of the second, or 0 */
    u32 drop_threshold;
    u64 seed;
    no_rider dq_rider, dk_rider, dv_rider; /* which a Job may hide; see attention_riders.cuh */
};

/* An index that a callback found out of range, kept in registers until the kernel ends. */
struct fault {
    bool failed;
    i64 index;

    METHOD void note(bool wrong, i64 at)
    {
        failed |= wrong;
        index = wrong ? at : index;
    }

    METHOD void report(i64 *record) const
    {
        if (failed) {
            record[0] = 1;
            record[1] = index;
        }
    }
};

struct position {
    int batch, head, query, key;
    int parity = -1; /* of the key, where this thread also has the other key of the pair */
};

/* What a rectangle of scores holds. Two rectangles' sights combine by OR. */
enum sight : u32 { SOME_SHOWN = 1, SOME_HIDDEN = 2 };
/* Where works add to a tile's gradients one after another, its sights also say that it is to be
 * visited, how many works come before, and whether any follows. */
constexpr u32 LISTED = 1U << 29, FOLLOWED = 1U << 28, ONE_BEFORE = 1U << 16;

INLINE u32 works_before(u32 sights)
{
    return sights % FOLLOWED / ONE_BEFORE;
}

constexpr int CELL = 64; /* the side of the squares whose sight is computed ahead */

INLINE int ceil_div(int a, int b)
{
    return (a + b - 1) / b;
}

/* A block's share of a pass. Heads too wide for the registers are computed in slices, and
 * each of Job::parts takes only some of the tiles. */
struct work {
    int batch, head, row, slice, part;
};

/* A tile of columns. `sights` has two bits for each group of rows, and is 0 after the last tile. */
struct tile {
    int head, column;
    u32 sights;
};

template <typename Job>
constexpr int block_rows = Job::groups *Job::group_rows;

/* The geometry of a pass. */
template <typename Job, bool RowsAreKeys>
struct frame {
    INLINE int rows(const Job &job)
    {
        return RowsAreKeys ? job.keys : job.queries;
    }

    INLINE int columns(const Job &job)
    {
        return RowsAreKeys ? job.queries : job.keys;
    }

    INLINE int heads(const Job &job)
    {
        return RowsAreKeys ? job.key_heads : job.heads;
    }

    /* A pass that makes all gradients owes the keys their zeros even without queries. */
    INLINE int blocks_of_head(const Job &job)
    {
        return max(ceil_div(rows(job), block_rows<Job>), int(Job::all_gradients));
    }

    /* Whether this is the first work of a head, where it is also the first to write the keys'
     * gradients. */
    INLINE bool opens_keys(const Job &job, const work &item)
    {
        return Job::all_gradients && item.row + block_rows<Job> >= job.queries;
    }

    INLINE int work_count(const Job &job)
    {
        return job.batches * heads(job) * blocks_of_head(job) * Job::slices * Job::parts;
    }

    /* Heads go a section at a time, so that their tiles are read from memory once. Within one, the
     * blocks that a causal mask leaves most to do go first, and the light ones fill the tail. That
     * matters most in the last section, so it takes the odd heads too. The block that is short of
     * rows is the lightest, so it may start at a negative row. */
    INLINE work work_at(const Job &job, u32 index)
    {
        const u32 slice = index % Job::slices, part = index / Job::slices % Job::parts;
        const u32 blocks = blocks_of_head(job);
        const u32 all_heads = job.batches * heads(job), usual = job.section;
        const u32 last_head = (max(all_heads / usual, 1U) - 1) * usual;
        index /= Job::slices * Job::parts;
        const u32 first_head = min(index / (usual * blocks) * usual, last_head);
        const u32 section = first_head == last_head ? all_heads - last_head : usual;
        index -= first_head * blocks;
        const int head = first_head + index % section, rank = index / section;
        const int end = ceil_div(rows(job), Job::group_rows) * Job::group_rows;
        const int row = RowsAreKeys ? rank * block_rows<Job> : end - (rank + 1) * block_rows<Job>;
        return {head / heads(job), head % heads(job), row, (int)slice, (int)part};
    }

    INLINE position position_at(int batch, int head, int row, int column)
    {
        return {batch, head, RowsAreKeys ? column : row, RowsAreKeys ? row : column};
    }

    /* A group's rows lie within one cell. */
    INLINE u32 sight_at(const Job &job, int batch, int head, int row, int column)
    {
        const position first = position_at(batch, head, row, column);
        const position end = position_at(batch, head, row + Job::group_rows, column + Job::columns);
        u32 seen = SOME_SHOWN;
        if constexpr (Job::has_cells) {
            seen = 0;
            UNROLL
            for (int i = 0; i < Job::columns; i += CELL) {
                const position at = position_at(0, 0, row, min(column + i, columns(job) - 1));
                seen |= job.cells.row(batch, head, (u32)at.query / CELL)[(u32)at.key / CELL];
            }
        } else if (Job::has_visible || (Job::causal && end.key - 1 > first.query)) {
            seen |= SOME_HIDDEN;
        }
        if (column + Job::columns > columns(job))
            seen |= SOME_HIDDEN;
        return seen & SOME_SHOWN && !(Job::causal && first.key >= end.query) ? seen : 0;
    }

    INLINE u32 sights_at(const Job &job, const work &item, int head, int column)
    {
        u32 sights = 0;
        UNROLL
        for (int group = 0; group < Job::groups; group++) {
            const int row = item.row + group * Job::group_rows;
            const bool exists = (u32)row < (u32)rows(job);
            const u32 seen = sight_at(job, item.batch, head, exists ? row : 0, column);
            sights |= (exists ? seen : 0) << 2 * group;
        }
        return sights;
    }

    /* Of a head's works that visit this tile. */
    INLINE u32 place_among_works(const Job &job, const work &item, int column)
    {
        u32 place = LISTED;
        work other = item;
        other.row = ceil_div(job.queries, Job::group_rows) * Job::group_rows - block_rows<Job>;
#pragma unroll 1
        for (; other.row + block_rows < Job >> 0; other.row -= block_rows<Job>) {
            if (other.row != item.row &&
                (opens_keys(job, other) || sights_at(job, other, item.head, column)))
                place = other.row > item.row ? place + ONE_BEFORE : place | FOLLOWED;
        }
        return place;
    }
};

/* Lists the tiles in which a block's rows see anything. A whole warp uses it, and looks at 32 tiles
 * at once. Keys meet the queries of every head that shares them. A work that opens the keys
 * gets the hidden tiles too, which need their zeros. */
template <typename Job, bool RowsAreKeys>
struct tile_cursor {
    using shape = frame<Job, RowsAreKeys>;

    int first, tiles, base = -32;
    u32 pending = 0, sights = 0;

    METHOD tile_cursor(const Job &job, const work &item)
    {
        int end = shape::columns(job);
        if (Job::causal && !RowsAreKeys && !shape::opens_keys(job, item))
            end = min(end, item.row + block_rows<Job>);
        first = Job::causal && RowsAreKeys ? item.row / Job::columns : 0;
        tiles = ceil_div(end, Job::columns) - first;
    }

    INLINE int sharing(const Job &job)
    {
        return RowsAreKeys ? job.heads / job.key_heads : 1;
    }

    /* The keys' works go from the last queries back, with all heads at each. So those that start
     * together stay together, and find each other's tiles in L2. */
    METHOD tile tile_at(const Job &job, const work &item, u32 index) const
    {
        const int step = index / sharing(job), head = index % sharing(job);
        return {item.head * sharing(job) + head,
                (first + (RowsAreKeys ? tiles - 1 - step : step)) * Job::columns};
    }

    METHOD tile next(const Job &job, const work &item)
    {
        while (!pending) {
            base += 32;
            if (base >= tiles * sharing(job))
                return {};
            const int index = base + lane_index();
            const tile in = tile_at(job, item, index);
            const bool is_own = index < tiles * sharing(job) &&
                                (Job::parts == 1 || index % Job::parts == item.part);
            sights = is_own ? shape::sights_at(job, item, in.head, in.column) : 0;
            if (Job::all_gradients && is_own && (sights || shape::opens_keys(job, item)))
                sights |= Job::chained ? shape::place_among_works(job, item, in.column) : LISTED;
            pending = __ballot_sync(ALL_LANES, sights);
        }
        const int lane = __ffs(pending) - 1;
        pending &= pending - 1;
        tile found = tile_at(job, item, base + lane);
        found.sights = __shfl_sync(ALL_LANES, sights, lane);
        return found;
    }
};

/* Dropout's word for a query or a key; see core/random.h. With Job::draws_each, a query's and a
 * key's add up to the index of their score. */
template <bool IsKey, typename Job>
INLINE u32 dropout_word(const Job &job, int batch, int head, int index)
{
    if constexpr (Job::draws_each)
        return IsKey ? index : ((u32)(batch * job.heads + head) * job.queries + index) * job.keys;
    return random_attention_word(job.seed, (u32)(batch * job.heads + head), index, IsKey);
}

template <typename Job>
INLINE typename Job::real *statistics_of(const Job &job, int batch, int head, int which)
{
    const i64 row = (i64)(batch * job.heads + head) * STATISTICS + which;
    return job.statistics + row * (ceil_div(job.queries, CELL) * CELL);
}

/* Counts the additions to this tile's gradients so far. */
template <typename Job>
INLINE u32 *additions_of(const Job &job, int batch, const tile &in)
{
    const int tiles = ceil_div(Job::sums_queries ? job.queries : job.keys, CELL);
    return job.additions + (i64)(batch * job.heads + in.head) * tiles + in.column / CELL;
}

template <typename Job>
INLINE typename Job::real *logsumexp_of(const Job &job, int batch, int head)
{
    return job.logsumexp + (i64)(batch * job.heads + head) * job.queries;
}

} // namespace attention

#endif
