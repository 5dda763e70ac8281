// A main loop for matmul_hopper.cuh that makes the weight's gradient of a narrow convolution. There
// b is made of patches, k counts pixels, and a tile's columns are one box of each tap in a row.
//
// Such a product is bound by loading b, whose boxes hold the same pixels, each a tap further on.
// Here they are loaded once, and wgmma reads them as boxes that overlap. For that, k also counts
// the padding between two lines, where a has zeros.
//
// Config is as for dense_scheduler, with no cluster. Its `patches` walk the padded lines, with one
// tap across; `across` is the true window, whose stride is 1, and `stage_pixels` are the rows of
// b's box. a is mapped as images of so many `lines`, and its walk has `pitch` places in each.
#ifndef REEL_MATMUL_OVERLAPPING_CUH
#define REEL_MATMUL_OVERLAPPING_CUH

#include "matmul_hopper.cuh"

namespace matmul
{

template <typename Config>
struct overlapping_scheduler : dense_scheduler<Config> {
    template <typename Problem>
    __device__ static overlapping_scheduler make(const Problem *, const shape &size,
                                                 unsigned char *)
    {
        const unsigned depth = unsigned(size.k) / Config::across::places * Config::pitch;
        return {{{}, size, 0, int(divide_up(depth, Config::tile_k * Config::splits))}};
    }
};

template <typename Config, typename Problem>
struct overlapping_loop : wgmma_loop<Config, Problem> {
    using Ring = wgmma_loop<Config, Problem>;
    using across = typename Config::across;
    using slot = ring_slot<Config::stages>;
    using Ring::a_boxes, Ring::bands, Ring::base;

    static constexpr bool slides = true;
    static constexpr int a_bytes = a_boxes * box_bytes;
    static constexpr int stage_bytes = a_bytes + Config::stage_pixels * 128;
    static constexpr int bytes = Config::stages * stage_bytes;

    static_assert(Config::cluster == 1 && Config::tile_n == across::taps * box);

    __device__ void fill(const slot &next, const place &tile, unsigned k) const
    {
        const Problem &given = this->problems[tile.problem];
        const unsigned target = base + next.stage * stage_bytes, arrival = this->loaded(next.stage);
        const unsigned line = k / Config::pitch;
        this->claim(next, 2 * (Config::tile_m * Config::a_filled +
                               Config::stage_pixels * Config::b_filled));
#pragma unroll
        for (int i = 0; i < a_boxes; i++)
            ptx::tma_load_pixels(target + i * box_bytes, &given.a, arrival, tile.row + i * box,
                                 k % Config::pitch, line % Config::lines, line / Config::lines, 0,
                                 0);
        Config::patches::load(target + a_bytes, &given.b, arrival, k, tile.column / across::taps,
                              tile.row);
    }

    // The swizzle is a function of the address alone, so a box may start at any row.
    __device__ void multiply(typename Ring::accumulators &sums, slot &next, int steps, int team,
                             int member, const place &) const
    {
        constexpr int tap_bytes = across::reach / (across::taps - 1) * 128, k_step = 128;
        int previous = 0;
#pragma unroll 1
        for (int step = 0; step < steps; step++, next.advance()) {
            const unsigned stage = base + next.stage * stage_bytes;
            const auto left =
                ptx::wgmma_descriptor(stage + member * bands * box_bytes, box_bytes, 1024);
            const auto right = ptx::wgmma_descriptor(stage + a_bytes, tap_bytes, 1024);
            ptx::mbarrier_wait(this->loaded(next.stage), next.parity);
            ptx::wgmma_fence();
#pragma unroll
            for (int k = 0; k < 4; k++)
#pragma unroll
                for (int band = 0; band < bands; band++)
                    ptx::wgmma_ss<typename Config::element, true, true>(
                        sums[band], left + band * (box_bytes / 16) + k * k_step, right + k * k_step,
                        step > 0 || k > 0);
            ptx::wgmma_commit();
            ptx::wgmma_wait<1>();
            if (step > 0)
                this->release(previous);
            previous = next.stage;
        }
        if constexpr (Config::teams > 1)
            ptx::barrier_arrive(2 - team, 256 * Config::consumers);
        ptx::wgmma_wait<0>();
#pragma unroll
        for (int band = 0; band < bands; band++)
            ptx::pin_registers(sums[band]);
        if (steps > 0)
            this->release(previous);
        else
            memset(sums, 0, sizeof sums);
    }
};

template <typename Config, typename Problem>
using overlapping_hopper =
    hopper<Config, Problem, overlapping_scheduler<Config>, overlapping_loop<Config, Problem>>;

} // namespace matmul

#endif
