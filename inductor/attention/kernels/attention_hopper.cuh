/* Attention on sm_90a. A block stays on its multiprocessor and takes work by ticket. One warp, the
 * producer, decides what comes next and has the copy engine fetch it; Job::groups warpgroups each
 * own 64 rows and multiply with wgmma, so that one's softmax overlaps another's products. */
#ifndef REEL_ATTENTION_HOPPER_CUH
#define REEL_ATTENTION_HOPPER_CUH

#include "attention_hopper_producer.cuh"
#include "attention_hopper_tiles.cuh"

namespace attention
{

/* The next tile is looked up while products of this one run. */
template <typename Pass, typename Tiles, typename Step, typename Skip>
INLINE void walk_tiles(Pass &pass, Tiles &tiles, Step step, Skip skip)
{
    tile in = tiles.look();
    for (bool more = true; more;) {
        const auto current = tiles.stage;
        more = !tiles.is_last;
        if (in.sights & SOME_SHOWN) {
            step(in);
            tiles.move_on(in);
            pass.settle(tiles);
        } else {
            tiles.look_ahead();
            skip();
            tiles.move_on(in);
        }
        current.release();
    }
}

template <typename Pass, typename Job>
INLINE void consume(const Job &job, hopper_memory<Pass, Job> &memory, int group)
{
    constexpr bool frees_rows_at_once = Job::in_registers == Pass::residents;
    turn<Job::slots> slot = memory.work_ring;
    turn<Job::stages> stage = memory.tile_ring;
    const int row = group * BOX + threadIdx.x / 32 % 4 * 16 + lane_index() / 4;
    for (;; slot.advance()) {
        slot.await_full();
        auto note = memory.works[slot.slot];
        if (!note.exists)
            return;
        hopper_tiles<Pass, Job> tiles(memory, group);
        tiles.slot = slot;
        tiles.stage = stage;
        tiles.resident = ptx::shared_address(memory.resident[slot.slot][group]);
        tiles.logsumexp = memory.logsumexp[slot.slot] + (memory.measures ? row : 0);
        tiles.outgoing = &memory.outgoing[threadIdx.x / 32 - 4];
        note.item.row += row;
        tiles.slice = note.item.slice = Job::slices > 1 ? note.item.slice : 0;
        Pass pass(job, note.item, tiles);
        tiles.hold_residents();
        if constexpr (frees_rows_at_once)
            slot.release();
        if constexpr (Job::overlaps) {
            if (note.has_tiles)
                pass.walk(tiles);
        } else if (note.has_tiles) {
            walk_tiles(
                pass, tiles, [&](const tile &in) { pass.step(tiles, in); },
                [&] { tiles.hand_over(); });
        }
        if (!frees_rows_at_once && !(Job::early_start && note.has_tiles))
            slot.release();
        stage = tiles.stage;
        pass.finish(tiles);
    }
}

template <int Count>
INLINE void prefetch_maps(const tensor_map (&maps)[Count])
{
    if (threadIdx.x < Count)
        ptx::tma_prefetch_map(maps + threadIdx.x);
}

template <typename Memory, typename Job>
INLINE Memory &aligned_memory(void *shared)
{
    static_assert(sizeof(Memory) + ATOM_BYTES <= Job::shared_bytes);
    return *(Memory *)((char *)shared + (-ptx::shared_address(shared) & (ATOM_BYTES - 1)));
}

/* A block has Job::groups + 1 warpgroups. */
template <typename Pass, typename Job>
INLINE void run_hopper(const Job &job, const tensor_map *maps, void *shared)
{
    static_assert(Job::group_rows == BOX && Job::groups <= 4);
    static_assert(Job::slices == 1 || (Job::key_slice % BOX == 0 && Job::value_slice % BOX == 0));
    static_assert(Job::stages > 1, "a stage is held while the next is awaited");
    static_assert(!Pass::rows_are_keys || Job::columns == CELL, "statistics come in whole cells");
    auto &memory = aligned_memory<hopper_memory<Pass, Job>, Job>(shared);
    if (threadIdx.x == 0)
        memory.initialize();
    __syncthreads();

    /* What a block starts with, the producer's warpgroup gives up to the others. */
    constexpr int warpgroups = Job::groups + 1, pool = 512 / warpgroups / 8 * 8 * warpgroups;
    constexpr int kept = Job::groups == 2 ? 40 : 32, taken = (pool - kept) / Job::groups / 8 * 8;
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
    if (warp < 4) {
        if constexpr (Job::groups > 1)
            ptx::registers_decrease<kept>();
        if (warp == 0)
            producer<Pass, Job>{job, maps, memory}.run();
    } else {
        if constexpr (Job::groups > 1)
            ptx::registers_increase<taken>();
        consume<Pass>(job, memory, warp / 4 - 1);
    }
}

} // namespace attention

#endif
