// What the main loop of matmul_hopper.cuh does differently with 8-bit reals.
//
// wgmma reads bytes from shared memory only along k, and both operands of a weight's gradient lie
// the other way. But it also takes `a` from registers, so a transposed `a` is turned on its way
// there, and needs no transposed copy. That leaves a thread with the sums of rows 2i and 2i + 1 of
// its strip, in the places of rows i and i + 8.
//
// wgmma adds bytes' products with about 14 bits, so a long sum would lose its small terms. A loop
// that promotes moves the sums' leading bits to bf16 every few steps, and goes on from the exact
// remainders. That takes half the registers of a second set of f32, so the widest tile still fits.
#ifndef REEL_MATMUL_SCALED_CUH
#define REEL_MATMUL_SCALED_CUH

#include "matmul_main_loop.cuh"

namespace matmul
{

template <typename Config, typename Problem>
struct scaled_loop {
    using Ring = wgmma_loop<Config, Problem>;
    using accumulators = typename Ring::accumulators;
    using slot = ring_slot<Config::stages>;
    static constexpr int columns = Config::tile_n / 2;
    static constexpr int steps_between_promotions = Config::promoted_terms / Config::tile_k;

    static_assert(!Config::b_transposed);
    static_assert(!Ring::turns_a || Config::tile_m == 128);
    static_assert(!(Ring::turns_a || steps_between_promotions > 0) ||
                  (Config::teams == 1 && Ring::bands == 1));

    const Ring ring;
    const int team, member;

    // ldmatrix turns pairs of bytes, so it gives a lane two rows at two values of k. The lane wants
    // four values, and takes them from two matrices. Half of the lanes have those the other way
    // round, so that the eight lines of a matrix lie in different banks.
    __device__ void load_turned(unsigned (&fragments)[4][4], unsigned tile) const
    {
        const unsigned lane = ring.lane, strip = member * 4 + threadIdx.x / 32 % 4;
        const unsigned k =
            lane / 16 * 16 + lane % 8 / 2 * 4 + (lane / 8 ^ lane / 4) % 2 * 2 + lane % 2;
        const unsigned even_row = lane % 4 < 2 ? 0x6420 : 0x2064, odd_row = even_row + 0x1111;
#pragma unroll
        for (int part = 0; part < 4; part++) {
            unsigned pairs[4];
            ptx::ldmatrix<true>(pairs, tile + (part * 32 + k) * 128 + (strip ^ k % 8) * 16);
#pragma unroll
            for (int i = 0; i < 4; i++)
                fragments[part][i] =
                    __byte_perm(pairs[i & 2], pairs[i | 1], i % 2 ? odd_row : even_row);
        }
    }

    // A step must end before the next may load its registers. The other consumer fills that gap.
    __device__ void multiply_turned(accumulators &sums, slot &next, int steps) const
    {
#pragma unroll 1
        for (int step = 0; step < steps; step++, next.advance()) {
            const unsigned tile = ring.base + next.stage * Ring::stage_bytes;
            const auto right =
                ptx::wgmma_descriptor(tile + Ring::a_boxes * box_bytes, box_bytes, 1024);
            unsigned left[4][4];
            ptx::mbarrier_wait(ring.loaded(next.stage), next.parity);
            load_turned(left, tile);
#pragma unroll
            for (int part = 0; part < 4; part++)
                ptx::pin_registers(left[part]);
            ptx::wgmma_fence();
#pragma unroll
            for (int part = 0; part < 4; part++)
                ptx::wgmma_rs<typename Ring::a_element, false, typename Ring::b_element>(
                    sums[0], left[part], right + 2 * part, true);
            ptx::wgmma_commit();
            ptx::wgmma_wait<0>();
            ring.release(next.stage);
        }
    }

    __device__ void multiply_straight(accumulators &sums, slot &next, int steps) const
    {
        int previous = 0;
#pragma unroll 1
        for (int step = 0; step < steps; step++, next.advance()) {
            ptx::mbarrier_wait(ring.loaded(next.stage), next.parity);
            ring.template multiply_stage<term<box, false, false>>(sums, next.stage, member, true);
            ptx::wgmma_wait<1>();
            if (step > 0)
                ring.release(previous);
            previous = next.stage;
        }
        ptx::wgmma_wait<0>();
        ring.release(previous);
    }

    __device__ void add_steps(accumulators &sums, slot &next, int steps) const
    {
        if constexpr (Ring::turns_a)
            multiply_turned(sums, next, steps);
        else
            multiply_straight(sums, next, steps);
        ptx::pin_registers(sums[0]);
    }

    // Each word holds two bf16.
    __device__ static float leading_part(const unsigned (&words)[columns / 2], int i)
    {
        return __uint_as_float(i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
    }

    __device__ void add_with_promotions(accumulators &sums, slot &next, int steps) const
    {
        unsigned leading[columns / 2] = {};
#pragma unroll 1
        while (steps > 0) {
            add_steps(sums, next, min(steps, steps_between_promotions));
            steps -= steps_between_promotions;
#pragma unroll
            for (int i = 0; i < columns; i++)
                sums[0][i] += leading_part(leading, i);
            if (steps <= 0)
                break;
#pragma unroll
            for (int i = 0; i < columns; i += 2) {
                leading[i / 2] = ptx::pack<typename Config::element>(sums[0][i], sums[0][i + 1]);
                sums[0][i] -= leading_part(leading, i);
                sums[0][i + 1] -= leading_part(leading, i + 1);
            }
            ptx::pin_registers(sums[0]);
        }
    }

    __device__ void multiply(accumulators &sums, slot &next, int steps, const Problem &given) const
    {
        const float scale = *given.scales[0] * *given.scales[1];
        if constexpr (steps_between_promotions > 0) {
            ring.forget(sums);
            add_with_promotions(sums, next, steps);
        } else if constexpr (Ring::turns_a) {
            ring.forget(sums);
            add_steps(sums, next, steps);
        } else {
            ring.multiply(sums, next, steps, team, member, terms<>{});
        }
#pragma unroll
        for (int i = 0; i < Ring::bands * columns; i++)
            sums[i / columns][i % columns] *= scale;
    }
};

} // namespace matmul

#endif
