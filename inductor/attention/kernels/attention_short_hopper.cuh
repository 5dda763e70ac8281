/* attention_short_warps.cuh's backward pass on sm_90a, where a block holds up to 256 queries.
 *
 * Two consumers make the queries' gradient as in attention_hopper.cuh, for one or two groups of
 * rows each. They hand each tile's weights and score gradients to a third warpgroup, the collector,
 * which adds up that tile's gradients of keys and values over the groups.
 *
 * With Job::chained a head has more queries, and so several works, which any blocks may take. For
 * each tile, a work's producer waits until the earlier works have stored their sums, and its
 * collector adds to those. That rounds once more for each work, but in a fixed order and with no
 * wider copy. */
#ifndef REEL_ATTENTION_SHORT_HOPPER_CUH
#define REEL_ATTENTION_SHORT_HOPPER_CUH

#include "attention_hopper.cuh"

namespace attention
{

template <typename Job>
struct collected_memory {
    /* For each consumer, what multiplies each resident operand: the scores' gradients, and the
     * weights. They lie as the copy engine would have laid them, a row for each query. */
    uint4 factors[2][2][4][16][8];
    hopper_memory<query_gradient<Job>, Job> tiles;
    ring<1> handed[2];
};

/* A causal mask leaves the first and last groups together as much to do as the middle two. */
INLINE constexpr int group_of(int consumer, int round)
{
    return round ? 3 - consumer : consumer;
}

template <typename Job>
struct collected_rows : query_gradient<Job> {
    using queries = query_gradient<Job>;
    using queries::count, queries::queries;
    using tiles_type = hopper_tiles<queries, Job>;

    METHOD void step(tiles_type &tiles, const tile &in, uint4 (&factors)[2][4][16][8],
                     turn<1> &handed)
    {
        f32 p[count], ds[count];
        this->differentiate(tiles, in, p, ds);
        auto gradients = tiles.weights(ds);
        const auto weights = tiles.weights(p);
        handed.await_empty();
        leave_rows(factors[0][threadIdx.x / 32 % 4], gradients.at);
        leave_rows(factors[1][threadIdx.x / 32 % 4], weights.at);
        tiles.template accumulate<0>(this->dq, gradients);
        ptx::fence_proxy_async();
        handed.fill();
        handed.advance();
        this->template learn<true>(in);
        this->settle(tiles);
    }
};

template <typename Job>
INLINE void consume_rows(const Job &job, collected_memory<Job> &all, int consumer)
{
    constexpr int rounds = Job::groups / 2;
    auto &memory = all.tiles;
    hopper_tiles<query_gradient<Job>, Job> tiles(memory, 0);
    turn<1> handed = all.handed[consumer];
    tiles.outgoing = &memory.outgoing[threadIdx.x / 32 - 4];
    tiles.slice = 0;
    for (;; tiles.slot.advance()) {
        tiles.slot.await_full();
        const auto note = memory.works[tiles.slot.slot];
        if (!note.exists)
            return;
        const auto hold = [&](int round) {
            const int group = group_of(consumer, round);
            tiles.resident = ptx::shared_address(memory.resident[tiles.slot.slot][group]);
            return group;
        };
        const auto begin = [&](int round) {
            const int row = hold(round) * BOX + threadIdx.x / 32 % 4 * 16 + lane_index() / 4;
            tiles.logsumexp = &memory.logsumexp[tiles.slot.slot][row];
            return collected_rows<Job>(
                job, work{note.item.batch, note.item.head, note.item.row + row, 0}, tiles);
        };
        collected_rows<Job> passes[] = {begin(0), begin(rounds - 1)};
        for (bool more = note.has_tiles; more; tiles.stage.advance()) {
            const tile whole = tiles.look();
            more = !tiles.is_last;
            UNROLL
            for (int round = 0; round < rounds; round++) {
                const tile in = {whole.head, whole.column, whole.sights >> 2 * hold(round)};
                if (in.sights & SOME_SHOWN)
                    passes[round].step(tiles, in, all.factors[consumer], handed);
            }
            tiles.stage.release();
        }
        tiles.slot.release();
        UNROLL
        for (int round = 0; round < rounds; round++)
            passes[round].finish(tiles);
    }
}

/* Starts reading what earlier works have stored there. */
template <typename Element>
INLINE void read_stored(u32 (&pairs)[BOX / 4], const destination<Element> &from)
{
    UNROLL
    for (int i = 0; i < BOX / 2; i += 2) {
        const int row = lane_index() / 4 + 8 * half_of(i);
        const Element *const pair = from.row(row) + quad_column() + offset_of(i);
        pairs[i / 2] = from.has(row, offset_of(i)) ? *(const u32 *)pair : 0;
    }
}

template <typename Job>
struct collector {
    using element = typename Job::element;

    const Job &job;
    collected_memory<Job> &all;
    turn<Job::slots> slot = all.tiles.work_ring;
    turn<Job::stages> stage = all.tiles.tile_ring;
    u32 laps = 0; /* a bit for each consumer */

    METHOD void run()
    {
        for (;; slot.advance()) {
            slot.await_full();
            const auto note = all.tiles.works[slot.slot];
            if (!note.exists)
                return;
            for (bool more = note.has_tiles; more; stage.advance()) {
                stage.await_full();
                const tile in = all.tiles.tiles[stage.slot].in;
                stage.release();
                more = in.sights & MORE_TILES;
                collect(note.item, in);
            }
            slot.release();
        }
    }

    /* Gradient 0 is the keys', and 1 the values'. */
    METHOD destination<element> place_of(int gradient, const work &item, const tile &in) const
    {
        const tensor<element> &to = gradient ? job.dv : job.dk;
        return {to.row(item.batch, item.head, 0), to.row_stride,
                int(in.column + threadIdx.x / 32 % 4 * 16), to.data ? job.keys : 0,
                gradient ? job.value_size : job.key_size};
    }

    METHOD void collect(const work &item, const tile &in)
    {
        const f32 factors[] = {gradient_scale(job), job.keep_scale};
        f32 sums[2][BOX / 2] = {};
        u32 stored[2][BOX / 4] = {};
        if (Job::chained && works_before(in.sights)) {
            read_stored(stored[0], place_of(0, item, in));
            read_stored(stored[1], place_of(1, item, in));
        }
#pragma unroll 1
        for (int i = 0; i < Job::groups; i++)
            if (in.sights >> 2 * group_of(i % 2, i / 2) & SOME_SHOWN)
                add_group(sums, i % 2, group_of(i % 2, i / 2));
        UNROLL
        for (int n = 0; n < 2; n++) {
            UNROLL
            for (int i = 0; i < BOX / 2; i++)
                sums[n][i] = fma(sums[n][i], factors[n],
                                 widen(element{(u16)(stored[n][i / 2] >> i % 2 * 16)}));
            store_in_lines(place_of(n, item, in), sums[n], {1, 1},
                           all.tiles.outgoing[threadIdx.x / 32 - 4]);
        }
        __syncwarp();
        if (Job::chained && in.sights & FOLLOWED && lane_index() == 0)
            ptx::increment_releasing(additions_of(job, item.batch, in));
    }

    METHOD void add_group(f32 (&sums)[2][BOX / 2], int consumer, int group)
    {
        turn<1> handed = all.handed[consumer];
        handed.lap = laps >> consumer & 1;
        laps ^= 1 << consumer;
        const u32 rows = ptx::shared_address(all.tiles.resident[slot.slot][group]);
        handed.await_full();
        ptx::pin_registers(sums[0]);
        ptx::pin_registers(sums[1]);
        ptx::wgmma_fence();
        UNROLL
        for (int n = 0; n < 2; n++)
            add_over_rows<element>(sums[n], ptx::shared_address(all.factors[consumer][n]),
                                   rows + all.tiles.offset(n, BOX));
        ptx::wgmma_commit();
        ptx::wgmma_wait<0>();
        ptx::pin_registers(sums[0]);
        ptx::pin_registers(sums[1]);
        handed.release();
    }
};

template <typename Job>
INLINE void run_short_hopper(const Job &job, const tensor_map *maps, void *shared)
{
    static_assert(Job::consumers == 3 && (Job::groups == 2 || Job::groups == 4));
    static_assert(Job::columns == BOX && Job::key_width == BOX && Job::value_width == BOX);
    auto &all = aligned_memory<collected_memory<Job>, Job>(shared);
    if (threadIdx.x == 0) {
        all.handed[0].initialize(4, 4);
        all.handed[1].initialize(4, 4);
        all.tiles.initialize();
    }
    __syncthreads();

    /* Every warpgroup starts with 128 registers. */
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
    if (warp < 4) {
        ptx::registers_decrease<(Job::has_score ? 24 : 40)>();
        if (warp == 0)
            producer<query_gradient<Job>, Job>{job, maps, all.tiles}.run();
    } else if (warp < 8) {
        ptx::registers_decrease<120>();
        collector<Job>{job, all}.run();
    } else {
        ptx::registers_increase<(Job::has_score ? 184 : 176)>();
        consume_rows(job, all, warp / 4 - 2);
    }
}

} // namespace attention

#endif
