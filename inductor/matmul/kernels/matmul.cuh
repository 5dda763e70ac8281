// What the matrix product templates share: the sizes, and the way to the epilogue.
//
// An epilogue is a generated type that takes the sums, `width` adjacent columns at a time:
//
//     typedef f32 sum;             // other types only in matmul_plain.cuh
//     static constexpr int width;  // 1, 2, 4 or 8, and a divisor of n
//     struct operands;             // what it reads from memory, which templates load early
//     void prefetch(int batch, int row, int column) const;  // the next 64 columns, into L2
//     operands load(int batch, int row, int column) const;
//     operands load_ahead(int batch, int row, int column) const;           // `load` in two parts,
//     of void load_cached(int batch, int row, int column, operands &) const;  // which this is
//     quick void apply(int batch, int row, int column, const sum *sums, const operands &) const;
//
// One that takes totals down its columns runs only on matmul_hopper.cuh; see matmul_bands.cuh.
// Its `apply` has a last parameter `f32 (*totals)[count]`, with a row for each column, to add to:
//
//     void store_total(int batch, int row, int column, int number, f32 total) const;
//
// When k is dealt out to several splits, each split counts as a batch of its own for the epilogue.
#ifndef REEL_MATMUL_CUH
#define REEL_MATMUL_CUH

#include "loops.cuh"
#include "ptx.cuh"

namespace matmul
{

struct shape {
    int batches, m, n, k;
};

__device__ __forceinline__ unsigned divide_up(unsigned count, unsigned divisor)
{
    return (count + divisor - 1) / divisor;
}

template <unsigned Period>
__device__ __forceinline__ int within_period(unsigned batch)
{
    if constexpr (Period > 0)
        return batch % Period;
    return batch;
}

// One batch of an operand: `stride` elements separate its rows in memory.
struct matrix {
    const void *data;
    long long stride;
    const long long *picks = nullptr; // if its rows are gathered: which one of `data` each is
};

// The first element of a tile.
struct place {
    int batch, row, column;
    int problem;           // among those that share a launch
    bool backwards;        // along k, if the scheduler retraces
    int group, start, end; // in a grouped product; the group has that part of m or of k
};

// For a grid that has a block for each tile. They go column by column through groups of rows, so
// that those which run together cover a square, and share their operands in L2.
__device__ __forceinline__ place place_of_block(const shape &size, int tile_m, int tile_n)
{
    constexpr unsigned group = 16;
    const unsigned rows = divide_up(size.m, tile_m), columns = divide_up(size.n, tile_n);
    const unsigned index = blockIdx.x % (rows * columns), top = index / (group * columns) * group;
    const unsigned height = rows <= group       ? rows
                            : rows % group == 0 ? group
                                                : min(rows - top, group);
    const unsigned rest = index - top * columns;
    return {int(blockIdx.x / (rows * columns)), int((top + rest % height) * tile_m),
            int(rest / height * tile_n)};
}

// Runs the block's tile with a Kernel that has one block for each. `locate` gives the operands of a
// batch.
template <typename Kernel, typename Problem, typename Locate>
__device__ __forceinline__ void run_tile(const Problem &given, const shape &size,
                                         unsigned char *memory, Locate locate)
{
    const place tile = place_of_block(size, Kernel::tile_m, Kernel::tile_n);
    wait_for_producers();
    if (tile.batch < size.batches * Kernel::splits) // a dim on the device leaves blocks to spare
        Kernel{{}, given.epilogue, size, memory}.run(tile, locate);
}

// Asks L2 for 64 elements, of which `left` exist.
template <typename T>
__device__ __forceinline__ void prefetch_run(const T *first, long long left)
{
#pragma unroll
    for (int i = 0; i < 64; i += 128 / sizeof(T))
        if (i == 0 || i < left)
            ptx::prefetch_l2(first + i);
}

enum class loading { all, ahead, cached };

// Count adjacent columns of one row on their way through the epilogue. With Inside, the caller
// knows that they lie within the result.
template <typename Epilogue, int Count, bool Inside>
struct span {
    static constexpr int width = Epilogue::width;
    typename Epilogue::operands operands[Count / width];

    // A place past the edge reads the nearest one inside, which spares a branch around the load.
    template <loading Part = loading::all>
    __device__ void load(const Epilogue &epilogue, const shape &size, int batch, int row,
                         int column)
    {
#pragma unroll
        for (int i = 0; i < Count / width; i++) {
            const int down = Inside ? row : min(row, size.m - 1);
            const int across =
                Inside ? column + i * width : min(column + i * width, (size.n - 1) & -width);
            if constexpr (Part == loading::all)
                operands[i] = epilogue.load(batch, down, across);
            else if constexpr (Part == loading::ahead)
                operands[i] = epilogue.load_ahead(batch, down, across);
            else
                epilogue.load_cached(batch, down, across, operands[i]);
        }
    }

    template <typename... Totals>
    __device__ void apply(const Epilogue &epilogue, const shape &size, int batch, int row,
                          int column, const typename Epilogue::sum *sums, Totals *...totals) const
    {
#pragma unroll
        for (int i = 0; i < Count / width; i++)
            if (Inside || (row < size.m && column + i * width < size.n))
                epilogue.apply(batch, row, column + i * width, sums + i * width, operands[i],
                               (totals + i * width)...);
    }
};

// A place in an epilogue's matrix. One that does not exist stands for a near one, which may be
// read.
struct cell {
    int row, column;
    bool exists;
};

// For a product whose elements lie otherwise than its epilogue counts them. Move::find gives the
// cell for a batch, row and column, and Move::band the number of a batch's band.
template <typename Move, typename Epilogue>
struct moved_epilogue : private Epilogue {
    using Epilogue::dims, Epilogue::width;
    using typename Epilogue::operands, typename Epilogue::sum;

    __device__ void prefetch(int batch, int row, int column) const
    {
        const cell own = Move::find(batch, row, column);
        Epilogue::prefetch(0, own.row, own.column);
    }

    __device__ operands load_ahead(int batch, int row, int column) const
    {
        const cell own = Move::find(batch, row, column);
        return Epilogue::load_ahead(0, own.row, own.column);
    }

    __device__ void load_cached(int batch, int row, int column, operands &early) const
    {
        const cell own = Move::find(batch, row, column);
        Epilogue::load_cached(0, own.row, own.column, early);
    }

    __device__ operands load(int batch, int row, int column) const
    {
        const cell own = Move::find(batch, row, column);
        return Epilogue::load(0, own.row, own.column);
    }

    template <typename... Totals>
    __device__ void apply(int batch, int row, int column, const sum *sums, const operands &early,
                          Totals *...totals) const
    {
        const cell own = Move::find(batch, row, column);
        if (own.exists)
            Epilogue::apply(0, own.row, own.column, sums, early, totals...);
    }

    __device__ void store_total(int batch, int band, int column, int number, float total) const
    {
        Epilogue::store_total(0, Move::band(batch, band), column, number, total);
    }
};

// For a moved_epilogue over planes of pixels, which the product takes column by column.
template <unsigned Height, unsigned Width>
struct by_columns {
    __device__ static cell find(int, unsigned row, int column)
    {
        const unsigned within = row % (Height * Width);
        return {int(row - within + within % Height * Width + within / Height), column, true};
    }

    __device__ static int band(int, int number)
    {
        return number;
    }
};

// The epilogue of a split product, which leaves each split's sums for `combine`.
template <int Width, int Dims>
struct partial_sums {
    i64 dims[Dims];
    f32 *partials;
    i64 m, n;

    typedef f32 sum;
    static constexpr int width = Width;
    struct operands {
    };

    __device__ void prefetch(int, int, int) const
    {
    }

    __device__ operands load(int, int, int) const
    {
        return {};
    }

    __device__ void apply(int batch, int row, int column, const f32 *sums, const operands &) const
    {
        store_wide(partials + (batch * m + row) * n + column,
                   *reinterpret_cast<const f32(*)[Width]>(sums));
    }
};

// Adds up each Problem's `partials`, whose splits lie `pitch` apart, in a fixed order, and runs the
// real epilogue. A thread takes one span. The blocks that this takes are counted off `block`.
template <int Splits, typename Problem, int Count>
__device__ __forceinline__ void combine(const Problem (&problems)[Count], const shape &size,
                                        int &block)
{
    constexpr int width = decltype(Problem::epilogue)::width;
    const unsigned each = size.m * size.n, own = block;
    const unsigned blocks = Count * divide_up(size.batches * each, blockDim.x * width);
    const unsigned index = (own / Count * blockDim.x + threadIdx.x) * width;
    block -= blocks;
    if (own >= blocks || index >= size.batches * each)
        return;
    const auto &[partials, pitch, epilogue] = problems[own % Count];
    const unsigned batch = index / each, row = index % each / size.n, column = index % size.n;
    const auto operands = epilogue.load(batch, row, column);
    f32 sums[width] = {};
#pragma unroll
    for (int split = 0; split < Splits; split++) {
        const auto part =
            load_wide<width>(partials + i64(batch * Splits + split) * pitch + index % each, true);
#pragma unroll
        for (int i = 0; i < width; i++)
            sums[i] += part[i];
    }
    epilogue.apply(batch, row, column, sums, operands);
}

} // namespace matmul

#endif
