// The matrix product for sm_90: one resident block a multiprocessor works through a list of tiles.
//
// Its warpgroups have roles. The producer keeps a ring of stages filled by TMA. Consumers multiply;
// with two teams they take turns, so that one finishes a tile while the other has the tensor cores.
// A 16-bit product is rounded into a staging area, where the epilogue finds whole rows, and
// helpers, if there are any, run that epilogue while the consumers go on. An f32 product goes to
// the epilogue straight from the accumulators.
//
// Stores and prefetches go out a patch at a time. All blocks end their tiles together, and a whole
// tile from each would hold up the producers' loads for longer than the ring lasts.
//
// A Problem has the tensor maps `a`, `b` and, if that is stored, `product`; and the `epilogue`.
// Config has `element`, and these constants:
//     problems                    products of the same sizes whose tiles make up the list
//     a_transposed, b_transposed  the operand is contiguous along m or n instead of k
//     a_batched, b_batched        false if all batches share the operand
//     a_gathered, b_gathered      the operand is the type `patches`. A gathered a comes with a b
//                                 that has a batch for each tap, and a gathered b is transposed
//     tile_m, tile_n, stages      multiples of 64, and the length of the ring
//     consumers, teams, helpers   warpgroups that share a tile; 1 or 2; warpgroups (one team only)
//     cluster                     blocks, one above the other, that share their loads of b
//     group                       rows of clusters that are walked column by column
//     splits                      parts that k is dealt out to
//     rounds                      the product has the type `element`
//     stores_product              TMA writes the rounded product, whatever the epilogue does
//     keeps_product               and asks L2 to hold on to it
//     fused                       the epilogue does more than store the product
//     whole_tiles                 no tile reaches past the edge of the result
#ifndef REEL_MATMUL_HOPPER_CUH
#define REEL_MATMUL_HOPPER_CUH

#include "matmul.cuh"
#include "matmul_patches.cuh"
#include "ptx_hopper.cuh"

namespace matmul
{

// Operands arrive in boxes of 64 by 64. A warp's 16 rows of a tile are a strip, and 64 columns of
// a strip are a patch. Both are stored as TMA and wgmma want them: in swizzled rows of 128 bytes.
constexpr int box = 64, box_bytes = box * 128, patch_bytes = 16 * 128;

struct alignas(64) tensor_map {
    unsigned long long opaque[16];
};

// A place in the ring, with the parity of its lap.
template <int Stages>
struct ring_slot {
    int stage = 0;
    unsigned parity = 0;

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

template <typename Config, typename Problem>
struct hopper : Config {
    using Epilogue = decltype(Problem::epilogue);
    using element = typename Config::element;
    using Config::cluster, Config::consumers, Config::helpers, Config::teams;
    using Config::splits, Config::stages, Config::tile_m, Config::tile_n;

    static constexpr int a_boxes = tile_m / box, b_boxes = tile_n / box, strips = tile_m / 16;
    static constexpr int bands = a_boxes / consumers; // of 64 rows, for each consumer
    static constexpr int stage_bytes = (a_boxes + b_boxes) * box_bytes;
    static constexpr int staging = stages * stage_bytes;
    // Without helpers, a warp drains each of its strips before it stages the next.
    static constexpr int staged_strips = helpers ? strips : 4 * consumers;
    static constexpr int barriers =
        staging + (Config::rounds ? staged_strips * b_boxes * patch_bytes : 0);
    // Whether the warps that fill a strip of the staging area are not always those that drain it.
    static constexpr bool hands_over = helpers > 0 || teams > 1;

    static constexpr int warpgroups = 1 + teams * consumers + helpers;
    static constexpr int starting_registers = 512 / warpgroups / 8 * 8;
    static constexpr int producer_registers = warpgroups > 4 ? 24 : 40;
    static constexpr int spare_registers = starting_registers * warpgroups - producer_registers;
    static constexpr int consumer_registers =
        helpers ? bands * tile_n / 2 + 32 : spare_registers / (teams * consumers);
    static constexpr int helper_registers =
        (spare_registers - consumers * consumer_registers) / (helpers ? helpers : 1);

    using accumulators = float[bands][tile_n / 2];
    using piece = span<Epilogue, 8, Config::whole_tiles>;

    static_assert(helpers || bands == 1 || consumers == 1);
    static_assert(cluster == 1 || !Config::b_gathered);
    static_assert(Config::problems == 1 || (!Config::rounds && splits == 1));

    const Problem *const problems;
    const shape size;
    unsigned char *const memory;
    const Epilogue &epilogue = problems->epilogue;
    const unsigned base = ptx::shared_address(memory);
    const unsigned lane = threadIdx.x % 32, rank = blockIdx.x % cluster;
    const int steps = divide_up(size.k, box *splits);

    __device__ unsigned loaded(int stage) const
    {
        return base + barriers + 8 * stage;
    }

    __device__ unsigned consumed(int stage) const
    {
        return loaded(stages + stage);
    }

    __device__ unsigned staged(int strip) const
    {
        return loaded(2 * stages + strip);
    }

    __device__ unsigned drained(int strip) const
    {
        return staged(strips + strip);
    }

    __device__ static unsigned patch(int strip, int index)
    {
        return staging + (strip % staged_strips * b_boxes + index) * patch_bytes;
    }

    // Tiles go column by column through groups of rows, so that blocks share operands in L2.
    __device__ bool find(unsigned turn, place &tile) const
    {
        constexpr unsigned group = Config::group;
        const unsigned rows = divide_up(size.m, tile_m * cluster),
                       columns = divide_up(size.n, tile_n);
        unsigned index = blockIdx.x / cluster + turn * (gridDim.x / cluster);
        const unsigned each = rows * columns * size.batches * splits;
        if (index >= each * Config::problems)
            return false;
        tile.problem = Config::problems == 1 ? 0 : index / each;
        index -= tile.problem * each;
        tile.batch = size.batches * splits == 1 ? 0 : index / (rows * columns);
        index -= tile.batch * rows * columns;
        const unsigned top = index / (group * columns) * group;
        const unsigned height = rows % group == 0 ? group : min(rows - top, group);
        index -= top * columns;
        tile.row = ((top + index % height) * cluster + rank) * tile_m;
        tile.column = index / height * tile_n;
        return true;
    }

    template <int Boxes, int Sharers, bool Transposed>
    __device__ void load(unsigned target, const void *map, unsigned barrier, int first, int k,
                         int batch) const
    {
#pragma unroll
        for (int i = 0; i < Boxes; i++) {
            const int x = Transposed ? first + i * box : k, y = Transposed ? k : first + i * box;
            if constexpr (Sharers == 1)
                ptx::tma_load(target + i * box_bytes, map, barrier, x, y, batch);
            else if (i % Sharers == rank)
                ptx::tma_load_multicast(target + i * box_bytes, map, barrier, (1 << Sharers) - 1, x,
                                        y, batch);
        }
    }

    __device__ void load_stage(unsigned a_target, unsigned barrier, const place &tile, int k) const
    {
        const tensor_map *a = &problems[tile.problem].a, *b = &problems[tile.problem].b;
        const unsigned b_target = a_target + a_boxes * box_bytes;
        const int batch = tile.batch / splits;
        if constexpr (Config::a_gathered) {
            constexpr unsigned channels = Config::patches::channels;
            Config::patches::load(a_target, a, barrier, tile.row, k);
            load<b_boxes, cluster, Config::b_transposed>(b_target, b, barrier, tile.column,
                                                         k % channels, k / channels);
            return;
        }
        load<a_boxes, 1, Config::a_transposed>(a_target, a, barrier, tile.row, k,
                                               Config::a_batched ? batch : 0);
        if constexpr (Config::b_gathered) {
#pragma unroll
            for (int i = 0; i < b_boxes; i++)
                Config::patches::load(b_target + i * box_bytes, b, barrier, k,
                                      tile.column + i * box);
        } else {
            load<b_boxes, cluster, Config::b_transposed>(b_target, b, barrier, tile.column, k,
                                                         Config::b_batched ? batch : 0);
        }
    }

    __device__ void produce() const
    {
        ring_slot<stages> slot;
        place tile;
        for (unsigned turn = 0; find(turn, tile); turn++) {
#pragma unroll 1
            for (int step = 0; step < steps; step++, slot.advance()) {
                ptx::mbarrier_wait(consumed(slot.stage), slot.parity ^ 1);
                ptx::mbarrier_arrive_expect(loaded(slot.stage), stage_bytes);
                load_stage(base + slot.stage * stage_bytes, loaded(slot.stage), tile,
                           (tile.batch % splits * steps + step) * box);
            }
        }
        ptx::launch_dependents();
        // The block must outlive the arrivals that its neighbours still send it.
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

    __device__ void multiply_stage(accumulators &sums, int stage, int member, bool accumulate) const
    {
        // Sixteen values of k, in the descriptors' unit of 16 bytes.
        constexpr int a_step = Config::a_transposed ? 128 : 2,
                      b_step = Config::b_transposed ? 128 : 2;
        const unsigned tile = base + stage * stage_bytes;
        const auto left = ptx::wgmma_descriptor(tile + member * bands * box_bytes, box_bytes, 1024);
        const auto right = ptx::wgmma_descriptor(tile + a_boxes * box_bytes, box_bytes, 1024);
        ptx::wgmma_fence();
#pragma unroll
        for (int k = 0; k < box / 16; k++)
#pragma unroll
            for (int band = 0; band < bands; band++)
                ptx::wgmma_ss<element, Config::a_transposed, Config::b_transposed>(
                    sums[band], left + band * (box_bytes / 16) + k * a_step, right + k * b_step,
                    accumulate || k > 0);
        ptx::wgmma_commit();
    }

    __device__ void multiply(accumulators &sums, ring_slot<stages> &slot, int team,
                             int member) const
    {
        int previous = 0;
#pragma unroll 1
        for (int step = 0; step < steps; step++, slot.advance()) {
            ptx::mbarrier_wait(loaded(slot.stage), slot.parity);
            multiply_stage(sums, slot.stage, member, step > 0);
            ptx::wgmma_wait<1>();
            if (step > 0)
                release(previous);
            previous = slot.stage;
        }
        if constexpr (teams > 1)
            ptx::barrier_arrive(2 - team, 256 * consumers);
        ptx::wgmma_wait<0>();
#pragma unroll
        for (int band = 0; band < bands; band++)
            ptx::pin_registers(sums[band]);
        if (steps > 0)
            release(previous);
        else
            memset(sums, 0, sizeof sums);
    }

    __device__ void stage_strip(const float (&sums)[tile_n / 2], int strip) const
    {
        const unsigned row = base + patch(strip, 0) + lane % 16 * 128 + (lane / 16 ^ lane % 8) * 16;
#pragma unroll
        for (int i = 0; i < tile_n / 16; i++) {
            unsigned words[4];
#pragma unroll
            for (int j = 0; j < 4; j++)
                words[j] = ptx::pack<element>(sums[8 * i + 2 * j], sums[8 * i + 2 * j + 1]);
            ptx::stmatrix((row ^ i % 4 * 32) + i / 4 * patch_bytes, words);
        }
        if constexpr (Config::stores_product)
            ptx::fence_proxy_async();
        __syncwarp();
    }

    // With `paced`, it waits for the patch to leave, so that loads get their turns in between.
    __device__ void store_patch(const place &tile, int strip, int index, bool paced) const
    {
        if constexpr (Config::stores_product) {
            if (lane == 0) {
                ptx::tma_store<Config::keeps_product>(
                    &problems->product, base + patch(strip, index), tile.column + index * box,
                    tile.row + strip * 16, tile.batch);
                ptx::tma_commit();
                if (paced)
                    ptx::tma_wait_read<0>();
            }
            __syncwarp();
        }
    }

    // Returns once nothing that this warp started still reads the staging area.
    __device__ void await_stores() const
    {
        if (Config::stores_product && lane == 0)
            ptx::tma_wait_read<0>();
        __syncwarp();
    }

    // A lane takes 8 columns in each of 4 rows of a patch, so that a warp touches whole lines.
    __device__ void load_patch(piece (&pieces)[4], const place &tile, int strip, int index) const
    {
#pragma unroll
        for (int i = 0; i < 4; i++)
            pieces[i].load(epilogue, size, tile.batch, tile.row + strip * 16 + i * 4 + lane / 8,
                           tile.column + index * box + lane % 8 * 8);
    }

    __device__ void finish_patch(const piece (&pieces)[4], const place &tile, int strip,
                                 int index) const
    {
        vec<unsigned, 4> words[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const unsigned row = i * 4 + lane / 8;
            words[i] = *reinterpret_cast<const vec<unsigned, 4> *>(
                memory + patch(strip, index) + row * 128 + (lane ^ row) % 8 * 16);
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float sums[8];
#pragma unroll
            for (int j = 0; j < 8; j++) {
                const unsigned word = words[i].at[j / 2];
                sums[j] = ptx::is_bf16<element>
                              ? __uint_as_float(j % 2 ? word & 0xffff0000 : word << 16)
                              : widen_f16(j % 2 ? word >> 16 : word);
            }
            pieces[i].apply(epilogue, size, tile.batch, tile.row + strip * 16 + i * 4 + lane / 8,
                            tile.column + index * box + lane % 8 * 8, sums);
        }
    }

    // Asks L2 for the epilogue's operands of a patch.
    __device__ void prefetch_patch(const place &tile, int strip, int index) const
    {
        const int row = tile.row + strip * 16 + lane, column = tile.column + index * box;
        if (lane < 16 && (Config::whole_tiles || (row < size.m && column < size.n)))
            epilogue.prefetch(tile.batch, row, column);
    }

    template <int Count, int Stride>
    __device__ void prefetch(const place &tile, int first) const
    {
#pragma unroll
        for (int i = 0; i < Count * b_boxes; i++)
            prefetch_patch(tile, first + i / b_boxes * Stride, i % b_boxes);
    }

    // Runs the epilogue over Count strips that lie Stride apart. Its operands are loaded one patch
    // ahead, and prefetched one of this warp's tiles ahead.
    template <int Count, int Stride>
    __device__ void drain(const place &tile, int first, unsigned turn) const
    {
        place next;
        const bool paced = teams > 1 && !Config::fused && find(turn + 1, next);
        const bool has_next = find(turn + teams, next);
        piece pieces[4], ahead[4];
        load_patch(ahead, tile, first, 0);
#pragma unroll 1
        for (unsigned i = 0; i < Count * b_boxes; i++) {
            const int strip = first + i / b_boxes * Stride, index = i % b_boxes;
#pragma unroll
            for (int j = 0; j < 4; j++)
                pieces[j] = ahead[j];
            if (i + 1 < Count * b_boxes)
                load_patch(ahead, tile, first + (i + 1) / b_boxes * Stride, (i + 1) % b_boxes);
            if (helpers && index == 0)
                ptx::mbarrier_wait(staged(strip), turn & 1);
            store_patch(tile, strip, index, paced);
            if (has_next)
                prefetch_patch(next, strip, index);
            finish_patch(pieces, tile, strip, index);
            if (helpers && index == b_boxes - 1)
                hand_back(strip);
        }
    }

    __device__ void hand_back(int strip) const
    {
        await_stores();
        if (lane == 0)
            ptx::mbarrier_arrive(drained(strip));
    }

    __device__ void help(int warp) const
    {
        constexpr int warps = 4 * helpers;
        place tile;
        for (unsigned turn = 0; find(turn, tile); turn++) {
            if (turn == 0)
                prefetch<strips / warps, warps>(tile, warp);
            drain<strips / warps, warps>(tile, warp, turn);
        }
    }

    __device__ void finish_in_registers(const float (&sums)[tile_n / 2], const place &tile,
                                        int strip) const
    {
        const Epilogue &own = problems[tile.problem].epilogue;
        const int row = tile.row + strip * 16 + lane / 4, column = tile.column + lane % 4 * 2;
#pragma unroll
        for (int first = 0; first < tile_n / 4; first += 16) {
            span<Epilogue, 2, Config::whole_tiles> pairs[16];
#pragma unroll
            for (int i = first; i < first + 16; i++)
                pairs[i - first].load(own, size, tile.batch, row + i % 2 * 8, column + i / 2 * 8);
#pragma unroll
            for (int i = first; i < first + 16; i++)
                pairs[i - first].apply(own, size, tile.batch, row + i % 2 * 8, column + i / 2 * 8,
                                       &sums[2 * i]);
        }
    }

    __device__ void pass_to_helpers(const accumulators &sums, int first, unsigned turn) const
    {
#pragma unroll
        for (int band = 0; band < bands; band++) {
            const int strip = first + 4 * band;
            ptx::mbarrier_wait(drained(strip), ~turn & 1);
            stage_strip(sums[band], strip);
            if (lane == 0)
                ptx::mbarrier_arrive(staged(strip));
        }
    }

    __device__ void finish_through_staging(const accumulators &sums, const place &tile, int first,
                                           unsigned turn) const
    {
        if constexpr (teams > 1)
            ptx::mbarrier_wait(drained(first), ~turn & 1);
#pragma unroll
        for (int band = 0; band < bands; band++) {
            await_stores();
            stage_strip(sums[band], first + 4 * band);
            drain<1, 0>(tile, first + 4 * band, turn);
        }
        if constexpr (teams > 1)
            hand_back(first);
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

    __device__ void consume(int warp) const
    {
        const int team = warp / 4 / consumers, member = warp / 4 % consumers;
        const int first_strip = member * bands * 4 + warp % 4;
        accumulators sums;
        ring_slot<stages> slot;
        place tile;
        for (unsigned turn = team; find(turn, tile); turn += teams) {
            if (!helpers && Config::rounds && turn < teams)
                prefetch<bands, 4>(tile, first_strip);
            if constexpr (teams > 1)
                forget(sums);
            if (teams > 1 && turn > 0) {
                slot.skip(steps);
                ptx::barrier_sync(1 + team, 256 * consumers);
            }
            multiply(sums, slot, team, member);
            if constexpr (helpers > 0)
                pass_to_helpers(sums, first_strip, turn);
            else if constexpr (Config::rounds)
                finish_through_staging(sums, tile, first_strip, turn);
#pragma unroll
            for (int band = 0; band < bands; band++)
                if constexpr (!Config::rounds)
                    finish_in_registers(sums[band], tile, first_strip + 4 * band);
        }
        await_stores();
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

    __device__ void set_up(int warp) const
    {
        if (threadIdx.x == 0) {
            ptx::tma_prefetch_map(&problems->a);
            ptx::tma_prefetch_map(&problems->b);
            if constexpr (Config::stores_product)
                ptx::tma_prefetch_map(&problems->product);
        }
        if (warp == 1) {
            if (lane < stages) {
                ptx::mbarrier_init(loaded(lane), 1);
                ptx::mbarrier_init(consumed(lane), 4 * consumers * cluster);
            }
            if (hands_over && lane < strips) {
                ptx::mbarrier_init(staged(lane), 1);
                ptx::mbarrier_init(drained(lane), 1);
            }
            ptx::fence_mbarrier_init();
        }
        if constexpr (cluster > 1)
            ptx::cluster_sync();
        else
            __syncthreads();
    }

    __device__ void run() const
    {
        // The shuffle tells the compiler that the value is the same across the warp.
        const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
        set_up(warp);
        wait_for_producers();
        if (warp < 4) {
            set_registers<producer_registers>();
            if (warp == 0 && ptx::elect_one())
                produce();
        } else if (!helpers || warp < 4 + 4 * consumers) {
            set_registers<consumer_registers>();
            consume(warp - 4);
        } else if constexpr (helpers > 0) {
            set_registers<helper_registers>();
            help(warp - 4 - 4 * consumers);
        }
    }
};

} // namespace matmul

#endif
