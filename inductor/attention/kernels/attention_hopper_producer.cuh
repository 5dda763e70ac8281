/* The producer of attention_hopper.cuh, which picks works and tiles and has them fetched. */
#ifndef REEL_ATTENTION_HOPPER_PRODUCER_CUH
#define REEL_ATTENTION_HOPPER_PRODUCER_CUH

#include "attention_hopper_memory.cuh"

namespace attention
{

template <typename Pass, typename Job>
struct producer {
    static constexpr bool keyed = Pass::rows_are_keys;
    using layout = hopper_memory<Pass, Job>;
    using shape = frame<Job, keyed>;

    const Job &job;
    const tensor_map *maps;
    layout &memory;
    turn<Job::slots> slot = {memory.work_ring};
    turn<Job::stages> stage = {memory.tile_ring};
    turn<Job::overlaps ? Job::stages : 1> values = {memory.value_ring};
    tile unvalued = {}; /* with Job::overlaps, a tile of which only the keys have been sent */

    METHOD void run()
    {
        const u32 count = shape::work_count(job);
        for (u32 index = Job::chained ? next_ticket(count) : blockIdx.x; index < count;
             index = next_ticket(count))
            send_work(shape::work_at(job, index), index == blockIdx.x);
        ptx::launch_dependents();
        slot.await_empty();
        if (lane_index() == 0) {
            memory.works[slot.slot].exists = false;
            ptx::mbarrier_arrive(slot.full());
        }
    }

    METHOD void send_work(work item, bool is_first)
    {
        /* Against the kernel before, whose last results are still in L2. */
        if (!layout::measures && !Job::sums_queries)
            item.batch = job.batches - 1 - item.batch;
        tile_cursor<Job, keyed> cursor(job, item);
        tile in = cursor.next(job, item);
        const bool has_tiles = in.sights;
        const auto send_next_tile = [&] {
            const tile next = cursor.next(job, item);
            in.sights |= next.sights ? MORE_TILES : 0;
            send_tile(item.batch, in);
            in = next;
        };
        /* Where the rows must wait for the last work's, they and a tile set out early. */
        if (Job::early_start && has_tiles && !is_first) {
            UNROLL
            for (int n = 0; n < layout::residents; n++)
                prefetch_rows(item, n);
            send_next_tile();
        }
        send_rows(item, has_tiles);
        while (in.sights)
            send_next_tile();
        send_values(item.batch);
    }

    /* Every block's last ticket is refused, and the counter ends at 0. A block's number is its
     * first ticket, unless works wait for earlier ones, whose blocks must then be known to have
     * begun. */
    METHOD u32 next_ticket(u32 count) const
    {
        const u32 drawn = Job::chained ? count + gridDim.x : count;
        const u32 ticket = lane_index() == 0 ? atomicInc(job.tickets, drawn - 1) : 0;
        return (Job::chained ? 0 : gridDim.x) + __shfl_sync(ALL_LANES, ticket, 0);
    }

    /* The last work to come leaves the count at 0. */
    METHOD void await_works_before(int batch, const tile &in) const
    {
        if (lane_index() == 0 && works_before(in.sights)) {
            u32 *const additions = additions_of(job, batch, in);
            while (ptx::load_acquiring(additions) != 4 * works_before(in.sights))
                __nanosleep(50);
            if (!(in.sights & FOLLOWED))
                *additions = 0;
        }
        __syncwarp();
    }

    /* The map's box has that many rows. */
    template <int Rows>
    INLINE void fetch(u32 to, const void *map, u32 barrier, int width, int batch, int head, int row)
    {
        UNROLL
        for (int column = 0; column < width; column += BOX)
            ptx::tma_load(to + 2 * column * Rows, map, barrier, column, row, head, batch);
    }

    METHOD void prefetch_rows(const work &item, int operand) const
    {
        if (!ptx::elect_one())
            return;
        UNROLL
        for (int column = 0; column < layout::width(operand); column += BOX) {
            UNROLL
            for (int row = 0; row < Job::groups * BOX; row += BOX)
                ptx::tma_prefetch(maps + 2 + operand, column, item.row + row, item.head,
                                  item.batch);
        }
    }

    METHOD void send_rows(const work &item, bool has_tiles)
    {
        f32 logsumexp[2 * Job::groups];
        if constexpr (layout::measures) {
            /* The first row may be negative. Given each row as a 32-bit index, CUDA 13.0 widens the
             * first without its sign, and adds to that. */
            const int row = item.row + lane_index();
            const f32 *const first = logsumexp_of(job, item.batch, item.head) + (i64)row;
            UNROLL
            for (int i = 0; i < 2 * Job::groups; i++)
                logsumexp[i] =
                    (u32)(row + 32 * i) < (u32)job.queries ? first[32 * i] : -F32_INFINITY;
        }
        slot.await_empty();
        if (ptx::elect_one()) {
            UNROLL
            for (int group = 0; group < Job::groups; group++) {
                const u32 to = ptx::shared_address(memory.resident[slot.slot][group]);
                UNROLL
                for (int n = 0; n < layout::residents; n++)
                    fetch<BOX>(to + layout::offset(n, BOX), maps + 2 + n, slot.full(),
                               layout::width(n), item.batch, item.head, item.row + group * BOX);
            }
            memory.works[slot.slot] = {item, true, has_tiles};
        }
        if constexpr (layout::measures && !Job::holds_output)
            prefetch_rows(item, 2);
        if constexpr (layout::measures) {
            UNROLL
            for (int i = 0; i < 2 * Job::groups; i++)
                memory.logsumexp[slot.slot][32 * i + lane_index()] = logsumexp[i];
        }
        publish(slot, sizeof memory.resident[0]);
    }

    METHOD void send_tile(int batch, const tile &in)
    {
        constexpr int operands = Job::overlaps ? 1 : 2;
        constexpr u32 statistics_bytes = keyed ? sizeof memory.statistics[0] : 0;
        const int head = keyed ? in.head : in.head / (job.heads / job.key_heads);
        const u32 to = ptx::shared_address(memory.streamed[stage.slot]);
        stage.await_empty();
        if (ptx::elect_one()) {
            UNROLL
            for (int n = 0; n < operands; n++)
                fetch<Job::columns>(to + layout::offset(n, Job::columns), maps + n, stage.full(),
                                    layout::width(n), batch, head, in.column);
            for (int which = 0; keyed && which < STATISTICS; which++)
                ptx::bulk_load(ptx::shared_address(memory.statistics[stage.slot][which]),
                               statistics_of(job, batch, head, which) + in.column, stage.full(),
                               statistics_bytes / STATISTICS);
            memory.tiles[stage.slot].in = in;
        }
        if constexpr (Job::has_dropout) {
            UNROLL
            for (int done = 0; done < Job::columns; done += 32)
                if (done + lane_index() < Job::columns)
                    memory.words[stage.slot][done + lane_index()] =
                        dropout_word<!keyed>(job, batch, in.head, in.column + done + lane_index());
        }
        if constexpr (Job::chained && !keyed)
            await_works_before(batch, in);
        publish(stage, layout::offset(operands, Job::columns) + statistics_bytes);
        send_values(batch);
        unvalued = in;
    }

    METHOD void send_values(int batch)
    {
        if (!Job::overlaps || !unvalued.sights)
            return;
        const u32 to = ptx::shared_address(memory.streamed[values.slot]);
        const int head = unvalued.head / (job.heads / job.key_heads);
        values.await_empty();
        if (ptx::elect_one())
            fetch<Job::columns>(to + layout::offset(1, Job::columns), maps + 1, values.full(),
                                layout::width(1), batch, head, unvalued.column);
        publish(values, 2 * Job::columns * Job::value_width);
        unvalued.sights = 0;
    }

    /* Bytes may arrive before they are expected: the phase cannot end without this arrival. */
    template <int Slots>
    INLINE void publish(turn<Slots> &filled, u32 bytes)
    {
        __syncwarp();
        if (lane_index() == 0)
            ptx::mbarrier_arrive_expect(filled.full(), bytes);
        filled.advance();
    }
};

} // namespace attention

#endif
