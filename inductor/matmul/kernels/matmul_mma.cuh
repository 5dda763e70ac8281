// The matrix product for sm_75 and up, and for small or unaligned operands: one tile a block.
//
// Warps split the tile three ways. Dealing out k keeps many of them busy on a small tile; their
// sums meet in shared memory, which also turns fragments into rows for the epilogue.
//
// Config has `element`, and these constants:
//     a_transposed, b_transposed  the operand is contiguous along m or n instead of k
//     a_aligned, b_aligned        its rows start at multiples of 16 bytes
//     tile_m, tile_n, tile_k      powers of two, with at least 16 for each warp
//     warps_m, warps_n, warps_k
//     stages                      tiles of each operand in shared memory, at least 2
//     splits                      parts that k is dealt out to, among blocks
//     shared_bytes                what the host allows for
#ifndef REEL_MATMUL_MMA_CUH
#define REEL_MATMUL_MMA_CUH

#include "matmul.cuh"

namespace matmul
{

// A tile of Extent values of m or n by Depth values of k, kept in shared memory in the operand's
// own orientation. Its runs of 16 bytes are swizzled, which spreads ldmatrix over all banks.
template <int Extent, int Depth, bool Transposed, bool Aligned, int Threads>
struct operand_tile {
    static constexpr int rows = Transposed ? Depth : Extent, columns = Transposed ? Extent : Depth;
    static constexpr int pitch = 2 * columns, bytes = rows * pitch;
    static constexpr int run = Aligned ? 8 : 1, runs_per_row = columns / run;
    // A thread copies the same run in every `lap`-th row.
    static constexpr int lap = Threads / runs_per_row, copies = (rows + lap - 1) / lap;
    static_assert(Threads % runs_per_row == 0);

    const int row = threadIdx.x / runs_per_row, column = threadIdx.x % runs_per_row * run;
    unsigned short held[Aligned ? 1 : copies];

    __device__ static unsigned offset(unsigned row, unsigned column)
    {
        const unsigned flip = pitch >= 128 ? row % 8 : row * pitch / 128 % (pitch / 16);
        return row * pitch + (2 * column ^ 16 * flip);
    }

    __device__ unsigned char *slot(unsigned char *tile, int copy) const
    {
        return tile + (lap % 8 == 0 ? offset(row, column) + copy * lap * pitch
                                    : offset(row + copy * lap, column));
    }

    // Starts reading the tile at (first, k); what lies outside extent by depth becomes zero.
    __device__ void start(unsigned char *tile, const matrix &source, int first, int extent, int k,
                          int depth)
    {
        const int top = Transposed ? k : first, left = Transposed ? first : k;
        const int height = (Transposed ? depth : extent) - top,
                  width = (Transposed ? extent : depth) - left;
        const auto *data = static_cast<const unsigned short *>(source.data);
        const unsigned short *from = data + (top + row) * source.stride + left + column;
        if (rows < lap && row >= rows)
            return;
        if (Aligned && !source.picks && height >= rows && width >= columns) {
#pragma unroll
            for (int i = 0; i < copies; i++)
                ptx::cp_async(ptx::shared_address(slot(tile, i)), from + i * lap * source.stride);
            return;
        }
        const int rows_left = column < width ? height - row : 0;
#pragma unroll
        for (int i = 0; i < copies; i++, from += lap * source.stride) {
            if (source.picks && i * lap < rows_left)
                from = data + source.picks[top + row + i * lap] * source.stride + left + column;
            if constexpr (!Aligned)
                held[i] = i * lap < rows_left ? *from : 0;
            else if (i * lap < rows_left)
                ptx::cp_async(ptx::shared_address(slot(tile, i)), from, 2 * min(width - column, 8));
            else
                *reinterpret_cast<vec<unsigned, 4> *>(slot(tile, i)) = {};
        }
    }

    // An unaligned operand waits in registers, so that its loads overlap the arithmetic.
    __device__ void finish(unsigned char *tile) const
    {
        if constexpr (!Aligned)
#pragma unroll
            for (int i = 0; i < copies; i++)
                *reinterpret_cast<unsigned short *>(slot(tile, i)) = held[i];
    }

    // The 16 by 16 block at (first, k) as four matrices: the low k of both halves, then the high.
    __device__ static void fragment(unsigned (&words)[4], unsigned tile, int first, int k)
    {
        const int lane = threadIdx.x % 32;
        first += lane & 8;
        k += lane / 16 * 8;
        const int row = (Transposed ? k : first) + lane % 8, column = Transposed ? first : k;
        ptx::ldmatrix<Transposed>(words, tile + offset(row, column));
    }
};

template <typename Config, typename Epilogue>
struct mma : Config {
    using element = typename Config::element;
    using Config::stages, Config::tile_k, Config::tile_m, Config::tile_n;
    using Config::warps_k, Config::warps_m, Config::warps_n;

    static constexpr int threads = 32 * warps_m * warps_n * warps_k;
    static constexpr int blocks_m = tile_m / warps_m / 16, blocks_n = tile_n / warps_n / 16;
    using a_tile = operand_tile<tile_m, tile_k, Config::a_transposed, Config::a_aligned, threads>;
    using b_tile = operand_tile<tile_n, tile_k, Config::b_transposed, Config::b_aligned, threads>;
    static constexpr int stage_bytes = a_tile::bytes + b_tile::bytes;
    static constexpr int sum_pitch = tile_n + 8;
    static constexpr int width = Epilogue::width, spans = tile_m * tile_n / width;
    using piece = span<Epilogue, width, false>;
    using accumulators = float[blocks_m][2 * blocks_n][4];

    static_assert(stages * stage_bytes <= Config::shared_bytes);
    static_assert(sizeof(float[warps_k][tile_m][sum_pitch]) <= Config::shared_bytes);

    const Epilogue &epilogue;
    const shape size;
    unsigned char *const memory;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int warp_row = warp % warps_m * blocks_m * 16;
    const int warp_column = warp / warps_m % warps_n * blocks_n * 16;
    const int warp_layer = warp / (warps_m * warps_n);

    __device__ void multiply_stage(accumulators &sums, int stage) const
    {
        const unsigned tile = ptx::shared_address(memory) + stage * stage_bytes;
#pragma unroll
        for (int step = 0; step < tile_k / warps_k; step += 16) {
            const int k = warp_layer * (tile_k / warps_k) + step;
            unsigned a[blocks_m][4], b[blocks_n][4];
#pragma unroll
            for (int i = 0; i < blocks_m; i++)
                a_tile::fragment(a[i], tile, warp_row + 16 * i, k);
#pragma unroll
            for (int j = 0; j < blocks_n; j++)
                b_tile::fragment(b[j], tile + a_tile::bytes, warp_column + 16 * j, k);
#pragma unroll
            for (int i = 0; i < blocks_m; i++)
#pragma unroll
                for (int j = 0; j < 2 * blocks_n; j++)
                    ptx::mma_m16n8k16<element>(sums[i][j], a[i], b[j / 2][j % 2],
                                               b[j / 2][j % 2 + 2]);
        }
    }

    __device__ void multiply(accumulators &sums, const matrix &a, const matrix &b, int row,
                             int column, int split) const
    {
        const int share = divide_up(size.k, tile_k * Config::splits), first = split * share;
        const int steps = min(share, int(divide_up(size.k, tile_k)) - first);
#pragma unroll 1
        for (int next = 0; next < steps + stages - 1; next++) {
            unsigned char *tile = memory + next % stages * stage_bytes;
            const int step = next - (stages - 1), k = (first + next) * tile_k;
            a_tile a_copy;
            b_tile b_copy;
            if (step >= 0) {
                ptx::cp_async_wait<stages - 2>();
                __syncthreads();
            }
            if (next < steps) {
                a_copy.start(tile, a, row, size.m, k, size.k);
                b_copy.start(tile + a_tile::bytes, b, column, size.n, k, size.k);
            }
            ptx::cp_async_commit();
            if (step >= 0)
                multiply_stage(sums, step % stages);
            if (next < steps) {
                a_copy.finish(tile);
                b_copy.finish(tile + a_tile::bytes);
            }
        }
    }

    __device__ float *sum_at(int layer, int row, int column) const
    {
        return reinterpret_cast<float *>(memory) + (layer * tile_m + row) * sum_pitch + column;
    }

    __device__ void share_sums(const accumulators &sums) const
    {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < 2 * blocks_m; i++)
#pragma unroll
            for (int j = 0; j < 2 * blocks_n; j++) {
                const float *pair = &sums[i / 2][j][i % 2 * 2];
                *reinterpret_cast<vec<float, 2> *>(sum_at(warp_layer, warp_row + 8 * i + lane / 4,
                                                          warp_column + 8 * j + lane % 4 * 2)) = {
                    pair[0], pair[1]};
            }
        __syncthreads();
    }

    __device__ void finish(int batch, int top, int left, piece ahead) const
    {
#pragma unroll 1
        for (int index = threadIdx.x; index < spans; index += threads) {
            const int row = index * width / tile_n, column = index * width % tile_n;
            const piece current = ahead;
            if (index + threads < spans)
                ahead.load(epilogue, size, batch, top + row + threads * width / tile_n,
                           left + column);
            auto total = *reinterpret_cast<const vec<float, width> *>(sum_at(0, row, column));
#pragma unroll
            for (int layer = 1; layer < warps_k; layer++) {
                const auto more =
                    *reinterpret_cast<const vec<float, width> *>(sum_at(layer, row, column));
#pragma unroll
                for (int i = 0; i < width; i++)
                    total.at[i] += more.at[i];
            }
            current.apply(epilogue, size, batch, top + row, left + column, total.at);
        }
    }

    template <typename Locate>
    __device__ void run(const place &tile, Locate locate) const
    {
        const int batch = tile.batch, row = tile.row, column = tile.column;
        if (gridDim.x <= 1024) // waiting blocks would take the room of this kernel's own
            ptx::launch_dependents();
        piece first;
        first.load(epilogue, size, batch, row + threadIdx.x * width / tile_n,
                   column + threadIdx.x * width % tile_n);
        matrix a, b;
        locate(batch / Config::splits, a, b);
        accumulators sums = {};
        multiply(sums, a, b, row, column, batch % Config::splits);
        share_sums(sums);
        finish(batch, row, column, first);
    }
};

} // namespace matmul

#endif
