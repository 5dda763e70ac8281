// Grouped products on matmul_hopper.cuh: a scheduler whose tiles follow the groups, and which can
// gather an operand's rows as it feeds the ring.
//
// Where groups divide m, a tile may read on into the next group, and stores only its own rows.
// Where they divide k, a group's steps are laid out back from its end, so the first may reach
// before its start. Each map is then [row, 64, column], a window of rows at every row, and a
// negative place in the window makes TMA fill that part with zeros.
//
// Config is as for matmul_hopper.cuh and matmul_groups.cuh, with one problem, one split and no
// cluster. Its table_bytes are the last of shared memory. A Problem has `groups` and, if an operand
// is gathered, its `source`.
#ifndef REEL_MATMUL_RAGGED_CUH
#define REEL_MATMUL_RAGGED_CUH

#include "matmul_groups.cuh"
#include "matmul_hopper.cuh"

namespace matmul
{

struct gathered_matrix {
    const unsigned short *data;
    unsigned row_bytes; // the lower word of an argument
};

// TMA cannot gather, so all four warps of the producer copy rows into the boxes, swizzled as TMA
// would. A thread has the same 16 bytes of every 16th row. Nothing hides a producer's latencies, so
// each instruction of a step counts: the offsets of its copies are constants.
struct row_copier {
    static constexpr int rows_apart = 16, rows_in_box = box / rows_apart;

    const gathered_matrix source;
    const int first_row = threadIdx.x / 8, column = threadIdx.x % 8 * 8;
    const unsigned target = first_row * 128 + (threadIdx.x ^ first_row) % 8 * 16;

    // The lower word, which is all there is.
    __device__ static int load_pick(const i64 *picks, int row)
    {
        return reinterpret_cast<const int *>(picks + row)[0];
    }

    __device__ const char *row_at(unsigned pick, int first_column) const
    {
        return reinterpret_cast<const char *>(source.data + first_column + column) +
               u64(pick) * source.row_bytes;
    }

    // To the thread's row of this number, counted on through the boxes from `boxes`.
    __device__ void copy(unsigned boxes, int number, const char *from, int bytes) const
    {
        ptx::cp_async(boxes + target + number * rows_apart * 128, from, bytes);
    }
};

template <typename Config, typename Problem>
struct ragged_scheduler : Config {
    using Config::a_gathered, Config::b_gathered, Config::ragged_k, Config::tile_m, Config::tile_n;

    static constexpr int a_boxes = tile_m / box, b_boxes = tile_n / box;
    static constexpr bool gathers = a_gathered || b_gathered;
    static constexpr int feeders = gathers ? 128 : 1, arrivals = gathers ? 1 + feeders : 1;
    static constexpr int bytes = Config::table_bytes, foresight = 2;
    static_assert(Config::problems == 1 && Config::splits == 1 && Config::cluster == 1);

    const shape size;
    const Problem *const given;
    // Each has an entry for each group, and one more. With ragged m, `table` counts the rows of
    // tiles before a group. With ragged k, it lists the groups from the longest to the shortest.
    int *const starts;
    int *const table = starts + Config::table_bytes / 8;

    __device__ static ragged_scheduler make(const Problem *given, const shape &size,
                                            unsigned char *memory)
    {
        return {{},
                size,
                given,
                reinterpret_cast<int *>(memory + Config::shared_bytes - Config::table_bytes)};
    }

    __device__ int length_of(int group) const
    {
        return starts[group + 1] - starts[group];
    }

    __device__ void prepare() const
    {
        const int count = given->groups.count;
        for (int group = threadIdx.x; group <= count; group += blockDim.x)
            starts[group] = group_start(given->groups.ends, group);
        __syncthreads();
        for (int group = threadIdx.x; group < count + !ragged_k; group += blockDim.x) {
            int before = 0;
            for (int other = 0; other < (ragged_k ? count : group); other++)
                before += ragged_k ? length_of(other) + (other < group) > length_of(group)
                                   : divide_up(length_of(other), tile_m);
            table[ragged_k ? before : group] = ragged_k ? group : before;
        }
        __syncthreads();
    }

    // Finds the group of the tile numbered `index`, and leaves its number within the group.
    __device__ bool find_group(unsigned &index, unsigned columns, int &group) const
    {
        const int count = given->groups.count;
        if constexpr (ragged_k) {
            const unsigned each = divide_up(size.m, tile_m) * columns;
            if (index >= each * count)
                return false;
            group = table[index / each];
            index %= each;
        } else {
            const int row = index / columns;
            if (row >= table[count])
                return false;
            group = 0;
            for (int left = count; left > 1; left -= left / 2)
                group += table[group + left / 2] <= row ? left / 2 : 0;
            index -= table[group] * columns;
        }
        return true;
    }

    // Tiles of ragged k get shorter, so the blocks take them there and back, which evens them out.
    __device__ bool find(unsigned turn, place &tile) const
    {
        constexpr unsigned group = Config::group;
        const unsigned columns = divide_up(size.n, tile_n);
        unsigned index =
            turn * gridDim.x + (ragged_k && turn % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
        if (!find_group(index, columns, tile.group))
            return false;
        tile.problem = 0;
        tile.batch = ragged_k ? tile.group : 0;
        tile.start = starts[tile.group];
        tile.end = starts[tile.group + 1];
        const unsigned rows = divide_up(ragged_k ? size.m : tile.end - tile.start, tile_m);
        const unsigned top = index / (group * columns) * group;
        const unsigned height = group == 1 ? 1 : min(rows - top, group);
        index -= top * columns;
        tile.row = (ragged_k ? 0 : tile.start) + (top + index % height) * tile_m;
        tile.column = index / height * tile_n;
        return true;
    }

    __device__ bool claim(unsigned turn, place &tile) const
    {
        return find(turn, tile);
    }

    __device__ int steps_of(const place &tile) const
    {
        return divide_up(ragged_k ? tile.end - tile.start : size.k, box);
    }

    __device__ shape bounds(const place &tile) const
    {
        return {size.batches, ragged_k ? size.m : tile.end, size.n, size.k};
    }

    // Asks TMA for what is not gathered.
    template <typename Ring>
    __device__ void load_boxes(const Ring &ring, int stage, const place &tile, int k) const
    {
        const unsigned a = ring.base + stage * Ring::stage_bytes, b = a + a_boxes * box_bytes;
        const unsigned arrival = ring.loaded(stage);
        const int within = ragged_k ? min(k - tile.start, 0) : k, window = max(k, tile.start);
        ptx::mbarrier_arrive_expect(arrival,
                                    (!a_gathered * a_boxes + !b_gathered * b_boxes) * box_bytes);
        if constexpr (!a_gathered)
            ring.template load<a_boxes, 1, ragged_k>(a, &given->a, arrival, tile.row, within,
                                                     ragged_k ? window : 0);
        if constexpr (!b_gathered)
            ring.template load<b_boxes, 1, Config::b_transposed>(
                b, &given->b, arrival, tile.column, within,
                ragged_k ? window : within_period<Config::b_period>(tile.group));
    }

    // `gather` gets a stage's address, the step and its k.
    template <typename Ring, typename Slot, typename Gather>
    __device__ void feed_steps(const Ring &ring, Slot &slot, const place &tile, Gather gather) const
    {
        const int steps = steps_of(tile), first_k = ragged_k ? tile.end - steps * box : 0;
        const bool asks_tma = gathers && __shfl_sync(~0U, threadIdx.x / 32, 0) == 0;
#pragma unroll 1
        for (int step = 0; step < steps; step++, slot.advance()) {
            ptx::mbarrier_wait(ring.consumed(slot.stage), slot.parity ^ 1);
            if (!gathers || (asks_tma && ptx::elect_one()))
                load_boxes(ring, slot.stage, tile, first_k + step * box);
            gather(ring.base + slot.stage * Ring::stage_bytes, step, first_k + step * box);
            if constexpr (gathers)
                ptx::mbarrier_arrive_after_copies(ring.loaded(slot.stage));
        }
    }

    // The tile keeps its picks for all its steps. Rows past the group's end repeat its last.
    template <typename Ring, typename Slot>
    __device__ void feed_gathered_m(const Ring &ring, Slot &slot, const place &tile) const
    {
        constexpr int count = a_boxes * row_copier::rows_in_box;
        const row_copier rows = {given->source};
        unsigned picks[count];
#pragma unroll
        for (int i = 0; i < count; i++) {
            const int row = min(tile.row + rows.first_row + i * rows.rows_apart, tile.end - 1);
            picks[i] = rows.load_pick(given->groups.picks, row);
        }
        feed_steps(ring, slot, tile, [&](unsigned stage, int, int k) {
            const int left = size.k - k - rows.column;
            const int bytes = size.k % box == 0 ? 16 : 2 * max(min(left, 8), 0);
            // Whole addresses, kept from step to step, would leave one register for all the copies.
            ptx::pin_registers(picks);
#pragma unroll
            for (int i = 0; i < count; i++)
                rows.copy(stage, i, rows.row_at(picks[i], k), bytes);
        });
    }

    // Each half of a warp holds the picks of the warp's 16 rows for a step, or -1 for zeros. Those
    // of the next two steps are on their way.
    template <typename Ring, typename Slot>
    __device__ void feed_gathered_k(const Ring &ring, Slot &slot, const place &tile) const
    {
        constexpr int count = row_copier::rows_in_box, boxes = a_gathered ? a_boxes : b_boxes;
        const row_copier rows = {given->source};
        const unsigned lane = threadIdx.x % 32;
        const int own_row = lane / 4 * rows.rows_apart + threadIdx.x / 32 * 4 + lane % 4;
        const auto load_picks = [&](int k) {
            const bool exists =
                unsigned(k + own_row - tile.start) < unsigned(tile.end - tile.start);
            return exists ? rows.load_pick(given->groups.picks, k + own_row) : -1;
        };
        const int first = a_gathered ? tile.row : tile.column;
        const int left = (a_gathered ? size.m : size.n) - first - rows.column;
        int held = -1, coming = load_picks(tile.end - steps_of(tile) * box);
        feed_steps(ring, slot, tile, [&](unsigned stage, int step, int k) {
            if (step % 2 == 0) {
                held = coming;
                coming = load_picks(k + 2 * box);
            }
            int picks[count];
#pragma unroll
            for (int i = 0; i < count; i++)
                picks[i] = __shfl_sync(~0U, held, step % 2 * 16 + 4 * i + lane / 8);
#pragma unroll
            for (int i = 0; i < count * boxes; i++) {
                const int pick = picks[i % count], across = i / count * box;
                rows.copy(a_gathered ? stage : stage + a_boxes * box_bytes, i,
                          rows.row_at(max(pick, 0), first) + 2 * across,
                          pick >= 0 && (Config::whole_tiles || across < left) ? 16 : 0);
            }
        });
    }

    template <typename Ring, typename Slot>
    __device__ void feed(const Ring &ring, Slot &slot, const place &tile) const
    {
        if constexpr (!gathers)
            feed_steps(ring, slot, tile, [](unsigned, int, int) {});
        else if constexpr (ragged_k)
            feed_gathered_k(ring, slot, tile);
        else
            feed_gathered_m(ring, slot, tile);
    }
};

template <typename Config, typename Problem>
using ragged_hopper = hopper<Config, Problem, ragged_scheduler<Config, Problem>>;

} // namespace matmul

#endif
