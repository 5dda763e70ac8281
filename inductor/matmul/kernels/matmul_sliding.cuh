// A main loop for matmul_hopper.cuh where a is made of patches and the product is narrow.
//
// Such a product is bound by loading a, which comes once for each tap, and by shared memory, which
// narrow instructions read more than wide ones. So a stage holds a tile's pixels once for a whole
// row of taps, with the padding between their lines, and each tap reads them a little further on.
// And wgmma makes the transpose, in which the pixels are its wide side. At the end that is turned
// back through the last stage, which leaves out the padding.
//
// Config is as for dense_scheduler, with tiles of 256 x 64, one consumer, no cluster and no splits.
// Its `patches` walk the padded lines, with one tap across and `pitch` places; `across` is the true
// window, whose stride is 1. A tile spans `padded_pixels` of them at most, from 264 to 280, and
// `stage_pixels` are the rows of the map's box.
#ifndef REEL_MATMUL_SLIDING_CUH
#define REEL_MATMUL_SLIDING_CUH

#include "matmul_hopper.cuh"

namespace matmul
{

template <typename Element>
__device__ __forceinline__ float widen_half(unsigned pair, bool second)
{
    return ptx::is_bf16<Element> ? __uint_as_float(second ? pair & 0xffff0000 : pair << 16)
                                 : widen_f16(second ? pair >> 16 : pair);
}

template <typename Config>
struct sliding_scheduler : dense_scheduler<Config> {
    static_assert(Config::cluster == 1 && Config::splits == 1);

    template <typename Problem>
    __device__ static sliding_scheduler make(const Problem *, const shape &size, unsigned char *)
    {
        return {{{}, size, 0, int(size.k / (Config::tile_k * Config::across::taps))}};
    }
};

template <typename Config, typename Problem>
struct sliding_loop : wgmma_loop<Config, Problem> {
    using Ring = wgmma_loop<Config, Problem>;
    using across = typename Config::across;
    using slot = ring_slot<Config::stages>;
    using Ring::b_boxes, Ring::bands, Ring::base, Ring::lane;

    static constexpr bool slides = true;
    static constexpr int a_bytes = Config::stage_pixels * 128, tap_bytes = b_boxes * box_bytes;
    static constexpr int stage_bytes = a_bytes + across::taps * tap_bytes;
    static constexpr int bytes = Config::stages * stage_bytes;

    static_assert(bands == 4 && b_boxes == 1 && Config::rounds);

    // The transposed tile, in two parts since no instruction is as wide.
    struct transposed_sums {
        static constexpr int first_pixels = Config::padded_pixels - 136;
        float first[first_pixels / 2], second[68];

        __device__ float operator[](int i) const
        {
            const int later = i - first_pixels / 2;
            return later < 0 ? first[i] : later < 68 ? second[later] : 0;
        }
    };

    // A row's place in the padded lines.
    __device__ static unsigned padded(unsigned row)
    {
        return row + row / across::places * (Config::pitch - across::places);
    }

    __device__ void fill(const slot &next, const place &tile, int k) const
    {
        constexpr unsigned channels = Config::patches::channels;
        const Problem &given = this->problems[tile.problem];
        const unsigned target = base + next.stage * stage_bytes, arrival = this->loaded(next.stage);
        ptx::mbarrier_wait(this->consumed(next.stage), next.parity ^ 1);
        ptx::mbarrier_arrive_expect(arrival, stage_bytes / box * Config::a_filled);
        Config::patches::load(target, &given.a, arrival, padded(tile.row), k, tile.column);
#pragma unroll
        for (int tap = 0; tap < across::taps; tap++)
            this->template load<b_boxes, 1, Config::b_transposed>(
                target + a_bytes + tap * tap_bytes, &given.b, arrival, tile.column,
                k % channels / box * Config::b_filled, k / channels * across::taps + tap);
    }

    // The swizzle is a function of the address alone, so an operand may start at any row.
    __device__ void multiply_stage(transposed_sums &sums, unsigned stage, bool accumulate) const
    {
        using element = typename Config::element;
        constexpr bool turned = Config::b_transposed;
        const auto weights = ptx::wgmma_descriptor(stage + a_bytes, box_bytes, 1024);
        const auto pixels = ptx::wgmma_descriptor(stage, box_bytes, 1024);
        constexpr int depth = Config::a_filled / 16;
        ptx::wgmma_fence();
#pragma unroll
        for (int part = 0; part < depth * across::taps; part++) {
            const int tap = part / depth, k = part % depth;
            const auto left = weights + tap * (tap_bytes / 16) + k * (turned ? 128 : 2);
            const auto right = pixels + across::offset(tap) * 8 + k * 2;
            ptx::wgmma_ss<element, turned, false>(sums.first, left, right, accumulate || part > 0);
            ptx::wgmma_ss<element, turned, false>(sums.second, left, right + sums.first_pixels * 8,
                                                  accumulate || part > 0);
        }
        ptx::wgmma_commit();
    }

    // The sums come back rounded, as the epilogue would round them.
    __device__ void turn(const transposed_sums &from, typename Ring::accumulators &to,
                         unsigned scratch, const place &tile) const
    {
        using element = typename Config::element;
        const int warp = threadIdx.x / 32 % 4, barrier = warpgroup_barrier();
        const unsigned piece = 2 * warp + lane / 8 % 2;
        const unsigned target =
            scratch + (lane / 16 * 8 + lane % 8) * 128 + (piece ^ lane % 8) * 16;
        unsigned words[4];
        ptx::barrier_sync(barrier, 128);
#pragma unroll
        for (int square = 0; square * 16 < Config::padded_pixels; square++) {
#pragma unroll
            for (int j = 0; j < 4; j++)
                words[j] =
                    ptx::pack<element>(from[8 * square + 2 * j], from[8 * square + 2 * j + 1]);
            ptx::stmatrix<true>(target + square * 16 * 128, words);
        }
        ptx::barrier_sync(barrier, 128);
#pragma unroll
        for (int band = 0; band < bands; band++) {
            const unsigned row =
                padded(tile.row + band * box + warp * 16 + lane % 16) - padded(tile.row);
            const unsigned source = scratch + row * 128 + (lane / 16 ^ row % 8) * 16;
#pragma unroll
            for (int square = 0; square < 4; square++) {
                ptx::ldmatrix(words, source ^ square * 32);
#pragma unroll
                for (int j = 0; j < 8; j++)
                    to[band][8 * square + j] = widen_half<element>(words[j / 2], j % 2);
            }
        }
        ptx::fence_proxy_async();
        __syncwarp();
    }

    // A stage is released one step late, once its wgmma is known to be done.
    __device__ void multiply(typename Ring::accumulators &sums, slot &next, int steps, int team,
                             int, const place &tile) const
    {
        transposed_sums transposed = {};
        int previous = 0;
#pragma unroll 1
        for (int step = 0; step < steps; step++, next.advance()) {
            ptx::mbarrier_wait(this->loaded(next.stage), next.parity);
            multiply_stage(transposed, base + next.stage * stage_bytes, step > 0);
            ptx::wgmma_wait<1>();
            if (step > 0)
                this->release(previous);
            previous = next.stage;
        }
        if constexpr (Config::teams > 1)
            ptx::barrier_arrive(2 - team, 256);
        ptx::wgmma_wait<0>();
        ptx::pin_registers(transposed.first);
        ptx::pin_registers(transposed.second);
        turn(transposed, sums, base + previous * stage_bytes, tile);
        this->release(previous);
    }
};

template <typename Config, typename Problem>
using sliding_hopper =
    hopper<Config, Problem, sliding_scheduler<Config>, sliding_loop<Config, Problem>>;

} // namespace matmul

#endif
