// The matrix product for sm_75 and up, and for small or unaligned operands: one tile a block.
//
// A ring of stages holds the operands' next tiles along k. A warp multiplies a stage in slices of
// 16, and loads each slice's fragments while it multiplies the one before, across stages too.
//
// Warps split the tile three ways. Dealing out k keeps many of them busy on a small tile; their
// sums meet in shared memory, which also turns fragments into rows for the epilogue.
//
// Config has the types `element`, `a_form` and `b_form` (see operand_form), and these constants:
//     tile_m, tile_n, tile_k      powers of two; each warp gets 16 of m and n at least, and 32 of k
//     warps_m, warps_n, warps_k
//     stages                      tiles of each operand in shared memory; 1 if k fits in one
//     async_copies                the card has cp.async
//     passes                      shares in which the sums go through shared memory
//     splits                      parts that k is dealt out to, among blocks
//     shared_bytes                what the host allows for
#ifndef REEL_MATMUL_MMA_CUH
#define REEL_MATMUL_MMA_CUH

#include "matmul_mma_operand.cuh"

namespace matmul
{

template <typename Config, typename Epilogue>
struct mma : Config {
    using element = typename Config::element;
    using Config::passes, Config::stages, Config::tile_k, Config::tile_m, Config::tile_n;
    using Config::warps_k, Config::warps_m, Config::warps_n;

    static constexpr int threads = 32 * warps_m * warps_n * warps_k;
    static constexpr int blocks_m = tile_m / warps_m / 16, blocks_n = tile_n / warps_n / 16;
    static constexpr int slices = tile_k / warps_k / 16;
    using a_tile = operand_tile<tile_m, tile_k, Config::a_form::transposed>;
    using b_tile = operand_tile<tile_n, tile_k, Config::b_form::transposed>;
    using a_copier = tile_copier<a_tile, typename Config::a_form, threads, Config::async_copies>;
    using b_copier = tile_copier<b_tile, typename Config::b_form, threads, Config::async_copies>;
    static constexpr int stage_bytes = a_tile::bytes + b_tile::bytes;
    using accumulators = float[blocks_m][2 * blocks_n][4];

    // A pass takes a band of rows from each warp. In a round, each thread has `at_once` pieces.
    static constexpr int band = tile_m / warps_m / passes, sum_pitch = tile_n + 8;
    static constexpr int width = Epilogue::width, pieces = warps_m * band * tile_n / width;
    static constexpr int at_once = pieces >= 4 * threads ? 4 : (pieces + threads - 1) / threads;
    static constexpr int rounds_in_pass = (pieces + at_once * threads - 1) / (at_once * threads);
    using piece = span<Epilogue, width, false>;

    static_assert(slices % 2 == 0 && band % 16 == 0);
    static_assert(stages * stage_bytes <= Config::shared_bytes);
    static_assert(sizeof(float[warps_k][warps_m * band][sum_pitch]) <= Config::shared_bytes);

    const Epilogue &epilogue;
    const shape size;
    unsigned char *const memory;
    const unsigned base = ptx::shared_address(memory);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int warp_column = warp / warps_m % warps_n * blocks_n * 16;
    const int warp_layer = warp / (warps_m * warps_n);
    const unsigned a_corner =
        a_tile::corner(warp % warps_m * blocks_m * 16, warp_layer *slices * 16, false);
    const unsigned b_corner = b_tile::corner(warp_column, warp_layer *slices * 16, true);

    struct fragments {
        unsigned a[blocks_m][4], b[blocks_n][4];
    };

    // A stage goes by its offset in shared memory.
    __device__ void load_slice(fragments &into, int stage, int slice) const
    {
#pragma unroll
        for (int i = 0; i < blocks_m; i++)
            a_tile::fragment(into.a[i], base + stage, a_corner, 16 * i, 16 * slice);
#pragma unroll
        for (int j = 0; j < blocks_n; j++)
            b_tile::fragment(into.b[j], base + stage + a_tile::bytes, b_corner, 16 * j, 16 * slice);
    }

    __device__ static void multiply_slice(accumulators &sums, const fragments &from)
    {
#pragma unroll
        for (int i = 0; i < blocks_m; i++)
#pragma unroll
            for (int j = 0; j < 2 * blocks_n; j++)
                ptx::mma_m16n8k16<element>(sums[i][j], from.a[i], from.b[j / 2][j % 2 * 2],
                                           from.b[j / 2][j % 2 * 2 + 1]);
    }

    __device__ void start_copies(a_copier &a, b_copier &b, int stage) const
    {
        a.start(base + stage);
        b.start(base + stage + a_tile::bytes);
    }

    __device__ void finish_copies(const a_copier &a, const b_copier &b, int stage) const
    {
        a.finish(memory + stage);
        b.finish(memory + stage + a_tile::bytes);
        ptx::cp_async_commit();
    }

    __device__ void multiply_once(accumulators &sums, a_copier &a, b_copier &b) const
    {
        start_copies(a, b, 0);
        finish_copies(a, b, 0);
        ptx::cp_async_wait<0>();
        __syncthreads();
#pragma unroll
        for (int slice = 0; slice < slices; slice++) {
            fragments held;
            load_slice(held, 0, slice);
            multiply_slice(sums, held);
        }
    }

    // A stage is free once its last slice is in registers. Copies past the end read nothing.
    __device__ void multiply(accumulators &sums, a_copier &a, b_copier &b, int steps) const
    {
        int filling = 0, reading = 0;
#pragma unroll 1
        for (; filling < (stages - 1) * stage_bytes; filling += stage_bytes) {
            start_copies(a, b, filling);
            finish_copies(a, b, filling);
        }
        start_copies(a, b, filling);
        ptx::cp_async_wait<stages - 2>();
        __syncthreads();
        fragments held[2];
        load_slice(held[0], reading, 0);
#pragma unroll 1
        for (int step = 0; step < steps; step++) {
#pragma unroll
            for (int slice = 0; slice < slices; slice++) {
                const int next = (slice + 1) % slices;
                if (next == 0) {
                    finish_copies(a, b, filling);
                    ptx::cp_async_wait<stages - 2>();
                    __syncthreads();
                    filling = reading;
                    reading = reading == (stages - 1) * stage_bytes ? 0 : reading + stage_bytes;
                }
                load_slice(held[next % 2], reading, next);
                if (next == 0)
                    start_copies(a, b, filling);
                multiply_slice(sums, held[slice % 2]);
            }
        }
        ptx::cp_async_commit();
        ptx::cp_async_wait<0>();
    }

    __device__ float *sum_at(int layer, int row, int column) const
    {
        return reinterpret_cast<float *>(memory) + (layer * warps_m * band + row) * sum_pitch +
               column;
    }

    __device__ void share_sums(const accumulators &sums, int pass) const
    {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < 2 * blocks_m; i++) {
            if (8 * i / band != pass)
                continue;
            float *row = sum_at(warp_layer, warp % warps_m * band + 8 * i % band + lane / 4,
                                warp_column + lane % 4 * 2);
#pragma unroll
            for (int j = 0; j < 2 * blocks_n; j++) {
                const float *pair = &sums[i / 2][j][i % 2 * 2];
                *reinterpret_cast<vec<float, 2> *>(row + 8 * j) = {pair[0], pair[1]};
            }
        }
        __syncthreads();
    }

    // A thread's piece: its row among the shared sums, and its place in the tile.
    struct spot {
        unsigned shared_row, row, column;
    };

    __device__ static spot spot_of(unsigned round, int number)
    {
        const unsigned first = ((round % rounds_in_pass * at_once + number) * threads) * width;
        const unsigned row = (first + threadIdx.x * width) / tile_n;
        return {row, (row / band * passes + round / rounds_in_pass) * band + row % band,
                (first + threadIdx.x * width) % tile_n};
    }

    __device__ void load_round(piece (&into)[at_once], const place &tile, int round) const
    {
#pragma unroll
        for (int i = 0; i < at_once; i++) {
            const spot at = spot_of(round, i);
            into[i].load(epilogue, size, tile.batch, tile.row + at.row, tile.column + at.column);
        }
    }

    __device__ void finish_piece(const piece &loaded, const place &tile, spot at) const
    {
        using sums = vec<float, width>;
        if (pieces < threads && threadIdx.x >= pieces)
            return;
        sums total = *reinterpret_cast<const sums *>(sum_at(0, at.shared_row, at.column));
#pragma unroll
        for (int layer = 1; layer < warps_k; layer++) {
            const sums more =
                *reinterpret_cast<const sums *>(sum_at(layer, at.shared_row, at.column));
#pragma unroll
            for (int i = 0; i < width; i++)
                total.at[i] += more.at[i];
        }
        loaded.apply(epilogue, size, tile.batch, tile.row + at.row, tile.column + at.column,
                     total.at);
    }

    // Asks L2 for all the epilogue's operands, so that only the first round waits for memory.
    __device__ void prefetch(const place &tile) const
    {
        constexpr int across = (tile_n + 63) / 64;
#pragma unroll
        for (int i = 0; i < tile_m * across; i += threads) {
            const int number = i + threadIdx.x;
            const int row = tile.row + number / across, column = tile.column + number % across * 64;
            if (number < tile_m * across && row < size.m && column < size.n)
                epilogue.prefetch(tile.batch, row, column);
        }
    }

    template <typename Locate>
    __device__ void run(const place &tile, Locate locate) const
    {
        constexpr int rounds = passes * rounds_in_pass;
        if (gridDim.x <= 1024) // waiting blocks would take the room of this kernel's own
            ptx::launch_dependents();
        piece loaded[at_once];
        if constexpr (passes == 1) // a larger tile has no registers to spare
            load_round(loaded, tile, 0);
        matrix a, b;
        locate(tile.batch / Config::splits, a, b);
        const int share = divide_up(size.k, tile_k * Config::splits) * tile_k;
        const int k = tile.batch % Config::splits * share, k_end = max(k, min(k + share, size.k));
        a_copier from_a(a, tile.row, size.m, k, k_end);
        b_copier from_b(b, tile.column, size.n, k, k_end);
        accumulators sums = {};
        if constexpr (stages == 1)
            multiply_once(sums, from_a, from_b);
        else
            multiply(sums, from_a, from_b, divide_up(k_end - k, tile_k));
        if constexpr (rounds > 1)
            prefetch(tile);
        if constexpr (passes == 1)
            share_sums(sums, 0);
#pragma unroll 1
        for (unsigned round = 0; round < rounds; round++) {
            if (passes > 1 || round > 0)
                load_round(loaded, tile, round);
            if (passes > 1 && round % rounds_in_pass == 0)
                share_sums(sums, round / rounds_in_pass);
#pragma unroll
            for (int i = 0; i < at_once; i++)
                finish_piece(loaded[i], tile, spot_of(round, i));
        }
    }
};

} // namespace matmul

#endif
