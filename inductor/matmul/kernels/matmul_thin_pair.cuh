// Two thin products from one pass over a large matrix x: x b, and x^T c. An adapter's two gradients
// are such a pair, and each alone does little but wait for x.
//
// A block takes a slab of x's rows, and every `parts`th box of its columns, with a warpgroup for
// each product. Both are thus split along their k, and leave their sums for `combine`.
//
// Config has the type `element`, and these constants:
//     slabs, parts                of each x
//     b_transposed, c_transposed  the operand is contiguous along its 16 columns
//     shared_bytes                what the host allows for
#ifndef REEL_MATMUL_THIN_PAIR_CUH
#define REEL_MATMUL_THIN_PAIR_CUH

#include "matmul_main_loop.cuh"

namespace matmul
{

// Where a thin product of an even width leaves its splits, which lie `pitch` apart.
struct thin_partials {
    f32 *first;
    i64 pitch, m, n;

    __device__ void store(const float (&sums)[8], int split, int top) const
    {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int row = top + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4 + i % 2 * 8;
            const int column = i / 2 * 8 + threadIdx.x % 4 * 2;
            const float both[] = {sums[2 * i], sums[2 * i + 1]};
            if (row < m && column < n)
                store_wide(first + split * pitch + row * n + column, both);
        }
    }
};

struct thin_problem {
    tensor_map x, b, c;
    thin_partials across, down; // of x b, and of x^T c
};

template <typename Config>
struct thin_pair {
    using element = typename Config::element;
    static constexpr int bands = 8, stages = 3, parts = Config::parts, thin_bytes = 16 * 128;
    // Shared memory holds the slab's c; stages with a box of x for each band, and one of b; and a
    // barrier for each box of x.
    static constexpr int stage_bytes = bands * box_bytes + thin_bytes;
    static constexpr int barriers = bands * thin_bytes + stages * stage_bytes;
    static_assert(barriers + 8 * stages * bands <= Config::shared_bytes);

    const thin_problem *const problems;
    const unsigned base; // the address of shared memory
    const int part = blockIdx.x % parts, slab = blockIdx.x / parts % Config::slabs;
    const thin_problem &own = problems[blockIdx.x / parts / Config::slabs];
    const int steps = divide_up(divide_up(own.down.m, box) - part, parts);

    __device__ int column_of(int step) const
    {
        return (step * parts + part) * box;
    }

    __device__ unsigned boxes(int step) const
    {
        return base + bands * thin_bytes + step % stages * stage_bytes;
    }

    __device__ unsigned loaded(int step, int band) const
    {
        return base + barriers + 8 * (step % stages * bands + band);
    }

    template <bool Transposed>
    __device__ static void load_thin(unsigned target, const void *map, unsigned arrival, int k)
    {
        ptx::tma_load(target, map, arrival, Transposed ? 0 : k, Transposed ? k : 0, 0);
    }

    __device__ void fill(int step) const
    {
        const int column = column_of(step);
#pragma unroll
        for (int band = 0; band < bands; band++) {
            const unsigned arrival = loaded(step, band), row = (slab * bands + band) * box;
            ptx::mbarrier_arrive_expect(arrival, box_bytes + (!band + !step) * thin_bytes);
            ptx::tma_load(boxes(step) + band * box_bytes, &own.x, arrival, column, row, 0);
            if (band == 0)
                load_thin<Config::b_transposed>(boxes(step) + bands * box_bytes, &own.b, arrival,
                                                column);
            if (step == 0)
                load_thin<Config::c_transposed>(base + band * thin_bytes, &own.c, arrival, row);
        }
    }

    // The `k`th quarter of a box of x, or of its transpose, by that of a thin box.
    template <bool XTransposed, bool Transposed>
    __device__ static void multiply(float (&sums)[8], unsigned x, unsigned thin, int k,
                                    bool accumulate)
    {
        ptx::wgmma_ss<element, XTransposed, Transposed>(
            sums, describe_boxes<XTransposed, box>(x) + k * quarter_of_box<XTransposed, box>,
            describe_boxes<Transposed, 16>(thin) + k * quarter_of_box<Transposed, 16>,
            accumulate || k > 0);
    }

    template <bool Down>
    __device__ void take_steps(bool feeds) const
    {
        float sums[Down ? 1 : bands][8] = {};
#pragma unroll 1
        for (int step = 0; step < steps; step++) {
#pragma unroll
            for (int band = 0; band < bands; band++) {
                const unsigned x = boxes(step) + band * box_bytes;
                ptx::mbarrier_wait(loaded(step, band), step / stages & 1);
                ptx::wgmma_fence();
#pragma unroll
                for (int k = 0; k < 4; k++)
                    if constexpr (Down)
                        multiply<true, Config::c_transposed>(sums[0], x, base + band * thin_bytes,
                                                             k, band);
                    else
                        multiply<false, Config::b_transposed>(
                            sums[band], x, boxes(step) + bands * box_bytes, k, true);
                ptx::wgmma_commit();
            }
            ptx::wgmma_wait<0>();
#pragma unroll
            for (auto &each : sums)
                ptx::pin_registers(each);
            if (step + stages < steps) {
                ptx::barrier_sync(1, 256);
                if (feeds)
                    fill(step + stages);
                __syncwarp();
            }
            if constexpr (Down)
                own.down.store(sums[0], slab, column_of(step));
        }
        ptx::launch_dependents();
#pragma unroll
        for (int band = 0; !Down && band < bands; band++)
            own.across.store(sums[band], part, (slab * bands + band) * box);
    }

    __device__ void run() const
    {
        const bool feeds = __shfl_sync(~0U, threadIdx.x / 32, 0) == 0 && ptx::elect_one();
        if (feeds) {
            ptx::tma_prefetch_map(&own.x);
            ptx::tma_prefetch_map(&own.b);
            ptx::tma_prefetch_map(&own.c);
#pragma unroll
            for (int i = 0; i < stages * bands; i++)
                ptx::mbarrier_init(loaded(0, i), 1);
            ptx::fence_mbarrier_init();
        }
        wait_for_producers();
        if (slab * bands * box >= own.across.m) { // there are slabs for the most rows
            for (int step = 0; step < steps; step++)
                own.down.store({}, slab, column_of(step));
            return;
        }
#pragma unroll 1
        for (int step = 0; feeds && step < min(steps, stages); step++)
            fill(step);
        __syncthreads();

        if (__shfl_sync(~0U, threadIdx.x / 128, 0))
            take_steps<true>(false);
        else
            take_steps<false>(feeds);
    }
};

} // namespace matmul

#endif
