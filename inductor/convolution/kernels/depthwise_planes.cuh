// Depthwise convolutions with many taps and no strides, on the matrix units of sm_90.
//
// Along a row, a convolution is a product with a banded matrix of the taps: 16 inputs make 8
// outputs. That needs each channel's pixels side by side. So a block turns a tile of 32 channels
// into a plane for each, in shared memory, and each warp multiplies two of the planes. The block
// keeps its channels, and takes tile after tile.
//
// Config is as in depthwise.cuh, where a tile has `band` rows, up to 16, and `strip` columns.
// Both axes have up to 9 taps. Channels need only be a multiple of 8.
#ifndef REEL_DEPTHWISE_PLANES_CUH
#define REEL_DEPTHWISE_PLANES_CUH

#include "depthwise.cuh"

namespace depthwise
{

constexpr int plane_count = 32, plane_warps = 16;

// A run is 8 pixels of a row. On its way to or from memory, a warp holds a run of all the planes,
// and a lane 8 channels of one pixel.
using run_words = vec<u32, 4>;

__device__ __forceinline__ unsigned warp_number()
{
    return threadIdx.x / 32;
}

// In the order that a transposing stmatrix gives them.
__device__ __forceinline__ int channel_of_plane(unsigned plane)
{
    return plane / 2 % 4 * 8 + plane / 8 * 2 + plane % 2;
}

// The planes of Rows x Columns pixels, with room for Height rows of Runs runs. The rows of a matrix
// are every second one, so that the matrix for the odd outputs under one tap is also that for the
// even outputs under the next. They lie together, and an odd pitch keeps the planes' banks apart.
template <int Rows, int Columns, int Height, int Runs>
struct planes {
    static constexpr int half = (Height + 1) / 2, pitch = (2 * half * Runs + 1) * 16;
    static constexpr int rows = Rows, columns = Columns, bytes = plane_count * pitch;
    // A warp moves `turns` runs, one below the other.
    static constexpr int teams = plane_warps / Runs, turns = (Rows + teams - 1) / teams;

    __device__ static u32 offset(unsigned plane, unsigned row, unsigned run)
    {
        return plane * pitch + ((2 * run + row % 2) * half + row / 2) * 16;
    }

    __device__ static int top()
    {
        return warp_number() / Runs * turns;
    }

    __device__ static int column()
    {
        return warp_number() % Runs * 8 + lane_index() / 4;
    }

    // Calls visit(turn, the offset of the lane's plane) for each of the warp's runs.
    template <typename Visit>
    __device__ static void each_run(Visit visit)
    {
        EACH (turn, turns)
            if (top() + turn < Rows)
                visit(turn,
                      offset(lane_index(), top() + turn % 2, warp_number() % Runs) + turn / 2 * 16);
    }

    // The lane's address for ldmatrix to load 16 rows of two runs from the warp's first plane.
    template <bool Transpose>
    __device__ static u32 in_square()
    {
        const unsigned lane = lane_index(), second = lane / 8 % 2, later = lane / 16;
        return offset(2 * warp_number(), lane % 8 * 2 + (Transpose ? later : second),
                      Transpose ? second : later);
    }

    // Likewise for 16 rows of one run, in both of its planes.
    __device__ static u32 in_run(int run)
    {
        const unsigned lane = lane_index();
        return offset(2 * warp_number() + lane / 16, lane % 8 * 2 + lane / 8 % 2, run);
    }
};

// Planes on their way from images of Height x Width, with zeros for whatever lies outside.
template <typename Planes, int Height, int Width, int Channels>
struct arriving {
    run_words words[Planes::turns];

    template <typename T>
    __device__ void fetch(const T *images, int image, int top, int left, int channel, bool wanted)
    {
        const int y = top + Planes::top(), x = left + Planes::column();
        const T *first = images + (((image * Height + y) * Width + x) * Channels + channel);
        wanted &= Planes::column() < Planes::columns && unsigned(x) < Width;
        EACH (turn, Planes::turns) {
            const bool inside = Planes::top() + turn < Planes::rows && unsigned(y + turn) < Height;
            words[turn] = load_wide<8>(first + turn * Width * Channels, wanted && inside).pairs;
        }
    }

    __device__ void store(u32 base) const
    {
        Planes::each_run([&](int turn, u32 at) { ptx::stmatrix<true>(base + at, words[turn].at); });
    }
};

// What the two kernels share. Shared memory holds the input planes and the output planes of two
// tiles, so one barrier for each tile is enough.
template <typename Config>
struct plane_walker : Config {
    using element = typename Config::element;
    using down = typename Config::down;
    using across = typename Config::across;
    using Config::band, Config::channels, Config::strip;

    static constexpr int runs = (strip + 7) / 8, taps = down::taps * across::taps;
    static constexpr int chunks = (channels + plane_count - 1) / plane_count;
    static constexpr int bands = (down::outputs + band - 1) / band;
    static constexpr int strips = (across::outputs + strip - 1) / strip;
    static constexpr int row_pairs = down::taps / 2 + 1;
    using input_planes =
        planes<band + down::taps - 1, strip + across::taps - 1, 14 + 2 * row_pairs, runs + 1>;
    using output_planes = planes<band, strip, 16, runs>;
    using arriving_inputs = arriving<input_planes, down::inputs, across::inputs, channels>;
    static constexpr int tile_bytes = input_planes::bytes + output_planes::bytes;
    static_assert(2 * tile_bytes <= Config::shared_bytes);

    const int part = blockIdx.x / chunks, parts = gridDim.x / chunks;
    const int first_channel = blockIdx.x % chunks * plane_count;
    const bool has_channels =
        channels % plane_count == 0 || first_channel + lane_index() % 4 * 8 < channels;
    const int channel = first_channel + (has_channels ? lane_index() % 4 * 8 : 0);

    struct corner {
        int image, top, left;
    };

    __device__ static u8 *memory()
    {
        extern __shared__ __align__(128) u8 tiles[];
        return tiles;
    }

    __device__ corner corner_at(int turn) const
    {
        const unsigned number = part + turn * parts;
        return {int(number / (strips * bands)), int(number / strips % bands * band),
                int(number % strips * strip)};
    }

    __device__ u32 inputs_at(int turn) const
    {
        return ptx::shared_address(memory()) + turn % 2u * tile_bytes;
    }

    __device__ u32 outputs_at(int turn) const
    {
        return inputs_at(turn) + input_planes::bytes;
    }

    __device__ void fetch_inputs(arriving_inputs &into, const element *images, int count,
                                 int turn) const
    {
        const corner at = corner_at(turn);
        into.fetch(images, at.image, at.top - down::behind, at.left - across::behind, channel,
                   has_channels && at.image < count);
    }

    // Calls meet(plane, run of outputs, tap down, matrices) with the 16 x 16 inputs under that tap.
    template <bool Transpose, typename Meet>
    __device__ void each_meeting(int turn, Meet meet) const
    {
        constexpr int next_row = Transpose ? 2 : 1; // among the matrices
        const u32 own = inputs_at(turn) + input_planes::template in_square<Transpose>();
        u32 read[2][row_pairs][4], matrices[4];
        EACH (run, runs)
            EACH (tap, down::taps)
                EACH (plane, 2) {
                    const int pair = (tap + 1) / 2;
                    if (tap == 0 || tap % 2)
                        ptx::ldmatrix<Transpose>(read[plane][pair],
                                                 own + input_planes::offset(plane, 2 * pair, run));
                    EACH (i, 4)
                        matrices[i] =
                            read[plane][(tap + i / next_row % 2) / 2][i ^ tap % 2 * next_row];
                    meet(plane, run, tap, matrices);
                }
    }
};

// A convolution, or its image's gradient. The Epilogue is as in depthwise.cuh, but takes 8 channels
// that are already rounded.
template <typename Config, typename Epilogue, int Totals>
struct plane_convolution : plane_walker<Config> {
    using base = plane_walker<Config>;
    using base::runs, base::taps;
    using typename base::across, typename base::down, typename base::corner;
    using typename base::element, typename base::output_planes;
    using banded_taps = u32[2][down::taps][2];
    using column_totals = f32[8][Totals ? Totals : 1];
    static_assert(Epilogue::width == 8);

    // The element of the banded matrix between an input's column and the lane's output.
    __device__ static u32 banded(const element *own, int y, int input)
    {
        const int x = input - lane_index() / 4, tap = y * across::taps + x;
        return unsigned(x) < across::taps ? own[Config::reversed ? taps - 1 - tap : tap].bits : 0;
    }

    __device__ void load_weights(banded_taps &into, const element *weights) const
    {
        EACH (plane, 2) {
            const int channel = this->first_channel + channel_of_plane(2 * warp_number() + plane);
            const element *own = weights + min(channel, Config::channels - 1) * taps;
            EACH (y, down::taps)
                EACH (side, 2) {
                    const int input = 8 * side + lane_index() % 4 * 2;
                    into[plane][y][side] = banded(own, y, input) | banded(own, y, input + 1) << 16;
                }
        }
    }

    __device__ void multiply(const banded_taps &factors, int turn) const
    {
        f32 sums[runs][2][4] = {};
        this->template each_meeting<false>(
            turn, [&](int plane, int run, int tap, const u32(&matrices)[4]) {
                ptx::mma_m16n8k16<element>(sums[run][plane], matrices, factors[plane][tap][0],
                                           factors[plane][tap][1]);
            });
        EACH (run, runs) {
            u32 words[4];
            EACH (i, 4)
                words[i] = ptx::pack<element>(sums[run][i / 2][i % 2 * 2],
                                              sums[run][i / 2][i % 2 * 2 + 1]);
            ptx::stmatrix(this->outputs_at(turn) + output_planes::in_run(run), words);
        }
    }

    // Calls visit(turn, offset, pixel, whether it exists), always with a pixel that may be read.
    template <typename Visit>
    __device__ void each_output(const corner &at, Visit visit) const
    {
        const int y = at.top + output_planes::top(), x = at.left + output_planes::column();
        const int start = at.image * down::outputs * across::outputs;
        const bool has_column = this->has_channels && output_planes::column() < Config::strip &&
                                (across::outputs % Config::strip == 0 || x < across::outputs);
        output_planes::each_run([&](int i, u32 offset) {
            const bool exists =
                has_column && (down::outputs % Config::band == 0 || y + i < down::outputs);
            visit(i, offset, start + (exists ? (y + i) * across::outputs + x : 0), exists);
        });
    }

    __device__ void store_totals(column_totals &totals, const Epilogue &epilogue) const
    {
        auto &all = reinterpret_cast<f32(&)[8 * Totals]>(totals);
        f32 *shares = reinterpret_cast<f32 *>(base::memory());
        combine_in_warp<4, 32>(all, [](f32 a, f32 b) { return a + b; });
        __syncthreads();
        if (lane_index() < 4)
            EACH (i, 8 * Totals)
                shares[(4 * warp_number() + lane_index()) * 8 * Totals + i] = all[i];
        __syncthreads();
        for (int i = threadIdx.x; i < plane_count * Totals; i += blockDim.x) {
            f32 total = 0;
            EACH (warp, plane_warps)
                total += shares[warp * plane_count * Totals + i];
            if (this->first_channel + i / Totals < Config::channels)
                epilogue.store_total(0, this->part, this->first_channel + i / Totals, i % Totals,
                                     total);
        }
    }

    __device__ void run(const element *images, const element *weights, const Epilogue &epilogue,
                        int count) const
    {
        const int channel = this->channel;
        typename base::arriving_inputs next;
        banded_taps factors;
        column_totals totals = {};
        this->fetch_inputs(next, images, count, 0);
        load_weights(factors, weights);
        next.store(this->inputs_at(0));
        this->fetch_inputs(next, images, count, 1);
        __syncthreads();
#pragma unroll 1
        for (int turn = 0; this->corner_at(turn).image < count; turn++) {
            const corner at = this->corner_at(turn);
            typename Epilogue::operands operands[output_planes::turns];
            each_output(at, [&](int i, u32, int pixel, bool) {
                operands[i] = epilogue.load_ahead(0, pixel, channel);
            });
            if (this->corner_at(turn + 1).image < count)
                each_output(this->corner_at(turn + 1), [&](int, u32, int pixel, bool) {
                    epilogue.prefetch(0, pixel, channel);
                });
            multiply(factors, turn);
            next.store(this->inputs_at(turn + 1));
            this->fetch_inputs(next, images, count, turn + 2);
            __syncthreads();
            each_output(at, [&](int i, u32 offset, int pixel, bool exists) {
                run_words words;
                f32 sums[8];
                epilogue.load_cached(0, pixel, channel, operands[i]);
                ptx::ldmatrix<true>(words.at, this->outputs_at(turn) + offset);
                EACH (c, 8)
                    sums[c] = widen<element>(words.at[c / 2], c % 2);
                if (!exists)
                    return;
                if constexpr (Totals)
                    epilogue.apply(0, pixel, channel, sums, operands[i], totals);
                else
                    epilogue.apply(0, pixel, channel, sums, operands[i]);
            });
        }
        if constexpr (Totals)
            store_totals(totals, epilogue);
    }
};

// The weight's gradient, as in depthwise.cuh. For each tap down, a product over the rows pairs
// every column of inputs with every column of outputs. Each of its diagonals adds up to one tap
// across.
template <typename Config>
struct plane_weight_gradient : plane_walker<Config> {
    using base = plane_walker<Config>;
    using base::runs, base::taps;
    using typename base::across, typename base::down, typename base::element,
        typename base::output_planes;
    using products = f32[2][down::taps][4];

    __device__ void store_diagonals(const products &sums, f32 *partials) const
    {
        static_assert(plane_warps * down::taps * 16 * 8 * 4 <= Config::shared_bytes);
        f32 *own = reinterpret_cast<f32 *>(base::memory()) + warp_number() * down::taps * 16 * 8;
        EACH (plane, 2) {
            const int channel = this->first_channel + channel_of_plane(2 * warp_number() + plane);
            EACH (y, down::taps)
                EACH (i, 4)
                    own[(2 * y + i / 2) * 64 + 2 * lane_index() + i % 2] = sums[plane][y][i];
            __syncwarp();
            for (int tap = lane_index(); tap < taps && channel < Config::channels; tap += 32) {
                f32 total = 0;
                EACH (x, 8)
                    total += own[(tap / across::taps * 16 + tap % across::taps + x) * 8 + x];
                partials[(i64(this->part) * taps + tap) * Config::channels + channel] = total;
            }
            __syncwarp();
        }
    }

    __device__ void run(const element *images, const element *upstream, f32 *partials,
                        int count) const
    {
        typename base::arriving_inputs inputs;
        arriving<output_planes, down::outputs, across::outputs, Config::channels> outputs;
        const auto fetch = [&](int turn) {
            const auto at = this->corner_at(turn);
            this->fetch_inputs(inputs, images, count, turn);
            outputs.fetch(upstream, at.image, at.top, at.left, this->channel,
                          this->has_channels && at.image < count);
        };
        products sums = {};
        fetch(0);
        // The rows past a tile's own are never stored, but take part in the products.
        for (int i = threadIdx.x; i < 2 * base::tile_bytes / 16; i += blockDim.x)
            reinterpret_cast<uint4 *>(base::memory())[i] = {};
        __syncthreads();
#pragma unroll 1
        for (int turn = 0; this->corner_at(turn).image < count; turn++) {
            inputs.store(this->inputs_at(turn));
            outputs.store(this->outputs_at(turn));
            fetch(turn + 1);
            __syncthreads();
            u32 factors[runs][4];
            EACH (run, runs)
                ptx::ldmatrix<true>(factors[run],
                                    this->outputs_at(turn) + output_planes::in_run(run));
            this->template each_meeting<true>(
                turn, [&](int plane, int run, int tap, const u32(&matrices)[4]) {
                    ptx::mma_m16n8k16<element>(sums[plane][tap], matrices, factors[run][2 * plane],
                                               factors[run][2 * plane + 1]);
                });
        }
        __syncthreads();
        store_diagonals(sums, partials);
    }
};

} // namespace depthwise

#endif
