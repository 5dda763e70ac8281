/* Runs a rider on a warp's 16 rows of a gradient, as they leave its registers: the derivative of a
 * rotary embedding, say, or of a head's norm. Needs sm_90.
 *
 * Riders are those of matmul_riders.cuh, over a matrix with a row for each position and the heads
 * side by side. Here they may also read whole tensors and add up columns, so they have:
 *
 *     void prefetch(int row, int stretch, int column) const;  // asks L2 for what is no table
 *     static constexpr int totals;  // if there are any, `apply` adds to its last argument
 *     void clear_totals() const;    // for a whole block, before its first barrier
 *     void store_total(int block, int stretch, int column, int number, f32 total) const;  // adds
 */
#ifndef REEL_ATTENTION_RIDERS_CUH
#define REEL_ATTENTION_RIDERS_CUH

#include "attention_fragment.cuh"
#include "loops.cuh"

namespace attention
{

/* A subtile holds a stretch of 8 rows, with 64 columns to a line. */
template <typename Element, u32 Reach>
struct staged_row {
    const uint4 (&subtile)[16][8];
    u32 row;

    METHOD packed<Element, 8> operator()(u32 column) const
    {
        return (const packed<Element, 8> &)
            subtile[column % Reach / 64 * 8 + row][(column / 8 ^ row) % 8];
    }
};

template <typename Rider, int Stretches>
struct riding {
    static constexpr int reach = Rider::reach, across = reach / 16, down = 32 / across;
    static constexpr int calls = 16 / down;
    /* So many calls have their operands on the way. More would hold up the other warps' first. */
    static constexpr int together = sizeof(typename Rider::operands) <= 48 * sizeof(u32) ? 2 : 1;

    const Rider &rider;

    /* The warp's first row among all, and the last of its 16 that exists. That is negative if none
     * does. */
    struct strip {
        int top, last;
    };

    /* The shuffle tells the compiler that the warp branches as one. Otherwise the loop over the
     * tiles loses its uniform registers. */
    template <typename Pass>
    INLINE strip strip_of(const Pass &pass)
    {
        const int rows = Pass::shape::rows(pass.job),
                  top = __shfl_sync(ALL_LANES, pass.item.row, 0);
        const int last = rows % 16 ? min(rows - 1 - top, 15) : 15;
        return {pass.item.batch * rows + top, (u32)top < (u32)rows ? last : -1};
    }

    template <typename Pass>
    METHOD void prefetch(const Pass &pass) const
    {
        const strip own = strip_of(pass);
        for (int i = 0; own.last >= 0 && i < Stretches; i++)
            rider.prefetch(own.top + min(lane_index() % 16, own.last),
                           pass.item.head * Stretches + i, lane_index() / 16 * reach / 4);
    }

    template <typename Pass, typename Tiles>
    METHOD void run(const Pass &pass, const Tiles &tiles, const f32 (&sums)[Stretches * reach / 2],
                    f32 factor) const
    {
        using element = typename Tiles::element;
        const strip own = strip_of(pass);
        if (own.last < 0)
            return;
        u32 words[Stretches][2][reach / 32][4];
        UNROLL
        for (int i = 0; i < Stretches * reach / 2; i += 2)
            words[2 * i / reach][half_of(i)][i % (reach / 2) / 16][i / 4 % 4] =
                pack<element>(sums[i] * factor, sums[i + 1] * factor);
        UNROLL
        for (int i = 0; i < Stretches; i++)
            run_stretch<element>(own, pass.item.head * Stretches + i, words[i], *tiles.outgoing);
    }

    INLINE void stage(uint4 (&subtile)[16][8], const u32 (&words)[reach / 32][4])
    {
        const int lane = lane_index();
        const u32 own = ptx::shared_address(&subtile[lane % 8][lane / 8 ^ lane % 8]);
        __syncwarp();
        UNROLL
        for (int i = 0; i < reach / 32; i++)
            ptx::stmatrix((own ^ i % 2 * 64) + i / 2 * sizeof subtile / 2, words[i]);
        __syncwarp();
    }

    /* A lane past the last row repeats that row, so that all take part in shuffles. */
    template <typename Element>
    METHOD void run_stretch(const strip &own, int stretch, const u32 (&words)[2][reach / 32][4],
                            uint4 (&subtile)[16][8]) const
    {
        const int lane = lane_index(), column = lane % across * 8;
        /* Rows that are read at once lie 4 apart, where the swizzle keeps them to different banks.
         */
        const int first = lane / across % 2 * (down / 2) + lane / across / 2;
        const auto row_of = [&](int call) { return min(call * down + first, own.last); };
        typename Rider::operands operands[calls];
        const auto load = [&](int call) {
            operands[call] = rider.load_ahead(own.top + row_of(call), stretch, column);
            rider.load_cached(own.top + row_of(call), stretch, column, operands[call]);
        };
        f32 totals[8][Rider::totals ? Rider::totals : 1] = {};
        UNROLL
        for (int call = 0; call < together; call++)
            load(call);
        UNROLL
        for (int call = 0; call < calls; call++) {
            if (call * down > own.last)
                break;
            if (call * down % 8 == 0)
                stage(subtile, words[call * down / 8]);
            const staged_row<Element, reach> gradient = {subtile, (u32)row_of(call) % 8};
            if constexpr (Rider::totals > 0)
                rider.apply(own.top + row_of(call), stretch, column, gradient, operands[call],
                            totals);
            else
                rider.apply(own.top + row_of(call), stretch, column, gradient, operands[call]);
            if (call + together < calls)
                load(call + together);
        }
        if constexpr (Rider::totals > 0)
            store_totals(totals, stretch, column);
    }

    /* In each round, lanes with the same columns trade half of their totals. */
    template <int Count>
    METHOD void store_totals(f32 (&totals)[8][Count], int stretch, int column) const
    {
        UNROLL
        for (int round = 0; 16 >> round >= across; round++) {
            const int distance = 16 >> round, kept = 4 >> round;
            const bool upper = threadIdx.x & distance;
            column += upper * kept;
            UNROLL
            for (int i = 0; i < 4 * Count; i++) {
                if (i / Count >= kept)
                    continue;
                const f32 low = totals[i / Count][i % Count];
                const f32 high = totals[i / Count + kept][i % Count];
                totals[i / Count][i % Count] =
                    (upper ? high : low) + __shfl_xor_sync(ALL_LANES, upper ? low : high, distance);
            }
        }
        UNROLL
        for (int i = 0; i < 8 / down * Count; i++)
            rider.store_total(blockIdx.x, stretch, column + i / Count, i % Count,
                              totals[i / Count][i % Count]);
    }
};

} // namespace attention

#endif
