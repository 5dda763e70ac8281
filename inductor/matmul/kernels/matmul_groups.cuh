// Grouped products on the templates that have a block for each tile. To such a template, a group is
// an ordinary product with other bounds.
//
// Config has these constants besides:
//     ragged_k                the groups divide k, and each has a batch of the result; otherwise
//                             they divide m, and each has a batch of b
//     a_gathered, b_gathered  the operand's rows, along the ragged axis, are picked by an index
#ifndef REEL_MATMUL_GROUPS_CUH
#define REEL_MATMUL_GROUPS_CUH

#include "matmul.cuh"
#include "row_groups.h"

namespace matmul
{

struct row_groups {
    i64 count;
    const i64 *ends, *picks;
};

// Like run_tile, where a Problem also has `groups`.
template <typename Kernel, typename Problem, typename Locate>
__device__ __forceinline__ void run_group_tile(const Problem &given, shape size,
                                               unsigned char *memory, Locate locate)
{
    const row_groups &groups = given.groups;
    place tile = {};
    wait_for_producers();
    if constexpr (Kernel::ragged_k) {
        tile = place_of_block(size, Kernel::tile_m, Kernel::tile_n);
        tile.start = group_start(groups.ends, tile.batch);
        size.k = groups.ends[tile.batch] - tile.start;
    } else {
        const unsigned columns = divide_up(size.n, Kernel::tile_n), number = blockIdx.x / columns;
        tile.group = group_of_tile(groups.ends, groups.count, Kernel::tile_m, number);
        tile.row = row_of_tile(groups.ends, tile.group, Kernel::tile_m, number);
        tile.column = blockIdx.x % columns * Kernel::tile_n;
        size.m = groups.ends[tile.group];
        if (tile.row >= size.m)
            return;
    }
    const auto start_at_group = [&](matrix &operand, bool gathered) {
        if (gathered)
            operand.picks = groups.picks + tile.start;
        else
            operand.data = static_cast<const typename Kernel::element *>(operand.data) +
                           tile.start * operand.stride;
    };
    Kernel{{}, given.epilogue, size, memory}.run(tile, [&](unsigned, matrix &a, matrix &b) {
        locate(tile.group, a, b);
        start_at_group(a, Kernel::a_gathered);
        start_at_group(b, Kernel::b_gathered);
    });
}

} // namespace matmul

#endif
