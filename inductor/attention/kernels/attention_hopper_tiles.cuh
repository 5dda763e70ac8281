/* The consumers' side of attention_hopper.cuh: taking tiles, and multiplying them with wgmma. */
#ifndef REEL_ATTENTION_HOPPER_TILES_CUH
#define REEL_ATTENTION_HOPPER_TILES_CUH

#include "attention_hopper_memory.cuh"

namespace attention
{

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

} // namespace attention

#endif
