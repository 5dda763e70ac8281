// An operand of matmul_mma.cuh on its way through shared memory to the matrix units.
#ifndef REEL_MATMUL_MMA_OPERAND_CUH
#define REEL_MATMUL_MMA_OPERAND_CUH

#include "matmul.cuh"

namespace matmul
{

// How an operand lies in memory. A run is 16 bytes of a row.
template <bool Transposed, bool Aligned, bool WholeRuns, bool Gathered>
struct operand_form {
    static constexpr bool transposed = Transposed; // contiguous along m or n instead of k
    static constexpr bool aligned = Aligned;       // its rows start at multiples of 16 bytes
    static constexpr bool whole_runs = WholeRuns;  // and end at them
    static constexpr bool gathered = Gathered;
};

// A tile of Extent values of m or n by Depth values of k, kept in shared memory in the operand's
// own orientation. Its runs are swizzled, which spreads ldmatrix over all banks.
template <int Extent, int Depth, bool Transposed>
struct operand_tile {
    static constexpr int rows = Transposed ? Depth : Extent, columns = Transposed ? Extent : Depth;
    static constexpr int pitch = 2 * columns, bytes = rows * pitch;

    __device__ static unsigned offset(unsigned row, unsigned column)
    {
        const unsigned flip = pitch >= 128 ? row % 8 : row * pitch / 128 % (pitch / 16);
        return row * pitch + (2 * column ^ 16 * flip);
    }

    // Where this lane points ldmatrix for the 16 by 16 block at (first, k). Its four matrices come
    // in the order in which mma wants its registers: k changes first for b, and last for a.
    __device__ static unsigned corner(int first, int k, bool is_b)
    {
        const int lane = threadIdx.x % 32;
        (is_b ? k : first) += lane & 8;
        (is_b ? first : k) += lane / 16 * 8;
        return offset((Transposed ? k : first) + lane % 8, Transposed ? first : k);
    }

    // The block that lies (first, k) on from a corner. These share no bit with the corner's own, so
    // with constants most of the address becomes the instruction's offset.
    __device__ static void fragment(unsigned (&words)[4], unsigned tile, unsigned corner, int first,
                                    int k)
    {
        const int row = Transposed ? k : first, across = 2 * (Transposed ? first : k);
        ptx::ldmatrix<Transposed>(words, tile + (corner ^ across % 128) + across / 128 * 128 +
                                             row * pitch);
    }
};

// What a thread copies at once.
template <int Elements>
struct run_of {
    using type = vec<unsigned, Elements / 2>;
};

template <>
struct run_of<1> {
    using type = unsigned short;
};

// Copies one tile after another along k, with zeros for what lies outside the operand. It has no
// branches, so that the compiler can put its instructions between the multiplications.
template <typename Tile, typename Form, int Threads, bool Async>
struct tile_copier {
    static constexpr bool transposed = Form::transposed;
    static constexpr int run = Form::aligned ? 8 : 1, runs_per_row = Tile::columns / run;
    // A thread copies the same run in every `lap`-th row.
    static constexpr int lap = Threads / runs_per_row, copies = (Tile::rows + lap - 1) / lap;
    static constexpr int depth = transposed ? Tile::rows : Tile::columns;
    // What cp.async cannot copy waits in registers, so that its loads still overlap the arithmetic.
    static constexpr bool holds = !Form::aligned || (!Async && Form::whole_runs);
    using unit = typename run_of<run>::type;
    static_assert(Threads % runs_per_row == 0);

    const int row = threadIdx.x / runs_per_row, column = threadIdx.x % runs_per_row * run;
    const long long stride;
    const unsigned short *from;
    const long long *picks;
    int rows_left, columns_left; // from the thread's first run on
    long long picked[Form::gathered ? copies : 1];
    unit held[holds ? copies : 1];

    // Starts at (first, k) of an operand that ends at (extent, k_end).
    __device__ tile_copier(const matrix &source, int first, int extent, int k, int k_end)
        : stride(source.stride)
    {
        const int top = (transposed ? k : first) + row, left = (transposed ? first : k) + column;
        from = static_cast<const unsigned short *>(source.data) + left +
               (Form::gathered ? 0 : top * stride);
        picks = Form::gathered ? source.picks + top : nullptr;
        rows_left = (transposed ? k_end : extent) - top;
        columns_left = (transposed ? extent : k_end) - left;
        load_picks();
    }

    __device__ void load_picks()
    {
#pragma unroll
        for (int i = 0; Form::gathered && i < copies; i++)
            picked[i] = i * lap < rows_left ? picks[i * lap] : 0;
    }

    __device__ bool takes_part() const
    {
        return Tile::rows >= lap || row < Tile::rows;
    }

    __device__ unsigned slot(int copy) const
    {
        return lap % 8 == 0 ? Tile::offset(row, column) + copy * lap * Tile::pitch
                            : Tile::offset(row + copy * lap, column);
    }

    __device__ void start(unsigned tile)
    {
        const int height = columns_left > 0 ? rows_left : 0;
        const int bytes = Form::whole_runs ? 16 : 2 * min(columns_left, 8);
#pragma unroll
        for (int i = 0; i < copies; i++) {
            const unsigned short *source = from + (Form::gathered ? picked[i] : i * lap) * stride;
            const bool exists = i * lap < height;
            if constexpr (holds)
                held[i] = exists && takes_part() ? *reinterpret_cast<const unit *>(source) : unit{};
            else if (takes_part())
                ptx::cp_async(tile + slot(i), source, exists ? bytes : 0);
        }
        advance();
    }

    __device__ void advance()
    {
        (transposed ? rows_left : columns_left) -= depth;
        if constexpr (transposed && Form::gathered) {
            picks += depth;
            load_picks();
        } else {
            from += transposed ? depth * stride : depth;
        }
    }

    __device__ void finish(unsigned char *tile) const
    {
#pragma unroll
        for (int i = 0; holds && i < copies; i++)
            if (takes_part())
                *reinterpret_cast<unit *>(tile + slot(i)) = held[i];
    }
};

} // namespace matmul

#endif
