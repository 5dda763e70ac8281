/* What the warps of attention_hopper.cuh share: operands, and the rings that hand them over. */
#ifndef REEL_ATTENTION_HOPPER_MEMORY_CUH
#define REEL_ATTENTION_HOPPER_MEMORY_CUH

#include "attention_passes.cuh"
#include "ptx_hopper.cuh"

namespace attention
{

/* Over [batch, head, row, head size], with boxes BOX wide and a 128-byte swizzle. A kernel takes
 * those of its two streamed operands, whose boxes have a tile's rows, and then those of its
 * resident ones, which have a group's. The queries' gradient has the output as a third. */
struct alignas(64) tensor_map {
    u8 opaque[128];
};

constexpr int BOX = 64, ROW_BYTES = 2 * BOX, ATOM_BYTES = 8 * ROW_BYTES;

constexpr int ADDERS = 3; /* the warps beside the producer; see attention_long_hopper.cuh */

/* Slots in shared memory that the producer fills and the consumers empty, in turn. */
template <int Slots>
struct ring {
    u64 full[Slots], empty[Slots];

    METHOD void initialize(int filling_warps, int emptying_warps)
    {
        for (int i = 0; i < Slots; i++) {
            ptx::mbarrier_init(ptx::shared_address(full + i), filling_warps);
            ptx::mbarrier_init(ptx::shared_address(empty + i), emptying_warps);
        }
    }
};

/* A warp's place in a ring. */
template <int Slots>
struct turn {
    u32 barriers; /* the ring's address */
    int slot = 0;
    u32 lap = 0;

    METHOD turn(const ring<Slots> &in) : barriers(ptx::shared_address(&in))
    {
    }

    METHOD u32 full() const
    {
        return barriers + sizeof(u64) * slot;
    }

    METHOD u32 empty() const
    {
        return full() + sizeof(u64) * Slots;
    }

    METHOD void await_empty() const
    {
        ptx::mbarrier_wait(empty(), lap ^ 1);
    }

    METHOD void await_full() const
    {
        ptx::mbarrier_wait(full(), lap);
    }

    INLINE void arrive(u32 barrier)
    {
        __syncwarp();
        if (ptx::elect_one())
            ptx::mbarrier_arrive(barrier);
    }

    METHOD void fill() const
    {
        arrive(full());
    }

    METHOD void release() const
    {
        arrive(empty());
    }

    METHOD void advance()
    {
        lap ^= slot == Slots - 1;
        slot = slot == Slots - 1 ? 0 : slot + 1;
    }

    METHOD void pass()
    {
        release();
        advance();
    }
};

/* Set in a tile's sights if another of the same work follows. */
constexpr u32 MORE_TILES = 1U << 31;
constexpr u32 NEVER_SET = 1U << 30;

/* An operand lies in slabs of BOX columns, each with all its rows. */
template <typename Pass, typename Job>
struct hopper_memory {
    static constexpr bool measures = Pass::residents == 2 && !Pass::rows_are_keys;
    static constexpr int residents = Pass::residents + Job::holds_output;
    static constexpr int resident_width = Job::key_width + (residents - 1) * Job::value_width;

    struct alignas(16) work_note {
        work item;
        bool exists, has_tiles;
    };
    struct alignas(16) tile_note {
        tile in;
    };

    u16 resident[Job::slots][Job::groups][BOX * resident_width];
    u16 streamed[Job::stages][Job::columns * (Job::key_width + Job::value_width)];
    uint4 outgoing[4 * Job::consumers * (Job::sums_queries ? 2 : 1)][16][8];
    f32 statistics[Job::stages][STATISTICS][Job::columns];
    u32 words[Job::stages][Job::has_dropout ? Job::columns : 2];
    f32 logsumexp[Job::slots][measures ? Job::groups * BOX : 1];
    work_note works[Job::slots];
    tile_note tiles[Job::stages];
    ring<Job::slots> work_ring;
    ring<Job::stages> tile_ring;
    ring<Job::overlaps ? Job::stages : 1> value_ring;

    METHOD void initialize()
    {
        work_ring.initialize(1, 4 * Job::consumers + (Job::sums_queries ? ADDERS : 0));
        tile_ring.initialize(1, 4 * Job::consumers);
        if constexpr (Job::overlaps)
            value_ring.initialize(1, 4 * Job::consumers);
        ptx::fence_mbarrier_init();
    }

    INLINE constexpr int width(int operand)
    {
        return operand ? Job::value_width : Job::key_width;
    }

    INLINE constexpr int depth(int operand)
    {
        return operand ? Job::value_depth : Job::key_depth;
    }

    /* In bytes from operand 0, where operands have `rows` rows. */
    INLINE constexpr int offset(int operand, int rows)
    {
        return operand ? 2 * rows * (Job::key_width + (operand - 1) * Job::value_width) : 0;
    }
};

} // namespace attention

#endif
