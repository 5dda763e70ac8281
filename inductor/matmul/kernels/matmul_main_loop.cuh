// The main loop of matmul_hopper.cuh: a ring of stages that TMA fills and wgmma multiplies.
//
// Of Config it uses tile_m, tile_n, stages, splits, cluster, consumers and teams, and
// what describes the operands.
#ifndef REEL_MATMUL_MAIN_LOOP_CUH
#define REEL_MATMUL_MAIN_LOOP_CUH

#include "matmul.cuh"
#include "matmul_patches.cuh"
#include "ptx_hopper.cuh"

namespace matmul
{

// Operands arrive as TMA and wgmma want them: in boxes of 64 swizzled rows of 128 bytes.
constexpr int box = 64, box_bytes = box * 128;

struct alignas(64) tensor_map {
    unsigned long long opaque[16];
};

// A narrow transposed box has short rows, which wgmma reads again and again along m or n.
template <bool Transposed, int Span>
__device__ __forceinline__ auto describe_boxes(unsigned boxes)
{
    constexpr int row_bytes = Transposed ? 2 * Span : 128;
    return ptx::wgmma_descriptor<row_bytes>(boxes, row_bytes < 128 ? 0 : box_bytes, 8 * row_bytes);
}

// The k of one instruction, in the descriptors' unit of 16 bytes.
template <bool Transposed, int Span>
constexpr int quarter_of_box = Transposed ? 2 * Span : 2;

// A further product that is added to the first.
template <int K, bool ATransposed, bool BTransposed, int ASpan = box, int BSpan = box>
struct term {
    static constexpr int a_span = ASpan, b_span = BSpan;
    static constexpr bool a_transposed = ATransposed, b_transposed = BTransposed;
    static constexpr int depth = K, steps = (K + box - 1) / box;
    static constexpr int step_depth = K < box ? K : box; // past which the box holds only zeros
};

template <typename... Terms>
struct terms {
    static constexpr int steps = (0 + ... + Terms::steps);
};

// A place in the ring, with the parity of its lap.
template <int Stages>
struct ring_slot {
    unsigned parity = 0;
    int stage = 0;

    __device__ void advance()
    {
        if (++stage == Stages) {
            stage = 0;
            parity ^= 1;
        }
    }

    __device__ void skip(unsigned count)
    {
        parity ^= (stage + count) / Stages & 1;
        stage = (stage + count) % Stages;
    }
};

struct no_interlude {
    __device__ void operator()(int) const
    {
    }
};

template <typename Config, typename Problem>
struct wgmma_loop : Config {
    using a_element = typename Config::a_element;
    using b_element = typename Config::b_element;
    static constexpr bool is_scaled = sizeof(a_element) == 1;
    static constexpr bool turns_a = is_scaled && Config::a_transposed, slides = false;
    using Config::cluster, Config::consumers, Config::splits, Config::stages, Config::teams;

    static constexpr int a_boxes = Config::tile_m / box, b_boxes = Config::tile_n / box;
    static constexpr int bands = a_boxes / consumers; // of 64 rows, for each consumer
    static constexpr int stage_bytes = (a_boxes + b_boxes) * box_bytes;
    static constexpr int step_bytes = 2 * (a_boxes * Config::a_span * Config::a_filled +
                                           b_boxes * Config::b_span * Config::b_filled);
    static constexpr int bytes = stages * stage_bytes, barrier_count = 2 * stages;
    static constexpr int summers = Config::summed_terms ? 3 : 0; // warps that read a's stages too
    // Where a tile may have no steps, zeroing its sums afterwards would spill them.
    static constexpr bool starts_from_zeros = teams > 1 || Config::ragged_k;
    using accumulators = float[bands][Config::tile_n / 2];

    static_assert(Config::tile_k * sizeof(a_element) == 128 &&
                  (cluster == 1 || !Config::b_is_patches));

    const Problem *const problems;
    const unsigned base; // the address of shared memory
    const int barriers;  // where they start in it
    const unsigned lane = threadIdx.x % 32, rank = blockIdx.x % cluster;

    // The first barrier_count are its own.
    __device__ unsigned barrier(int number) const
    {
        return base + barriers + 8 * number;
    }

    __device__ unsigned loaded(int stage) const
    {
        return barrier(stage);
    }

    __device__ unsigned consumed(int stage) const
    {
        return barrier(stages + stage);
    }

    __device__ void set_up(int arrivals) const
    {
#pragma unroll
        for (int stage = 0; stage < stages; stage++) {
            ptx::mbarrier_init(loaded(stage), arrivals);
            ptx::mbarrier_init(consumed(stage), (4 * consumers + summers) * cluster);
        }
    }

    template <int Boxes, int Sharers, bool Transposed>
    __device__ void load(unsigned target, const void *map, unsigned arrival, int first, int k,
                         int batch) const
    {
#pragma unroll
        for (int i = 0; i < Boxes; i++) {
            // A transposed box of bytes spans the whole tile, and half of a step.
            const int across = is_scaled ? 0 : i * box, down = i * box - across;
            const int x = Transposed ? first + across : k,
                      y = Transposed ? k + down : first + i * box;
            if constexpr (Sharers == 1)
                ptx::tma_load(target + i * box_bytes, map, arrival, x, y, batch);
            else if (i % Sharers == rank)
                ptx::tma_load_multicast(target + i * box_bytes, map, arrival, (1 << Sharers) - 1, x,
                                        y, batch);
        }
    }

    __device__ void load_stage(unsigned a_target, unsigned arrival, const place &tile, int k) const
    {
        const tensor_map *a = &problems[tile.problem].a, *b = &problems[tile.problem].b;
        const unsigned b_target = a_target + a_boxes * box_bytes;
        const int batch = tile.batch / splits;
        if constexpr (Config::a_is_patches) {
            constexpr unsigned channels = Config::patches::channels;
            Config::patches::load(a_target, a, arrival, tile.row, k, tile.column);
            load<b_boxes, cluster, Config::b_transposed>(b_target, b, arrival, tile.column,
                                                         k % channels / box * Config::b_filled,
                                                         k / channels);
            return;
        }
        load<a_boxes, 1, Config::a_transposed>(a_target, a, arrival, tile.row, k,
                                               within_period<Config::a_period>(batch));
        if constexpr (Config::b_is_patches) {
#pragma unroll
            for (int i = 0; i < b_boxes; i++)
                Config::patches::load(b_target + i * box_bytes, b, arrival, k,
                                      tile.column + i * box, tile.row);
        } else {
            load<b_boxes, cluster, Config::b_transposed>(b_target, b, arrival, tile.column, k,
                                                         within_period<Config::b_period>(batch));
        }
    }

    // Waits for the slot to be free for one step's operands.
    __device__ void claim(const ring_slot<stages> &slot, int coming = step_bytes) const
    {
        ptx::mbarrier_wait(consumed(slot.stage), slot.parity ^ 1);
        ptx::mbarrier_arrive_expect(loaded(slot.stage), coming);
    }

    __device__ void fill(const ring_slot<stages> &slot, const place &tile, int k) const
    {
        claim(slot);
        load_stage(base + slot.stage * stage_bytes, loaded(slot.stage), tile, k);
    }

    template <typename Term>
    __device__ void fill_term(ring_slot<stages> &slot, const place &tile,
                              const tensor_map (&maps)[2]) const
    {
#pragma unroll 1
        for (int step = 0; step < Term::steps; step++, slot.advance()) {
            const unsigned target = base + slot.stage * stage_bytes, arrival = loaded(slot.stage);
            claim(slot, stage_bytes);
            load<a_boxes, 1, Term::a_transposed>(target, &maps[0], arrival, tile.row, step * box,
                                                 0);
            load<b_boxes, cluster, Term::b_transposed>(target + a_boxes * box_bytes, &maps[1],
                                                       arrival, tile.column, step * box, 0);
        }
    }

    template <typename... Terms>
    __device__ void fill_later(ring_slot<stages> &slot, const place &tile, terms<Terms...>) const
    {
        if constexpr (sizeof...(Terms) > 0) {
            const auto *maps = problems[tile.problem].later;
            (fill_term<Terms>(slot, tile, *maps++), ...);
        }
    }

    // The block must outlive the arrivals that its neighbours still send it.
    __device__ void await_neighbours(ring_slot<stages> &slot) const
    {
        for (int i = 0; cluster > 1 && i < stages; i++, slot.advance())
            ptx::mbarrier_wait(consumed(slot.stage), slot.parity ^ 1);
    }

    __device__ void release(int stage) const
    {
        if (cluster > 1 && lane < cluster)
            ptx::mbarrier_arrive_cluster(consumed(stage), lane);
        else if (cluster == 1 && lane == 0)
            ptx::mbarrier_arrive(consumed(stage));
    }

    template <typename Term>
    __device__ void multiply_stage(accumulators &sums, int stage, int member, bool accumulate) const
    {
        constexpr int a_step = quarter_of_box<Term::a_transposed, Term::a_span>;
        constexpr int b_step = quarter_of_box<Term::b_transposed, Term::b_span>;
        const unsigned tile = base + stage * stage_bytes;
        const auto left =
            describe_boxes<Term::a_transposed, Term::a_span>(tile + member * bands * box_bytes);
        const auto right =
            describe_boxes<Term::b_transposed, Term::b_span>(tile + a_boxes * box_bytes);
        ptx::wgmma_fence();
#pragma unroll
        for (int k = 0; k * 16 < Term::step_depth; k++)
#pragma unroll
            for (int band = 0; band < bands; band++)
                ptx::wgmma_ss<a_element, Term::a_transposed, Term::b_transposed, b_element>(
                    sums[band], left + band * (box_bytes / 16) + k * a_step, right + k * b_step,
                    accumulate || k > 0);
        ptx::wgmma_commit();
    }

    // A stage is released one step late, once its wgmma is known to be done.
    template <typename Term, bool First, typename Interlude = no_interlude>
    __device__ void multiply_term(accumulators &sums, ring_slot<stages> &slot, int steps,
                                  int member, int &previous, Interlude interlude = {}) const
    {
#pragma unroll 1
        for (int step = 0; step < steps; step++, slot.advance()) {
            ptx::mbarrier_wait(loaded(slot.stage), slot.parity);
            multiply_stage<Term>(sums, slot.stage, member, !First || step > 0);
            ptx::wgmma_wait<1>();
            if (!First || step > 0)
                release(previous);
            previous = slot.stage;
            interlude(step);
        }
    }

    // `interlude` gets the number of each step of the first term, while that step runs.
    template <typename... Terms, typename Interlude = no_interlude>
    __device__ void multiply(accumulators &sums, ring_slot<stages> &slot, int steps, int team,
                             int member, terms<Terms...>, Interlude interlude = {}) const
    {
        constexpr int depth = Config::a_is_patches ? Config::a_filled : box;
        using first =
            term<depth, Config::a_transposed, Config::b_transposed, Config::a_span, Config::b_span>;
        int previous = 0;
        multiply_term<first, true>(sums, slot, steps, member, previous, interlude);
        (multiply_term<Terms, false>(sums, slot, Terms::steps, member, previous), ...);
        if constexpr (teams > 1)
            ptx::barrier_arrive(2 - team, 256 * consumers);
        ptx::wgmma_wait<0>();
#pragma unroll
        for (int band = 0; band < bands; band++)
            ptx::pin_registers(sums[band]);
        if (steps > 0)
            release(previous);
        else if (!starts_from_zeros)
            memset(sums, 0, sizeof sums);
    }

    // wgmma counts as reading its accumulators, so the old sums would keep their registers all
    // through the epilogue.
    __device__ static void forget(accumulators &sums)
    {
#pragma unroll
        for (int band = 0; band < bands; band++) {
#pragma unroll
            for (float &sum : sums[band])
                sum = 0;
            ptx::pin_registers(sums[band]);
        }
    }
};

} // namespace matmul

#endif
