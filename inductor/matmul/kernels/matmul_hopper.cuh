// The matrix product for sm_90: one resident block a multiprocessor works through a list of tiles.
//
// Its warpgroups have roles. The producer keeps a ring of stages filled by TMA. Consumers multiply;
// with two teams they take turns, so that one finishes a tile while the other has the tensor cores.
// Helpers, if there are any, take the epilogue off the consumers. Three types do the work: a
// scheduler, a main loop and the way to the epilogue.
//
// A Problem has the tensor maps `a`, `b` and, if that is stored, `product`; a pair of them for each
// later term; and the `epilogue`. Config has the types `element` and `later`, which lists the terms
// that are added to the first product, and these constants:
//     problems                    products of the same sizes whose tiles make up the list
//     a_element, b_element        types: `element`, or 8-bit reals, which come with the Problem's
//                                 two `scales`; see matmul_scaled.cuh
//     promoted_terms              their sums are promoted after every so many terms, unless 0
//     swapped                     they have changed places, so the epilogue takes the transpose
//     a_transposed, b_transposed  the operand is contiguous along m or n instead of k
//     a_period, b_period          after how many batches the operand repeats, or 0
//     a_is_patches, b_is_patches  the operand is the type `patches`. Such an a comes with a b that
//                                 has a batch for each tap, and such a b is transposed
//     a_span, b_span              how far the operand's boxes reach along m or n: 64, or 16 or 32
//                                 where it ends within that
//     a_filled, b_filled          64, or with patches the channels that a box is loaded with
//     tile_m, tile_n, tile_k      multiples of 64, and 128 bytes
//     step_m, step_n              how far tiles lie apart; see matmul_channel_groups.cuh
//     stages, shared_bytes        the length of the ring, and what the host allows for
//     consumers, teams, helpers   warpgroups that share a tile; 1 or 2; warpgroups (one team only)
//     holds                       see matmul_holding.cuh
//     cluster                     blocks, one above the other, that share their loads of b
//     group                       rows of clusters that are walked column by column
//     retraces                    every other turn goes backwards along k
//     descends                    the last tiles come first, since L2 still has their operand's
//     rows symmetric                   tiles are square, and those above the diagonal are not
//     computed
//                                 but mirrored, by one team of consumers without helpers
//     splits                      parts that k is dealt out to
//     rounds                      the product has the type `element`
//     stores_product              TMA writes the rounded product, whatever the epilogue does
//     keeps_product               and asks L2 to hold on to it
//     fused                       the epilogue does more than store the product
//     prefetches                  it asks L2 for its operands a tile ahead
//     totals, band                sums that it takes down the columns, over 16, 32 or 64 rows each;
//                                 or with a band of 1, along the rows
//     partial_totals              the last band may be short, and totals go by its number
//     carriers                    so many Problems, the first, run `riders`; see matmul_riders.cuh
//     kept                        a type: the window of columns to store and give to the epilogue
//     summed_terms                see matmul_operand_sums.cuh
//     whole_tiles                 no tile reaches past the edge of the result
//     whole_subtiles              nor does a part of 16 x 64 that starts inside it
//     ragged_k                    tiles differ in depth; see matmul_ragged.cuh
#ifndef REEL_MATMUL_HOPPER_CUH
#define REEL_MATMUL_HOPPER_CUH

#include "matmul_epilogue.cuh"
#include "matmul_holding.cuh"
#include "matmul_operand_sums.cuh"
#include "matmul_scaled.cuh"
#include "matmul_scheduler.cuh"

namespace matmul
{

template <typename Config, typename Problem, typename Scheduler = dense_scheduler<Config>,
          typename MainLoop = wgmma_loop<Config, Problem>>
struct hopper {
    using Later = typename Config::later;
    using Finisher = staged_epilogue<Config, Problem, Scheduler, MainLoop>;

    static constexpr int consumers = Config::consumers, teams = Config::teams,
                         helpers = Config::helpers, bands = MainLoop::bands;
    // Shared memory holds the ring, the staging area, and then the barriers of each.
    static constexpr int barriers = MainLoop::bytes + Finisher::bytes;
    static_assert(barriers + 8 * (MainLoop::barrier_count + Finisher::barrier_count) <=
                  Config::shared_bytes - Scheduler::bytes);

    static constexpr int warpgroups = 1 + teams * consumers + helpers;
    static constexpr int starting_registers = 512 / warpgroups / 8 * 8;
    static constexpr int producer_registers = warpgroups > 4 ? 24 : 40;
    static constexpr int spare_registers = starting_registers * warpgroups - producer_registers;
    static constexpr int consumer_registers =
        helpers ? bands * Config::tile_n / 2 + (MainLoop::slides ? 48 : 32)
                : spare_registers / (teams * consumers);
    static constexpr int helper_registers =
        (spare_registers - consumers * consumer_registers) / (helpers ? helpers : 1);

    const Problem *const problems;
    const shape size;
    unsigned char *const memory;
    const MainLoop ring = {
        wgmma_loop<Config, Problem>{{}, problems, ptx::shared_address(memory), barriers}};
    const Scheduler tiles = Scheduler::make(problems, size, memory);
    const Finisher finisher = {{}, ring, tiles, memory};

    __device__ void produce() const
    {
        ring_slot<Config::stages> slot;
        place tile;
        for (unsigned turn = 0; tiles.claim(turn, tile); turn++) {
            tiles.feed(ring, slot, tile);
            ring.fill_later(slot, tile, Later{});
        }
        ptx::launch_dependents();
        if constexpr (Scheduler::feeders > 1) { // a thread must outlive its copies
            ptx::cp_async_commit();
            ptx::cp_async_wait<0>();
        }
        ring.await_neighbours(slot);
    }

    __device__ int steps_at(unsigned turn) const
    {
        place tile = {};
        if constexpr (Config::ragged_k)
            tiles.find(turn, tile);
        return tiles.steps_of(tile);
    }

    __device__ void consume(int warp) const
    {
        const int team = warp / 4 / consumers, member = warp / 4 % consumers;
        const int first_strip = member * bands * 4 + warp % 4;
        typename MainLoop::accumulators sums;
        ring_slot<Config::stages> slot;
        place tile;
        for (unsigned turn = team; tiles.find(turn, tile); turn += teams) {
            if (!helpers && Config::rounds && turn < teams)
                finisher.template prefetch<bands, 4>(tile, first_strip);
            if constexpr (MainLoop::starts_from_zeros)
                ring.forget(sums);
            if (teams > 1 && turn > 0) {
                slot.skip(steps_at(turn - 1) + Later::steps);
                ptx::barrier_sync(1 + team, 256 * consumers);
            }
            if constexpr (MainLoop::is_scaled)
                scaled_loop<Config, Problem>{ring, team, member}.multiply(
                    sums, slot, tiles.steps_of(tile), problems[tile.problem]);
            else if constexpr (MainLoop::slides)
                ring.multiply(sums, slot, tiles.steps_of(tile), team, member, tile);
            else
                ring.multiply(sums, slot, tiles.steps_of(tile), team, member, Later{});
            finisher.finish(sums, tile, first_strip, turn);
        }
        finisher.await_stores();
    }

    __device__ void help(int warp) const
    {
        constexpr int warps = 4 * helpers, each = Finisher::strips / warps;
        place tile;
        for (unsigned turn = 0; tiles.find(turn, tile); turn++) {
            if (turn == 0)
                finisher.template prefetch<each, warps>(tile, warp);
            finisher.template drain<each, warps>(tile, warp, turn);
        }
    }

    // Two warpgroups already start with all the registers that they can use.
    template <int Wanted>
    __device__ static void set_registers()
    {
        constexpr int count = Wanted > 232 ? 232 : Wanted / 8 * 8;
        if constexpr (warpgroups > 2 && count > starting_registers)
            ptx::registers_increase<count>();
        else if constexpr (warpgroups > 2 && count < starting_registers)
            ptx::registers_decrease<count>();
    }

    // Returns the thread's warp.
    __device__ int set_up() const
    {
        // The shuffle tells the compiler that the value is the same across the warp.
        const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
        if (threadIdx.x == 0) {
            ptx::tma_prefetch_map(&problems->a);
            ptx::tma_prefetch_map(&problems->b);
            if constexpr (Config::stores_product)
                ptx::tma_prefetch_map(&problems->product);
        }
        // One thread, since each lane's mbarrier_init would wait for a fence of its own.
        if (warp == 1 && ptx::elect_one()) {
            ring.set_up(Scheduler::arrivals);
            finisher.set_up();
            ptx::fence_mbarrier_init();
        }
        if constexpr (Config::cluster > 1)
            ptx::cluster_sync();
        else
            __syncthreads();
        return warp;
    }

    __device__ void work(int warp) const
    {
        wait_for_producers();
        tiles.prepare();
        if (warp < 4) {
            set_registers<producer_registers>();
            if (Scheduler::feeders > 1 || (warp == 0 && ptx::elect_one()))
                produce();
            if constexpr (MainLoop::summers > 0)
                if (warp > 0)
                    operand_summer<Config, Problem, Scheduler>{ring, tiles, memory, warp - 1}.run(
                        Later{});
        } else if (!helpers || warp < 4 + 4 * consumers) {
            set_registers<consumer_registers>();
            if constexpr (Config::holds)
                holding_consumer<Config, Problem, Scheduler>{finisher, warp - 4}.run();
            else
                consume(warp - 4);
        } else if constexpr (helpers > 0) {
            set_registers<helper_registers>();
            help(warp - 4 - 4 * consumers);
        }
    }

    __device__ void run() const
    {
        work(set_up());
    }
};

} // namespace matmul

#endif
