// A main loop for matmul_hopper.cuh where a is made of patches and the product is narrow.
//
// Such a product is bound by loading a, which comes once for each tap. Here a stage holds a tile's
// pixels once for a whole row of taps, with the padding between their lines, and each tap reads
// them a little further on. Only ldmatrix can skip that padding, so a goes through registers.
//
// Config is as for dense_scheduler, with no cluster and no splits. Its `patches` walk the padded
// lines, with one tap across; `across` is the true window, whose stride is 1, and `stage_pixels`
// are the rows of the map's box.
#ifndef REEL_MATMUL_SLIDING_CUH
#define REEL_MATMUL_SLIDING_CUH

#include "matmul_hopper.cuh"

namespace matmul
{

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

    // A row's place in the padded lines.
    __device__ static unsigned padded(unsigned row)
    {
        return row + row / across::places * across::reach;
    }

    __device__ void fill(const slot &next, const place &tile, int k) const
    {
        constexpr unsigned channels = Config::patches::channels;
        const Problem &given = this->problems[tile.problem];
        const unsigned target = base + next.stage * stage_bytes, arrival = this->loaded(next.stage);
        ptx::mbarrier_wait(this->consumed(next.stage), next.parity ^ 1);
        ptx::mbarrier_arrive_expect(arrival, stage_bytes);
        Config::patches::load(target, &given.a, arrival, padded(tile.row), k);
#pragma unroll
        for (int tap = 0; tap < across::taps; tap++)
            this->template load<b_boxes, 1, Config::b_transposed>(
                target + a_bytes + tap * tap_bytes, &given.b, arrival, tile.column, k % channels,
                k / channels * across::taps + tap);
    }

    // One set of registers is loaded while the matrix units work on the other. A stage is released
    // once the next has begun.
    __device__ void multiply(typename Ring::accumulators &sums, slot &next, int steps, int team,
                             int member, const place &tile) const
    {
        constexpr int b_step = Config::b_transposed ? 128 : 2;
        unsigned starts[across::taps][bands], left[2][bands][4];
#pragma unroll
        for (int band = 0; band < bands; band++) {
            const unsigned own =
                (member * bands + band) * box + threadIdx.x / 32 % 4 * 16 + lane % 16;
#pragma unroll
            for (int tap = 0; tap < across::taps; tap++) {
                const unsigned row =
                    padded(tile.row + own) - padded(tile.row) + across::offset(tap);
                starts[tap][band] = row * 128 + (lane / 16 ^ row % 8) * 16;
            }
        }
        int previous = 0;
#pragma unroll 1
        for (int step = 0; step < steps; step++, next.advance()) {
            const unsigned stage = base + next.stage * stage_bytes;
            const auto right = ptx::wgmma_descriptor(stage + a_bytes, box_bytes, 1024);
            ptx::mbarrier_wait(this->loaded(next.stage), next.parity);
#pragma unroll
            for (int part = 0; part < 4 * across::taps; part++) {
                const int tap = part / 4, k = part % 4;
#pragma unroll
                for (int band = 0; band < bands; band++) {
                    ptx::ldmatrix(left[k % 2][band], stage + (starts[tap][band] ^ k * 32));
                    ptx::pin_registers(left[k % 2][band]);
                }
                ptx::wgmma_fence();
#pragma unroll
                for (int band = 0; band < bands; band++)
                    ptx::wgmma_rs<typename Config::element, Config::b_transposed>(
                        sums[band], left[k % 2][band], right + tap * (tap_bytes / 16) + k * b_step,
                        step > 0 || part > 0);
                ptx::wgmma_commit();
                ptx::wgmma_wait<1>();
                if (part == 0 && step > 0)
                    this->release(previous);
            }
            previous = next.stage;
        }
        if constexpr (Config::teams > 1)
            ptx::barrier_arrive(2 - team, 256 * Config::consumers);
        ptx::wgmma_wait<0>();
#pragma unroll
        for (int band = 0; band < bands; band++)
            ptx::pin_registers(sums[band]);
        this->release(previous);
    }
};

template <typename Config, typename Problem>
using sliding_hopper =
    hopper<Config, Problem, sliding_scheduler<Config>, sliding_loop<Config, Problem>>;

} // namespace matmul

#endif
