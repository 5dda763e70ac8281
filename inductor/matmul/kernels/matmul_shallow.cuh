// A product whose k is so short that it is all epilogue, and whose epilogue takes totals: a 1 x 1
// convolution over a few channels, say. It runs as a pointwise kernel would, with many warps that
// never meet. A warp keeps 32 columns of b in its registers, and takes band after band of rows.
//
// The order of k and of the columns within an instruction is free. So a lane loads 8 adjacent
// elements of a, and gets the sums of 8 adjacent columns.
//
// Config has element, b_transposed, totals, band and partial_totals as in matmul_hopper.cuh, and
// tile_k, which is k rounded up to 32. Both k and n are multiples of 8, and a's rows are aligned.
// The grid's warps are a multiple of those that n takes.
#ifndef REEL_MATMUL_SHALLOW_CUH
#define REEL_MATMUL_SHALLOW_CUH

#include "matmul_bands.cuh"

namespace matmul
{

template <typename Config, typename Epilogue>
struct shallow {
    using element = typename Config::element;
    using pieces = vec<unsigned, 4>[Config::tile_k / 32]; // a lane's share of k
    static constexpr int steps = Config::tile_k / 32, band = Config::band;

    const Epilogue &epilogue;
    const shape size;
    const matrix a, b;
    const int down = threadIdx.x % 32 / 4, across = threadIdx.x % 4 * 8;
    const unsigned warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32,
                   chunks = divide_up(size.n, 32);
    const int left = warp % chunks * 32, pitch = gridDim.x * blockDim.x / 32 / chunks * band;

    __device__ void load_b(pieces (&into)[4]) const
    {
        EACH (pair, 4)
            EACH (step, steps)
                EACH (i, 8) {
                    const i64 column = min(left + down / 2 * 8 + 2 * pair + down % 2, size.n - 1);
                    const i64 k = 32 * step + across + i;
                    const i64 at =
                        Config::b_transposed ? k * b.stride + column : column * b.stride + k;
                    const unsigned bits =
                        k < size.k ? static_cast<const element *>(b.data)[at].bits : 0;
                    into[pair][step].at[i / 2] =
                        i % 2 ? into[pair][step].at[i / 2] | bits << 16 : bits;
                }
    }

    __device__ const element *row_of_a(int row) const
    {
        return static_cast<const element *>(a.data) + min(row, size.m - 1) * a.stride;
    }

    __device__ void load_a(pieces (&into)[2], int top) const
    {
        EACH (half, 2)
            EACH (step, steps) {
                const int k = 32 * step + across;
                into[half][step] =
                    load_wide<8>(row_of_a(top + 8 * half + down) + k, k < size.k).pairs;
            }
    }

    __device__ void prefetch(int top) const
    {
        const int row = top + threadIdx.x % 16;
        if (row < size.m && threadIdx.x % 32 < 16)
            epilogue.prefetch(0, row, left);
        else if (left == 0)
            ptx::prefetch_l2(row_of_a(row));
    }

    __device__ static void multiply(float (&sums)[2][8], const pieces (&rows)[2],
                                    const pieces (&columns)[4])
    {
        float made[4][4] = {};
        EACH (step, 2 * steps)
            EACH (pair, 4) {
                const unsigned *upper = rows[0][step / 2].at + step % 2 * 2,
                               *lower = rows[1][step / 2].at + step % 2 * 2;
                const unsigned *right = columns[pair][step / 2].at + step % 2 * 2;
                ptx::mma_m16n8k16<element>(made[pair], {upper[0], lower[0], upper[1], lower[1]},
                                           right[0], right[1]);
            }
        EACH (half, 2)
            EACH (i, 8)
                sums[half][i] = made[i / 2][2 * half + i % 2];
    }

    __device__ void store_totals(float (&totals)[8][Config::totals], int top) const
    {
        const int column = left + across + down;
        fold_columns<8>(totals);
        EACH (t, Config::totals) {
            const float own = down % 2 ? totals[1][t] : totals[0][t],
                        other = down % 2 ? totals[0][t] : totals[1][t];
            const float total = own + __shfl_xor_sync(~0U, other, 4);
            if (column < size.n)
                epilogue.store_total(0, Config::partial_totals ? top / band : top, column, t,
                                     total);
        }
    }

    __device__ void run() const
    {
        pieces columns[4], next[2];
        load_a(next, warp / chunks * band);
        load_b(columns);
        for (int first = warp / chunks * band; first < size.m; first += pitch) {
            float totals[8][Config::totals] = {};
#pragma unroll 1
            for (int top = first; top < first + band; top += 16) {
                span<Epilogue, 8, false> operands[2];
                float sums[2][8];
                EACH (half, 2)
                    operands[half].load(epilogue, size, 0, top + 8 * half + down, left + across);
                multiply(sums, next, columns);
                load_a(next, top + 16 < first + band ? top + 16 : first + pitch);
                prefetch(top + 64 / band * pitch);
                EACH (half, 2)
                    operands[half].apply(epilogue, size, 0, top + 8 * half + down, left + across,
                                         sums[half], totals);
            }
            store_totals(totals, first);
        }
    }
};

} // namespace matmul

#endif
