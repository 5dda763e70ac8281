/* Attention on sm_90a. A block stays on its multiprocessor and takes work by ticket. One warp, the
 * producer, decides what comes next and has the copy engine fetch it; Job::groups warpgroups each
 * own 64 rows and multiply with wgmma, so that one's softmax overlaps another's products. */
#ifndef REEL_ATTENTION_HOPPER_CUH
#define REEL_ATTENTION_HOPPER_CUH

#include "attention_passes.cuh"
#include "ptx_hopper.cuh"

namespace attention
{

/* Over [batch, head, row, head size], with boxes BOX wide and a 128-byte swizzle. A kernel takes
 * those of its two streamed operands, whose boxes have a tile's rows, and then those of its
 * resident ones, which have a group's. The queries' gradient has the output as a third. */
struct alignas(64) tensor_map {
    u8 opaque[128];
};

constexpr int BOX = 64, ROW_BYTES = 2 * BOX, ATOM_BYTES = 8 * ROW_BYTES;

constexpr int ADDERS = 3; /* the warps beside the producer; see attention_long_hopper.cuh */

/* Slots in shared memory that the producer fills and the consumers empty, in turn. */
template <int Slots>
struct ring {
    u64 full[Slots], empty[Slots];

    METHOD void initialize(int filling_warps, int emptying_warps)
    {
        for (int i = 0; i < Slots; i++) {
            ptx::mbarrier_init(ptx::shared_address(full + i), filling_warps);
            ptx::mbarrier_init(ptx::shared_address(empty + i), emptying_warps);
        }
    }
};

/* A warp's place in a ring. */
template <int Slots>
struct turn {
    u32 barriers; /* the ring's address */
    int slot = 0;
    u32 lap = 0;

    METHOD turn(const ring<Slots> &in) : barriers(ptx::shared_address(&in))
    {
    }

    METHOD u32 full() const
    {
        return barriers + sizeof(u64) * slot;
    }

    METHOD u32 empty() const
    {
        return full() + sizeof(u64) * Slots;
    }

    METHOD void await_empty() const
    {
        ptx::mbarrier_wait(empty(), lap ^ 1);
    }

    METHOD void await_full() const
    {
        ptx::mbarrier_wait(full(), lap);
    }

    INLINE void arrive(u32 barrier)
    {
        __syncwarp();
        if (ptx::elect_one())
            ptx::mbarrier_arrive(barrier);
    }

    METHOD void fill() const
    {
        arrive(full());
    }

    METHOD void release() const
    {
        arrive(empty());
    }

    METHOD void advance()
    {
        lap ^= slot == Slots - 1;
        slot = slot == Slots - 1 ? 0 : slot + 1;
    }

    METHOD void pass()
    {
        release();
        advance();
    }
};

/* Set in a tile's sights if another of the same work follows. */
constexpr u32 MORE_TILES = 1U << 31;
constexpr u32 NEVER_SET = 1U << 30;

/* An operand lies in slabs of BOX columns, each with all its rows. */
template <typename Pass, typename Job>
struct hopper_memory {
    static constexpr bool measures = Pass::residents == 2 && !Pass::rows_are_keys;
    static constexpr int residents = Pass::residents + Job::holds_output;
    static constexpr int resident_width = Job::key_width + (residents - 1) * Job::value_width;

    struct alignas(16) work_note {
        work item;
        bool exists, has_tiles;
    };
    struct alignas(16) tile_note {
        tile in;
    };

    u16 resident[Job::slots][Job::groups][BOX * resident_width];
    u16 streamed[Job::stages][Job::columns * (Job::key_width + Job::value_width)];
    uint4 outgoing[4 * Job::consumers * (Job::sums_queries ? 2 : 1)][16][8];
    f32 statistics[Job::stages][STATISTICS][Job::columns];
    u32 words[Job::stages][Job::has_dropout ? Job::columns : 2];
    f32 logsumexp[Job::slots][measures ? Job::groups * BOX : 1];
    work_note works[Job::slots];
    tile_note tiles[Job::stages];
    ring<Job::slots> work_ring;
    ring<Job::stages> tile_ring;
    ring<Job::overlaps ? Job::stages : 1> value_ring;

    METHOD void initialize()
    {
        work_ring.initialize(1, 4 * Job::consumers + (Job::sums_queries ? ADDERS : 0));
        tile_ring.initialize(1, 4 * Job::consumers);
        if constexpr (Job::overlaps)
            value_ring.initialize(1, 4 * Job::consumers);
        ptx::fence_mbarrier_init();
    }

    INLINE constexpr int width(int operand)
    {
        return operand ? Job::value_width : Job::key_width;
    }

    INLINE constexpr int depth(int operand)
    {
        return operand ? Job::value_depth : Job::key_depth;
    }

    /* In bytes from operand 0, where operands have `rows` rows. */
    INLINE constexpr int offset(int operand, int rows)
    {
        return operand ? 2 * rows * (Job::key_width + (operand - 1) * Job::value_width) : 0;
    }
};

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

/* The `Tiles` of attention_passes.cuh. The first Job::in_registers resident operands are read only
 * once, which spares shared memory's bandwidth. */
template <typename Pass, typename Job>
struct hopper_tiles {
    using element = typename Job::element;
    using layout = hopper_memory<Pass, Job>;
    static constexpr int count = Job::columns / 2, pieces = Job::columns / 16;

    struct packed {
        u32 at[Job::columns / 16][4];
    };
    struct piece {
        u32 at[4];
        int index;
    };

    const layout &memory;
    turn<Job::slots> slot = {memory.work_ring};
    turn<Job::stages> stage = {memory.tile_ring};
    turn<Job::stages> next_stage = stage; /* with Job::looks_ahead, and what it holds */
    tile next_tile;
    int group;
    u32 resident, streamed;
    int slice;
    bool never, is_last;
    uint4 (*outgoing)[16][8];
    const f32 *logsumexp;
    const f32 (*statistics)[Job::columns];
    const u32 *words;
    u32 held[Pass::residents]
            [(Job::key_width > Job::value_width ? Job::key_width : Job::value_width) / 16][4];

    METHOD hopper_tiles(const layout &memory, int group) : memory(memory), group(group)
    {
    }

    /* This warp's rows of a resident operand, from column k to k + 16. */
    METHOD void read_resident(u32 (&to)[4], int operand, int k) const
    {
        const int lane = lane_index(), row = threadIdx.x / 32 % 4 * 16 + lane % 16;
        const int chunk = (k % BOX / 8 + lane / 16) ^ row % 8;
        ptx::ldmatrix(to, resident + layout::offset(operand, BOX) + k / BOX * BOX * ROW_BYTES +
                              row * ROW_BYTES + 16 * chunk);
    }

    METHOD void hold_residents()
    {
        UNROLL
        for (int n = 0; n < Job::in_registers; n++) {
            UNROLL
            for (int k = 0; k < layout::depth(n); k += 16)
                read_resident(held[n][k / 16], n, k);
        }
    }

    /* 16 bytes of one of this thread's rows. */
    METHOD uint4 resident_chunk(int operand, int half, int column) const
    {
        const int row = threadIdx.x / 32 % 4 * 16 + lane_index() / 4 + 8 * half;
        const int chunk = column % BOX / 8 ^ row % 8;
        const char *const first = (const char *)&memory + (resident - ptx::shared_address(&memory));
        return *(const uint4 *)(first + layout::offset(operand, BOX) +
                                (column / BOX * BOX + row) * ROW_BYTES + 16 * chunk);
    }

    /* The output comes from global memory where shared memory has no room for it. Odd rows take a
     * slab's halves in the other order, so that they meet other banks. */
    METHOD void measure_rows(const Job &job, const work &item,
                             f32 (&statistic)[2][STATISTICS]) const
    {
        f32 dot[2] = {};
        UNROLL
        for (int i = 0; i < Job::value_width / 16; i++) {
            const int half = i % 2, row = item.row + 8 * half;
            const int column = (i / 2 ^ lane_index() / 4 % 2) * 32 + 4 * quad_column();
            const uint4 gradient = resident_chunk(1, half, column);
            uint4 out = {};
            if constexpr (Job::holds_output)
                out = resident_chunk(2, half, column);
            else if ((u32)row < (u32)job.queries && column < job.value_size)
                out = *(const uint4 *)(job.out.row(item.batch, item.head, row) + column);
            dot[half] = add_dot<element>(dot[half], gradient, out);
        }
        UNROLL
        for (int half = 0; half < 2; half++) {
            const f32 shift = statistic[half][SHIFT] = shift_of<Job>(logsumexp[8 * half]);
            statistic[half][DELTA] = delta_of(job, item.batch, item.head, item.row + 8 * half,
                                              shift, quad_sum(dot[half]));
        }
    }

    template <int Operand>
    METHOD void multiply(f32 (&s)[count])
    {
        /* ptxas 13.0 reuses the registers of a wgmma's left operand even if the loop's next round
         * needs them, unless that round may also write them. */
        if (Operand == 0 && __builtin_expect(never, false))
            hold_residents();
        const u64 left = ptx::wgmma_descriptor(resident, 16, ATOM_BYTES);
        const u64 right = ptx::wgmma_descriptor(streamed, 16, ATOM_BYTES);
        ptx::wgmma_fence();
        UNROLL
        for (int k = 0; k < layout::depth(Operand); k += 16) {
            const u64 b = right + slab_offset(Operand, Job::columns, k) / 16;
            if constexpr (Operand < Job::in_registers)
                ptx::wgmma_rs<element, false>(s, held[Operand][k / 16], b, k > 0);
            else
                ptx::wgmma_ss<element, false, false>(s, left + slab_offset(Operand, BOX, k) / 16, b,
                                                     k > 0);
        }
        ptx::wgmma_commit();
    }

    /* Only multiplications read the rows, so the next work's can be on their way. */
    METHOD void hand_over() const
    {
        if (Job::early_start && is_last)
            slot.release();
    }

    INLINE constexpr int slab_offset(int operand, int rows, int column)
    {
        return layout::offset(operand, rows) + column / BOX * rows * ROW_BYTES + column % BOX * 2;
    }

    METHOD packed weights(const f32 (&s)[count]) const
    {
        packed words;
        UNROLL
        for (int i = 0; i < count; i += 2)
            words.at[i / 8][i / 2 % 4] = pack<element>(s[i], s[i + 1]);
        return words;
    }

    INLINE void hold(packed &weights)
    {
        UNROLL
        for (int k = 0; k < Job::columns; k += 16)
            ptx::pin_registers(weights.at[k / 16]);
    }

    METHOD piece piece_of(const f32 (&s)[count], int index) const
    {
        piece made = {{}, index};
        UNROLL
        for (int i = 0; i < 4; i++)
            made.at[i] = pack<element>(s[8 * index + 2 * i], s[8 * index + 2 * i + 1]);
        ptx::pin_registers(made.at);
        return made;
    }

    /* For the 16 columns of the tile from column k on. */
    template <int Operand, int Count>
    METHOD void add_product(f32 (&sum)[Count], const u32 (&weights)[4], int k) const
    {
        const u32 first = streamed + slice * (2 * Count / BOX) * Job::columns * ROW_BYTES;
        const u64 right = ptx::wgmma_descriptor(first, Job::columns * ROW_BYTES, ATOM_BYTES);
        const int offset = layout::offset(Operand, Job::columns) + k * ROW_BYTES;
        ptx::wgmma_rs<element, true>(sum, weights, right + offset / 16, true);
    }

    template <int Operand, int Count>
    METHOD void accumulate(f32 (&sum)[Count], packed &weights) const
    {
        ptx::pin_registers(sum);
        hold(weights);
        ptx::wgmma_fence();
        UNROLL
        for (int k = 0; k < Job::columns; k += 16)
            add_product<Operand>(sum, weights.at[k / 16], k);
        ptx::wgmma_commit();
    }

    /* One fence serves both products of a piece, and all pieces make one group. */
    template <int Operand, int Count>
    METHOD void accumulate(f32 (&sum)[Count], const piece &weights) const
    {
        if (Operand == 1 || !Pass::rows_are_keys)
            ptx::wgmma_fence();
        add_product<Operand>(sum, weights.at, 16 * weights.index);
        if (Operand == 0 && weights.index == pieces - 1)
            ptx::wgmma_commit();
    }

    template <int Pending, typename... Results>
    METHOD void wait(Results &...results) const
    {
        ptx::wgmma_wait<Pending>();
        (ptx::pin_registers(results), ...);
    }

    template <int Count>
    METHOD void store(const destination<element> &to, const f32 (&values)[Count],
                      const f32 (&factors)[2]) const
    {
        store_in_lines(to, values, factors, *outgoing);
    }

    /* Waits for the stage, and returns its tile as this group sees it. */
    METHOD tile look()
    {
        stage.await_full();
        return open(memory.tiles[stage.slot].in);
    }

    /* The last products of a narrow head's tile are too short to hide this. */
    METHOD void look_ahead()
    {
        if constexpr (Job::looks_ahead) {
            next_stage = stage;
            next_stage.advance();
            if (!is_last)
                next_stage.await_full();
            next_tile = memory.tiles[next_stage.slot].in; /* unused after the last */
        }
    }

    /* Leaves `in` alone after a work's last tile. */
    METHOD void move_on(tile &in)
    {
        if constexpr (Job::looks_ahead)
            stage = next_stage;
        else
            stage.advance();
        if (!is_last)
            in = Job::looks_ahead ? open(next_tile) : look();
    }

    METHOD tile open(tile in)
    {
        never = in.sights & NEVER_SET;
        is_last = !(in.sights & MORE_TILES);
        in.sights >>= 2 * group;
        streamed = ptx::shared_address(memory.streamed[stage.slot]);
        statistics = memory.statistics[stage.slot];
        words = memory.words[stage.slot];
        return in;
    }
};

/* Lays a warp's 16 rows as the copy engine would have. */
INLINE void leave_rows(uint4 (&to)[16][8], const u32 (&words)[BOX / 16][4])
{
    const int lane = lane_index();
    const u32 own = ptx::shared_address(&to[lane % 16][lane / 16 ^ lane % 8]);
    UNROLL
    for (int i = 0; i < BOX / 16; i++)
        ptx::stmatrix(own ^ i * 32, words[i]);
}

/* Starts adding the transpose of `factors` times `rows` to `sum`, where both have BOX rows. */
template <typename Element, int Count>
INLINE void add_over_rows(f32 (&sum)[Count], u32 factors, u32 rows, bool keeps_sum = true)
{
    const u64 left = ptx::wgmma_descriptor(factors, BOX * ROW_BYTES, ATOM_BYTES);
    const u64 right = ptx::wgmma_descriptor(rows, BOX * ROW_BYTES, ATOM_BYTES);
    UNROLL
    for (int k = 0; k < BOX; k += 16)
        ptx::wgmma_ss<Element, true, true>(sum, left + k * ROW_BYTES / 16,
                                           right + k * ROW_BYTES / 16, keeps_sum || k > 0);
}

/* The next tile is looked up while products of this one run. */
template <typename Pass, typename Tiles, typename Step, typename Skip>
INLINE void walk_tiles(Pass &pass, Tiles &tiles, Step step, Skip skip)
{
    tile in = tiles.look();
    for (bool more = true; more;) {
        const auto current = tiles.stage;
        more = !tiles.is_last;
        if (in.sights & SOME_SHOWN) {
            step(in);
            tiles.move_on(in);
            pass.settle(tiles);
        } else {
            tiles.look_ahead();
            skip();
            tiles.move_on(in);
        }
        current.release();
    }
}

template <typename Pass, typename Job>
INLINE void consume(const Job &job, hopper_memory<Pass, Job> &memory, int group)
{
    constexpr bool frees_rows_at_once = Job::in_registers == Pass::residents;
    turn<Job::slots> slot = memory.work_ring;
    turn<Job::stages> stage = memory.tile_ring;
    const int row = group * BOX + threadIdx.x / 32 % 4 * 16 + lane_index() / 4;
    for (;; slot.advance()) {
        slot.await_full();
        auto note = memory.works[slot.slot];
        if (!note.exists)
            return;
        hopper_tiles<Pass, Job> tiles(memory, group);
        tiles.slot = slot;
        tiles.stage = stage;
        tiles.resident = ptx::shared_address(memory.resident[slot.slot][group]);
        tiles.logsumexp = memory.logsumexp[slot.slot] + (memory.measures ? row : 0);
        tiles.outgoing = &memory.outgoing[threadIdx.x / 32 - 4];
        note.item.row += row;
        tiles.slice = note.item.slice = Job::slices > 1 ? note.item.slice : 0;
        Pass pass(job, note.item, tiles);
        tiles.hold_residents();
        if constexpr (frees_rows_at_once)
            slot.release();
        if constexpr (Job::overlaps) {
            if (note.has_tiles)
                pass.walk(tiles);
        } else if (note.has_tiles) {
            walk_tiles(
                pass, tiles, [&](const tile &in) { pass.step(tiles, in); },
                [&] { tiles.hand_over(); });
        }
        if (!frees_rows_at_once && !(Job::early_start && note.has_tiles))
            slot.release();
        stage = tiles.stage;
        pass.finish(tiles);
    }
}

template <int Count>
INLINE void prefetch_maps(const tensor_map (&maps)[Count])
{
    if (threadIdx.x < Count)
        ptx::tma_prefetch_map(maps + threadIdx.x);
}

template <typename Memory, typename Job>
INLINE Memory &aligned_memory(void *shared)
{
    static_assert(sizeof(Memory) + ATOM_BYTES <= Job::shared_bytes);
    return *(Memory *)((char *)shared + (-ptx::shared_address(shared) & (ATOM_BYTES - 1)));
}

/* A block has Job::groups + 1 warpgroups. */
template <typename Pass, typename Job>
INLINE void run_hopper(const Job &job, const tensor_map *maps, void *shared)
{
    static_assert(Job::group_rows == BOX && Job::groups <= 4);
    static_assert(Job::slices == 1 || (Job::key_slice % BOX == 0 && Job::value_slice % BOX == 0));
    static_assert(Job::stages > 1, "a stage is held while the next is awaited");
    static_assert(!Pass::rows_are_keys || Job::columns == CELL, "statistics come in whole cells");
    auto &memory = aligned_memory<hopper_memory<Pass, Job>, Job>(shared);
    if (threadIdx.x == 0)
        memory.initialize();
    __syncthreads();

    /* What a block starts with, the producer's warpgroup gives up to the others. */
    constexpr int warpgroups = Job::groups + 1, pool = 512 / warpgroups / 8 * 8 * warpgroups;
    constexpr int kept = Job::groups == 2 ? 40 : 32, taken = (pool - kept) / Job::groups / 8 * 8;
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
    if (warp < 4) {
        if constexpr (Job::groups > 1)
            ptx::registers_decrease<kept>();
        if (warp == 0)
            producer<Pass, Job>{job, maps, memory}.run();
    } else {
        if constexpr (Job::groups > 1)
            ptx::registers_increase<taken>();
        consume<Pass>(job, memory, warp / 4 - 1);
    }
}

} // namespace attention

#endif
