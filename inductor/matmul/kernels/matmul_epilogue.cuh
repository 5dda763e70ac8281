// The way from the accumulators of matmul_hopper.cuh to the generated epilogue.
//
// A 16-bit product is rounded into a staging area, where the epilogue finds whole rows, and
// helpers, if there are any, run that epilogue while the consumers go on. An f32 product goes to
// the epilogue straight from the accumulators.
//
// Stores and prefetches go out a subtile at a time. All blocks end their tiles together, and a
// whole tile from each would hold up the producers' loads for longer than the ring lasts.
//
// Of Config it uses element, tile_m, tile_n, consumers, teams and helpers, and what describes the
// product. In shared memory, its staging area and its barriers follow those of the main loop.
#ifndef REEL_MATMUL_EPILOGUE_CUH
#define REEL_MATMUL_EPILOGUE_CUH

#include "matmul_bands.cuh"
#include "matmul_main_loop.cuh"
#include "matmul_riders.cuh"

namespace matmul
{

// A warp's 16 rows of a tile are a strip, and 64 columns of a strip are a subtile, swizzled as a
// box.
constexpr int subtile_bytes = 16 * 128;

template <typename Config, typename Problem, typename Scheduler, typename MainLoop>
struct staged_epilogue : Config {
    using Epilogue = decltype(Problem::epilogue);
    using element = typename Config::element;
    using Config::helpers, Config::teams, Config::tile_n;

    static constexpr int b_boxes = tile_n / box, strips = Config::tile_m / 16;
    static constexpr int bands = MainLoop::bands;
    // Without helpers, a warp drains each of its strips before it stages the next.
    static constexpr int staged_strips = helpers ? strips : 4 * Config::consumers;
    static constexpr int staged_boxes = Config::holds ? b_boxes / 2 : b_boxes;
    static constexpr int staging_bytes =
        Config::rounds ? staged_strips * staged_boxes * subtile_bytes : 0;
    // The warpgroups that run the epilogue. Their scratch for totals follows the staging area.
    static constexpr int finishers = helpers ? helpers : teams * Config::consumers;
    static constexpr bool sums_across_warps = Config::band > 1 || Config::swapped;
    static constexpr int bytes =
        staging_bytes + sums_across_warps * finishers * Config::totals * total_scratch * 4;
    static constexpr int barrier_count = 2 * strips;
    // Whether the warps that fill a strip of the staging area are not always those that drain it.
    static constexpr bool hands_over = helpers > 0 || teams > 1;
    using accumulators = typename MainLoop::accumulators;
    using piece = span<Epilogue, 8, Config::whole_subtiles>;

    static_assert(helpers || bands == 1 || Config::consumers == 1);
    static_assert(!Config::symmetric || (Config::rounds && !hands_over && bands == 1));

    // Copies, since a reference would put the whole kernel's state in local memory.
    const MainLoop ring;
    const Scheduler tiles;
    unsigned char *const memory;
    const Problem *const problems = ring.problems;
    const unsigned base = ring.base;
    const unsigned lane = threadIdx.x % 32;

    __device__ const Problem &problem_of(const place &tile) const
    {
        return problems[Config::problems == 1 ? 0 : tile.problem];
    }

    __device__ unsigned staged(int strip) const
    {
        return ring.barrier(MainLoop::barrier_count + strip);
    }

    __device__ unsigned drained(int strip) const
    {
        return staged(strips + strip);
    }

    __device__ static unsigned subtile(int strip, int index)
    {
        return MainLoop::bytes + (strip % staged_strips * staged_boxes + index) * subtile_bytes;
    }

    __device__ void set_up() const
    {
#pragma unroll
        for (int strip = 0; hands_over && strip < strips; strip++) {
            ptx::mbarrier_init(staged(strip), 1);
            ptx::mbarrier_init(drained(strip), 1);
        }
    }

    // Of the strip's 16 columns with this number.
    __device__ static void round_square(unsigned (&words)[4], const float (&sums)[tile_n / 2],
                                        int number)
    {
#pragma unroll
        for (int j = 0; j < 4; j++)
            words[j] = ptx::pack<element>(sums[8 * number + 2 * j], sums[8 * number + 2 * j + 1]);
    }

    __device__ void stage_square(const unsigned (&words)[4], int strip, int number) const
    {
        const unsigned line = MainLoop::turns_a ? lane % 8 * 2 + lane / 8 % 2 : lane % 16;
        const unsigned row = base + subtile(strip, 0) + line * 128 + (lane / 16 ^ line % 8) * 16;
        ptx::stmatrix((row ^ number % 4 * 32) + number / 4 * subtile_bytes, words);
    }

    // Shows what the warp has staged to its other lanes, and to TMA.
    __device__ static void publish()
    {
        if constexpr (Config::stores_product)
            ptx::fence_proxy_async();
        __syncwarp();
    }

    __device__ void stage_strip(const float (&sums)[tile_n / 2], int strip) const
    {
#pragma unroll
        for (int i = 0; i < tile_n / 16; i++) {
            unsigned words[4];
            round_square(words, sums, i);
            stage_square(words, strip, i);
        }
        publish();
    }

    // The strip becomes 16 columns of every strip, so all consumers come here together.
    __device__ void stage_mirrored(const float (&sums)[tile_n / 2], int strip) const
    {
        const unsigned piece = strip % 4 * 2 + lane / 8 % 2;
        const unsigned within = (lane / 16 * 8 + lane % 8) * 128 + (piece ^ lane % 8) * 16;
        await_stores();
        ptx::barrier_sync(1, 128 * Config::consumers);
#pragma unroll
        for (int i = 0; i < tile_n / 16; i++) {
            unsigned words[4];
            round_square(words, sums, i);
            ptx::stmatrix<true>(base + subtile(i, strip / 4) + within, words);
        }
        if constexpr (Config::stores_product)
            ptx::fence_proxy_async();
        ptx::barrier_sync(1, 128 * Config::consumers);
    }

    // With `paced`, it waits for the subtile to leave, so that loads get their turns in between.
    __device__ void store_subtile(const place &tile, int strip, int index, bool paced) const
    {
        if constexpr (Config::stores_product) {
            if (lane == 0 && Config::kept::has(tile.column + index * box)) {
                ptx::tma_store<Config::keeps_product>(
                    &problem_of(tile).product, base + subtile(strip, index),
                    tile.column + index * box, tile.row + strip * 16, tile.batch);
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

    // One test for a whole subtile spares one for each row, across which nothing would be shared.
    __device__ bool is_skipped(const place &tile, int strip, int index) const
    {
        const shape size = tiles.bounds(tile);
        return !Config::kept::has(tile.column + index * box) ||
               (Config::whole_subtiles && !Config::whole_tiles &&
                (tile.row + strip * 16 >= size.m || tile.column + index * box >= size.n));
    }

    // A lane takes 8 columns in each of 4 rows of a subtile, so that a warp touches whole lines.
    template <loading Part>
    __device__ void load_subtile(piece (&pieces)[4], const place &tile, int strip, int index) const
    {
        if (is_skipped(tile, strip, index))
            return;
#pragma unroll
        for (int i = 0; i < 4; i++)
            pieces[i].template load<Part>(problem_of(tile).epilogue, tiles.bounds(tile), tile.batch,
                                          tile.row + strip * 16 + i * 4 + lane / 8,
                                          tile.column + index * box + lane % 8 * 8);
    }

    template <typename... Totals>
    __device__ void apply_to_subtile(const piece (&pieces)[4], const place &tile, int strip,
                                     int index, Totals *...totals) const
    {
        if (is_skipped(tile, strip, index))
            return;
        vec<unsigned, 4> words[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const unsigned row = i * 4 + lane / 8;
            words[i] = *reinterpret_cast<const vec<unsigned, 4> *>(
                memory + subtile(strip, index) + row * 128 + (lane ^ row) % 8 * 16);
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
            const Epilogue &own = problem_of(tile).epilogue;
            const int row = tile.row + strip * 16 + i * 4 + lane / 8;
            const int column = tile.column + index * box + lane % 8 * 8;
            if constexpr (Config::band == 1) {
                run_totals<Config, 8> run;
                pieces[i].apply(own, tiles.bounds(tile), tile.batch, row, column, sums, run.own);
                run.store(own, tiles.bounds(tile), tile.batch, row, column);
            } else {
                pieces[i].apply(own, tiles.bounds(tile), tile.batch, row, column, sums, totals...);
            }
        }
    }

    // The warps of a warpgroup come here with four neighbouring strips.
    template <typename Totals>
    __device__ void store_totals(Totals &totals, const place &tile, int strip, int index,
                                 int pair) const
    {
        const place corner = {tile.batch, tile.row + strip / 4 * 64, tile.column + index * box};
        float *scratch = reinterpret_cast<float *>(memory + MainLoop::bytes + staging_bytes);
        totals.store(problem_of(tile).epilogue, tiles.bounds(tile), corner, pair,
                     scratch + threadIdx.x / 128 % finishers * Config::totals * total_scratch);
    }

    __device__ void finish_subtile(const piece (&pieces)[4], const place &tile, int strip,
                                   int index) const
    {
        if constexpr (Config::band > 1) {
            band_totals<Config, 8> totals;
            apply_to_subtile(pieces, tile, strip, index, totals.own);
            store_totals(totals, tile, strip, index, lane % 8 * 8 + lane / 8 * 2);
        } else {
            apply_to_subtile(pieces, tile, strip, index);
        }
    }

    __device__ void run_riders(const place &tile, int strip) const
    {
        if constexpr (Config::carriers > 0) {
            const place corner = {tile.batch, tile.row + strip * 16, tile.column};
            if (tile.problem < Config::carriers &&
                (Config::whole_tiles || corner.row < tiles.bounds(tile).m))
                problem_of(tile).riders.template run<Config>(tiles.bounds(tile), corner,
                                                             memory + subtile(strip, 0));
        }
    }

    // Asks L2 for the epilogue's operands of a subtile.
    __device__ void prefetch_subtile(const place &tile, int strip, int index) const
    {
        const int row = tile.row + strip * 16 + lane, column = tile.column + index * box;
        const shape size = tiles.bounds(tile);
        if (Config::prefetches && lane < 16 &&
            (Config::whole_tiles || (row < size.m && column < size.n)))
            problem_of(tile).epilogue.prefetch(tile.batch, row, column);
    }

    template <int Count, int Stride>
    __device__ void prefetch(const place &tile, int first) const
    {
#pragma unroll
        for (int i = 0; i < Count * b_boxes; i++)
            prefetch_subtile(tile, first + i / b_boxes * Stride, i % b_boxes);
    }

    // Runs the epilogue over Count strips that lie Stride apart. Its operands are loaded one
    // subtile ahead, and prefetched one of this warp's tiles ahead.
    template <int Count, int Stride>
    __device__ void drain(const place &tile, int first, unsigned turn) const
    {
        place next;
        const bool paced = teams > 1 && !Config::fused && tiles.find(turn + 1, next);
        const bool has_next = teams <= Scheduler::foresight && tiles.find(turn + teams, next);
        piece pieces[4], ahead[4] = {};
        load_subtile<loading::ahead>(ahead, tile, first, 0);
#pragma unroll 1
        for (unsigned i = 0; i < Count * b_boxes; i++) {
            const int strip = first + i / b_boxes * Stride, index = i % b_boxes;
#pragma unroll
            for (int j = 0; j < 4; j++)
                pieces[j] = ahead[j];
            load_subtile<loading::cached>(pieces, tile, strip, index);
            if (i + 1 < Count * b_boxes)
                load_subtile<loading::ahead>(ahead, tile, first + (i + 1) / b_boxes * Stride,
                                             (i + 1) % b_boxes);
            if (helpers && index == 0)
                ptx::mbarrier_wait(staged(strip), turn & 1);
            store_subtile(tile, strip, index, paced);
            if (has_next)
                prefetch_subtile(next, strip, index);
            finish_subtile(pieces, tile, strip, index);
            if (index == b_boxes - 1)
                run_riders(tile, strip);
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

    // Two adjacent columns of the result, and where a thread has their sums.
    struct pair_place {
        int row, column, first, second;
    };

    __device__ pair_place place_of_pair(const place &tile, int strip, int pair) const
    {
        const int top = tile.row + strip * 16, column = tile.column + lane % 4 * 2 + pair / 2 * 8;
        const int group = lane / 4, which = pair % 2;
        if constexpr (Config::swapped)
            return {column + which, top + 2 * group, 2 * pair - which, 2 * pair - which + 2};
        const int row = top + (MainLoop::turns_a ? 2 * group + which : group + 8 * which);
        return {row, column, 2 * pair, 2 * pair + 1};
    }

    __device__ void finish_in_registers(const float (&sums)[tile_n / 2], const place &tile,
                                        int strip) const
    {
        const Epilogue &own = problem_of(tile).epilogue;
        const shape made = tiles.bounds(tile);
        const shape size = Config::swapped ? shape{made.batches, made.n, made.m, made.k} : made;
#pragma unroll
        for (int first = 0; first < tile_n / 4; first += 16) {
            span<Epilogue, 2, Config::whole_tiles> pairs[16];
#pragma unroll
            for (int i = 0; i < 16; i++) {
                const pair_place at = place_of_pair(tile, strip, first + i);
                pairs[i].load(own, size, tile.batch, at.row, at.column);
            }
#pragma unroll
            for (int i = 0; i < 16; i++) {
                const pair_place at = place_of_pair(tile, strip, first + i);
                const float both[] = {sums[at.first], sums[at.second]};
                pairs[i].apply(own, size, tile.batch, at.row, at.column, both);
            }
        }
    }

    // The same for an epilogue that adds up runs of columns. Each of a lane's two rows has its own.
    __device__ void finish_runs_in_registers(const float (&sums)[tile_n / 2], const place &tile,
                                             int strip) const
    {
        const Epilogue &own = problem_of(tile).epilogue;
        const shape size = tiles.bounds(tile);
#pragma unroll
        for (int number = 0; number < 2 * b_boxes; number++) {
            const int row = place_of_pair(tile, strip, number % 2).row;
            const int column = tile.column + number / 2 * box + lane % 4 * 2;
            span<Epilogue, 2, Config::whole_tiles> pairs[8];
            run_totals<Config, 2> run;
#pragma unroll
            for (int i = 0; i < 8; i++)
                pairs[i].load(own, size, tile.batch, row, column + 8 * i);
#pragma unroll
            for (int i = 0; i < 8; i++)
                pairs[i].apply(own, size, tile.batch, row, column + 8 * i,
                               &sums[number / 2 * 32 + 4 * i + number % 2 * 2], run.own);
            run.store(own, size, tile.batch, row, column);
        }
    }

    // After a swap, a run of the result is a band of the tile.
    __device__ void finish_swapped_runs(const float (&sums)[tile_n / 2], const place &tile,
                                        int strip) const
    {
        const Epilogue &own = problem_of(tile).epilogue;
        const shape made = tiles.bounds(tile), size = {made.batches, made.n, made.m, made.k};
#pragma unroll
        for (int index = 0; index < b_boxes; index++) {
            span<Epilogue, 2, Config::whole_tiles> pairs[16];
            band_totals<Config, 16> totals;
#pragma unroll
            for (int i = 0; i < 16; i++) {
                const pair_place at = place_of_pair(tile, strip, 16 * index + i);
                pairs[i].load(own, size, tile.batch, at.row, at.column);
            }
#pragma unroll
            for (int i = 0; i < 16; i++) {
                const pair_place at = place_of_pair(tile, strip, 16 * index + i);
                const float both[] = {sums[at.first], sums[at.second]};
                float shares[2][Config::totals] = {};
                pairs[i].apply(own, size, tile.batch, at.row, at.column, both, shares);
#pragma unroll
                for (int t = 0; t < Config::totals; t++)
                    totals.own[i][t] = shares[0][t] + shares[1][t];
            }
            store_totals(totals, tile, strip, index, 2 * lane);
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
        if constexpr (Config::symmetric) {
            if (tile.row == tile.column)
                return;
            stage_mirrored(sums[0], first);
            drain<1, 0>({tile.batch, tile.column, tile.row, tile.problem}, first, turn);
        }
    }

    // Takes a consumer's sums, which are those of every fourth strip from `first`.
    __device__ void finish(const accumulators &sums, const place &tile, int first,
                           unsigned turn) const
    {
        if constexpr (helpers > 0)
            pass_to_helpers(sums, first, turn);
        else if constexpr (Config::rounds)
            finish_through_staging(sums, tile, first, turn);
#pragma unroll
        for (int band = 0; band < bands; band++)
            if constexpr (Config::swapped && Config::band == 1)
                finish_swapped_runs(sums[band], tile, first + 4 * band);
            else if constexpr (!Config::rounds && Config::band == 1)
                finish_runs_in_registers(sums[band], tile, first + 4 * band);
            else if constexpr (!Config::rounds)
                finish_in_registers(sums[band], tile, first + 4 * band);
    }
};

} // namespace matmul

#endif
