// Sums down the columns of a, over bands of 64 rows, while matmul_hopper.cuh has it in its ring.
// A layer's input gradient reads the whole gradient of its output, so this gives that of its bias.
//
// The producer's other warps do it, a box each in turn. Tiles that lie side by side load the same
// boxes, and take turns too. Of Config it uses summed_terms, which has a bit for each term whose a
// is summed. The Problem has `bands`, where each term's sums go.
#ifndef REEL_MATMUL_OPERAND_SUMS_CUH
#define REEL_MATMUL_OPERAND_SUMS_CUH

#include "matmul_bands.cuh"
#include "matmul_main_loop.cuh"

namespace matmul
{

template <typename Config, typename Problem, typename Scheduler>
struct operand_summer {
    using Ring = wgmma_loop<Config, Problem>;

    const Ring ring;
    const Scheduler tiles;
    const unsigned char *const memory;
    int boxes_to_skip; // before this warp's next
    ring_slot<Config::stages> slot = {};

    // `to` is for the first column, and `left` columns exist.
    __device__ void sum_box(const unsigned char *rows, float *to, int left) const
    {
        const int lane = ring.lane;
        float own[8][1] = {};
#pragma unroll 4
        for (int i = 0; i < box / 4; i++) {
            const int row = i * 4 + lane / 8;
            const auto piece = *reinterpret_cast<const packed<typename Config::element, 8> *>(
                rows + row * 128 + (lane ^ row) % 8 * 16);
#pragma unroll
            for (int j = 0; j < 8; j++)
                own[j][0] += piece[j];
        }
        fold_columns<8>(own);
#pragma unroll
        for (int j = 0; j < 2; j++)
            if (lane % 8 * 8 + lane / 8 * 2 + j < left)
                to[lane % 8 * 8 + lane / 8 * 2 + j] = own[j][0];
    }

    __device__ void sum_stage(const place &tile, float *bands, int k, int depth)
    {
#pragma unroll 1
        for (int i = 0; i < Ring::a_boxes && tile.row + i * box < tiles.size.m; i++) {
            if (boxes_to_skip == 0)
                sum_box(memory + slot.stage * Ring::stage_bytes + i * box_bytes,
                        bands + i64(tile.row / box + i) * depth + k, depth - k);
            boxes_to_skip = (boxes_to_skip ? boxes_to_skip : Ring::summers) - 1;
        }
    }

    __device__ void walk(const place &tile, int term, int first_k, int steps, int depth)
    {
        int steps_to_skip = tile.column / Config::tile_n;
#pragma unroll 1
        for (int step = 0; step < steps; step++, slot.advance()) {
            ptx::mbarrier_wait(ring.loaded(slot.stage), slot.parity);
            if (Config::summed_terms >> term & 1 && steps_to_skip-- == 0) {
                sum_stage(tile, ring.problems->bands[term], first_k + step * box, depth);
                steps_to_skip = divide_up(tiles.size.n, Config::tile_n) - 1;
            }
            __syncwarp();
            ring.release(slot.stage);
        }
    }

    template <typename... Terms>
    __device__ void run(terms<Terms...>)
    {
        place tile;
        for (unsigned turn = 0; tiles.find(turn, tile); turn++) {
            int term = 0;
            walk(tile, term, tiles.k_of(tile, 0), tiles.steps_of(tile), tiles.size.k);
            (walk(tile, ++term, 0, Terms::steps, Terms::depth), ...);
        }
    }
};

} // namespace matmul

#endif
