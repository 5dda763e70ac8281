/* What all the attention kernels share: the problem, the order of work, and which tiles to visit.
 *
 * A block keeps some rows of one head, and streams tiles of columns past them. Rows are queries and
 * columns are keys, except for the keys' gradient, where they trade places. Kernels are templates
 * over a generated `Job`, which derives from `problem`.
 *
 * A Job adds:
 *     causal, has_dropout, positive_scale
 *                                         as the op has them
 *     has_visible, visible(at, counts)    the mask. Only a position that `counts` may fail a
 *                                         check
 *     has_cells                           attention_cells.cuh has surveyed the mask
 *     has_score, score(value, at, counts)
 *                                         the score callback
 *     score_backward(value, gradient, at, learn), learned_bits
 *                                         its derivative; see attention_learned.cuh
 *     groups, group_rows, columns         a block's groups of rows, and the columns of a tile
 *     whole_tiles                         no tile reaches past the last column
 *     key_width, value_width              the head sizes, padded
 *     slices, key_slice, value_slice      the parts in which a wide head is computed, and their
 *                                         widths
 *     stages, shared_bytes                tiles in shared memory, and what the host allows for
 *     lazy_peaks                          a row's running maximum moves only when a score is far
 *                                         above it
 *     tensor_cores, aligned               for attention_warps.cuh: it may use mma.sync, and
 *                                         16-byte accesses
 *     both_gradients                      and one launch makes all gradients
 *     slots, in_registers                 for attention_hopper.cuh: places for a block's
 *                                         resident rows, and how many of those operands stay in
 *                                         registers
 *     key_depth, value_depth              also for it: the head sizes in whole steps of 16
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
 * dot product of its output and that output's gradient. */
enum statistic { SHIFT, DELTA, STATISTICS };

/* A captured tensor's gradient while it is summed; see attention_learned.cuh. */
struct learned_sum {
    u64 *sums;
    u32 *exponents;
};

template <typename Element, typename Real>
struct problem {
    using element = Element;
    using real = Real;

    int batches, heads, key_heads, queries, keys, key_size, value_size;
    int section; /* heads whose tiles fit the L2 cache together */
    tensor<Element> q, k, v, out, dout, dq, dk, dv;
    Real *logsumexp, *correction;
    Real *statistics; /* [batch, head, statistic, queries rounded up to whole cells] */
    tensor<u8> cells; /* a row of `sight` for each CELL queries */
    u32 *tickets;
    Real scale, keep_scale;
    u32 drop_threshold;
    u64 seed;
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
};

/* What a rectangle of scores holds. Two rectangles' sights combine by OR. */
enum sight : u32 { SOME_SHOWN = 1, SOME_HIDDEN = 2 };
constexpr int CELL = 64; /* the side of the squares whose sight is computed ahead */

INLINE int ceil_div(int a, int b)
{
    return (a + b - 1) / b;
}

INLINE int lane_index()
{
    return threadIdx.x % 32;
}

/* A block's share of a pass. Heads too wide for the registers are computed in slices. */
struct work {
    int batch, head, row, slice;
};

/* A tile of columns. `sights` has two bits for each group of rows, and is 0 after the last tile. */
struct tile {
    int head, column;
    u32 sights;
};

/* The geometry of a pass whose blocks hold Job::groups groups of Job::group_rows rows. */
template <typename Job, bool RowsAreKeys>
struct frame {
    static constexpr int block_rows = Job::groups * Job::group_rows;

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

    INLINE int work_count(const Job &job)
    {
        return job.batches * heads(job) * ceil_div(rows(job), block_rows) * Job::slices;
    }

    /* Heads go a section at a time, so that their tiles are read from memory once. Within one, the
     * blocks that a causal mask leaves most to do go first, and the light ones fill the tail. The
     * block that is short of rows is the lightest, so it may start at a negative row. */
    INLINE work work_at(const Job &job, u32 index)
    {
        const u32 slice = index % Job::slices, blocks = ceil_div(rows(job), block_rows);
        const u32 odd_heads = job.batches * heads(job) % job.section;
        u32 first_head = 0, section = odd_heads;
        index /= Job::slices;
        if (index >= odd_heads * blocks) {
            index -= odd_heads * blocks;
            section = job.section;
            first_head = odd_heads + index / (section * blocks) * section;
            index %= section * blocks;
        }
        const int head = first_head + index % section, rank = index / section;
        const int end = ceil_div(rows(job), Job::group_rows) * Job::group_rows;
        const int row = RowsAreKeys ? rank * block_rows : end - (rank + 1) * block_rows;
        return {head / heads(job), head % heads(job), row, (int)slice};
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
};

/* Lists the tiles in which a block's rows see anything. A whole warp uses it, and looks at 32 tiles
 * at once. Keys meet the queries of every head that shares them. */
template <typename Job, bool RowsAreKeys>
struct tile_cursor {
    using shape = frame<Job, RowsAreKeys>;
    static constexpr int span = 32 * Job::columns;

    int head, last_head, first, end, base;
    u32 pending = 0, sights = 0;

    METHOD tile_cursor(const Job &job, const work &item)
    {
        const int sharing = RowsAreKeys ? job.heads / job.key_heads : 1;
        head = item.head * sharing;
        last_head = head + sharing - 1;
        first = Job::causal && RowsAreKeys ? item.row / Job::columns * Job::columns : 0;
        end = shape::columns(job);
        if (Job::causal && !RowsAreKeys)
            end = min(end, item.row + shape::block_rows);
        base = first - span;
    }

    METHOD tile next(const Job &job, const work &item)
    {
        while (!pending) {
            base += span;
            if (base >= end) {
                if (head >= last_head)
                    return {};
                head++;
                base = first;
            }
            const int column = base + lane_index() * Job::columns;
            sights = column < end ? shape::sights_at(job, item, head, column) : 0;
            pending = __ballot_sync(ALL_LANES, sights);
        }
        const int lane = __ffs(pending) - 1;
        pending &= pending - 1;
        return {head, base + lane * Job::columns, __shfl_sync(ALL_LANES, sights, lane)};
    }
};

/* Dropout's word for a query or a key; see core/random.h. */
template <bool IsKey, typename Job>
INLINE u32 dropout_word(const Job &job, int batch, int head, int index)
{
    return random_attention_word(job.seed, (u32)(batch * job.heads + head), index, IsKey);
}

template <typename Job>
INLINE typename Job::real *statistics_of(const Job &job, int batch, int head, int which)
{
    const i64 row = (i64)(batch * job.heads + head) * STATISTICS + which;
    return job.statistics + row * (ceil_div(job.queries, CELL) * CELL);
}

template <typename Job>
INLINE typename Job::real *logsumexp_of(const Job &job, int batch, int head)
{
    return job.logsumexp + (i64)(batch * job.heads + head) * job.queries;
}

} // namespace attention

#endif
