// The matrix product without matrix units, for the dtypes that neither they nor a library take.
// A block of 256 threads makes a tile of 64 by 64.
//
// Config has `element`, and these constants:
//     a_transposed, b_transposed  the operand is contiguous along m or n instead of k
//     shared_bytes                what the host allows for
#ifndef REEL_MATMUL_PLAIN_CUH
#define REEL_MATMUL_PLAIN_CUH

#include "matmul.cuh"

namespace matmul
{

template <typename Config, typename Epilogue>
struct plain : Config {
    using element = typename Config::element;
    using sum = typename Epilogue::sum;
    static constexpr int side = 64, depth = 16, threads = 256;
    using tile = sum[depth][side + 1];
    static_assert(2 * sizeof(tile) <= Config::shared_bytes);

    const Epilogue &epilogue;
    const shape size;
    unsigned char *const memory;

    __device__ static f32 widen(bf16 x)
    {
        return from_bf16(x);
    }

    __device__ static f32 widen(f16 x)
    {
        return from_f16(x);
    }

    template <int Fraction>
    __device__ static f32 widen(fp8<Fraction> x)
    {
        return unpack_fp8<Fraction>(x.bits, 0);
    }

    template <typename T>
    __device__ static T widen(T x)
    {
        return x;
    }

    __device__ static f32 multiply_add(f32 a, f32 b, f32 c)
    {
        return fmaf(a, b, c);
    }

    __device__ static f64 multiply_add(f64 a, f64 b, f64 c)
    {
        return fma(a, b, c);
    }

    template <typename Integer>
    __device__ static Integer multiply_add(Integer a, Integer b, Integer c)
    {
        return wrap_add(wrap_mul(a, b), c);
    }

    template <bool Transposed>
    __device__ void load(tile &to, const matrix &from, int first, int extent, int first_k) const
    {
        const auto *data = static_cast<const element *>(from.data);
        for (int index = threadIdx.x; index < side * depth; index += threads) {
            const int i = Transposed ? index % side : index / depth,
                      k = Transposed ? index / side : index % depth;
            const int line = Transposed ? first_k + k : first + i,
                      along = Transposed ? first + i : first_k + k;
            to[k][i] =
                first + i < extent && first_k + k < size.k
                    ? widen(data[(from.picks ? from.picks[line] : line) * from.stride + along])
                    : 0;
        }
    }

    template <typename Locate>
    __device__ void run(const place &at, Locate locate) const
    {
        tile *tiles = reinterpret_cast<tile *>(memory);
        const int row = threadIdx.x / 16, column = threadIdx.x % 16;
        matrix a, b;
        locate(at.batch, a, b);
        sum sums[16] = {};
        for (int first_k = 0; first_k < size.k; first_k += depth) {
            load<Config::a_transposed>(tiles[0], a, at.row, size.m, first_k);
            load<Config::b_transposed>(tiles[1], b, at.column, size.n, first_k);
            __syncthreads();
            for (int k = 0; k < depth; k++)
#pragma unroll
                for (int i = 0; i < 16; i++)
                    sums[i] = multiply_add(tiles[0][k][row + i / 4 * 16],
                                           tiles[1][k][column + i % 4 * 16], sums[i]);
            __syncthreads();
        }
#pragma unroll 1
        for (int i = 0; i < 16; i++) {
            span<Epilogue, 1, false> one;
            const int own_row = at.row + row + i / 4 * 16,
                      own_column = at.column + column + i % 4 * 16;
            one.load(epilogue, size, at.batch, own_row, own_column);
            one.apply(epilogue, size, at.batch, own_row, own_column, &sums[i]);
        }
    }
};

} // namespace matmul

#endif
