// Depthwise convolutions with their channels last, and their gradients.
//
// A thread keeps one channel or two and walks down a strip of a few columns, so all taps
// and all unfinished rows stay in its registers. Each input is loaded and widened once a strip, and
// nearly every other instruction is a multiply-add.
//
// Config has:
//     element          bf16 or f16
//     down, across     the two axes
//     channels         of the images, a multiple of lanes * width
//     width            channels of a thread: 1 or 2
//     lanes, walkers   a block has `lanes` threads side by side in each of `walkers` strips
//     strip, band      how many groups a strip has across, and down
//     reversed         whether the taps come last to first, as for the image's gradient
#ifndef REEL_DEPTHWISE_CUH
#define REEL_DEPTHWISE_CUH

#include "matmul.cuh"

namespace depthwise
{

// Tap k of output o reads position o * Skip + k - Before, and input i lies at position i * Spread.
// So a stride is the Skip of a convolution, and the Spread of its image's gradient. The pattern
// repeats with every step of Skip inputs and every group of Spread outputs: group g reads the steps
// from g - behind to g + ahead.
template <int Inputs, int Outputs, int Taps, int Before, int Skip, int Spread>
struct axis {
    static_assert(0 <= Before && Before < Taps);
    static constexpr int inputs = Inputs, outputs = Outputs, taps = Taps;
    static constexpr int skip = Skip, spread = Spread;
    static constexpr int steps = (Inputs + Skip - 1) / Skip;
    static constexpr int groups = (Outputs + Spread - 1) / Spread;
    static constexpr int behind = (Before + (Skip - 1) * Spread) / (Skip * Spread);
    static constexpr int ahead = (Taps - 1 - Before + (Spread - 1) * Skip) / (Skip * Spread);

    // Counting outputs from some group, and inputs from the first step that it reads.
    __device__ static constexpr int tap(int input, int output)
    {
        return (input - behind * Skip) * Spread + Before - output * Skip;
    }
};

template <typename T>
__device__ __forceinline__ f32 widen(u32 pair, int which)
{
    return packed<T, 2>{{{pair}}}[which];
}

// Where a thread's strip starts.
struct place {
    int image, top, strip; // the top counts groups, or steps
};

// A thread's channels of some rows and columns, as they lie in memory. From strip to strip the
// window moves by Pitch columns, and it starts Margin before the first.
template <typename Config, int Height, int Width, int Rows, int Columns, int Pitch, int Margin>
struct window {
    using element = typename Config::element;
    static constexpr int width = Config::width;
    static constexpr int strips = (Config::across::groups + Config::strip - 1) / Config::strip;

    // A column outside the image is never loaded, so it stays zero.
    u32 loaded[Rows][Columns] = {};

    // Most columns share their answer with others, or have the same one in every strip.
    __device__ static bool has_column(const place &at, int x)
    {
        const int first = (Margin - x + Pitch - 1) / Pitch;
        const int end = (Width + Margin - x + Pitch - 1) / Pitch;
        return (first <= 0 || at.strip >= first) && (end >= strips || at.strip < end);
    }

    // The caller knows that the image has the first Sure rows.
    template <int Sure>
    __device__ void load(const element *images, const place &at, int top)
    {
        const int corner = (at.image * Height + top) * Width + at.strip * Pitch - Margin;
        const element *first = images + corner * Config::channels;
        EACH (y, Rows)
            EACH (x, Columns) {
                const element *from = first + (y * Width + x) * Config::channels;
                if (y >= Sure && unsigned(top + y) >= Height)
                    loaded[y][x] = 0;
                else if (has_column(at, x))
                    loaded[y][x] = width == 1 ? from->bits : *reinterpret_cast<const u32 *>(from);
            }
    }

    __device__ void widen_into(f32 (*values)[Columns][width]) const
    {
        EACH (y, Rows)
            EACH (x, Columns)
                EACH (c, width)
                    values[y][x][c] = widen<element>(loaded[y][x], c);
    }
};

// What the two kernels share: where a thread is, and which inputs meet which outputs.
template <typename Config>
struct walker : Config {
    using down = typename Config::down;
    using across = typename Config::across;
    using Config::band, Config::lanes, Config::strip, Config::walkers, Config::width;

    static constexpr int block_channels = lanes * width, chunks = Config::channels / block_channels;
    static constexpr int taps = down::taps * across::taps;
    static constexpr int strips = (across::groups + strip - 1) / strip;
    static constexpr int open_groups = down::behind + 1 + down::ahead;
    static constexpr int open_rows = open_groups * down::spread;
    static constexpr int output_columns = strip * across::spread;
    static constexpr int input_columns = (across::behind + strip + across::ahead) * across::skip;
    using step_inputs = window<Config, down::inputs, across::inputs, down::skip, input_columns,
                               strip * across::skip, across::behind * across::skip>;

    const int lane = threadIdx.x % lanes, own = threadIdx.x / lanes;
    const int first_channel = blockIdx.x % chunks * block_channels;
    const int channel = first_channel + lane * width;

    // For images that are cut into `Bands`.
    template <int Bands>
    __device__ static place place_of(unsigned number)
    {
        return {int(number / (strips * Bands)), int(number / strips % Bands * band),
                int(number % strips)};
    }

    // Loading a strip's last step again is cheaper than a branch.
    __device__ void load_step(step_inputs &into, const typename Config::element *images,
                              const place &at, int step, int stop) const
    {
        constexpr int last_rows = (down::inputs - 1) % down::skip + 1;
        into.template load<last_rows>(images + channel, at, min(step, stop - 1) * down::skip);
    }

    // Calls meet(input row, input column, open row, output column, tap) for all that one step has.
    // The open rows start with the group that the step completes.
    template <typename Meet>
    __device__ static void each_meeting(Meet meet)
    {
        EACH (row, open_rows)
            EACH (y, down::skip) {
                const int tap_y = down::tap(y + (open_groups - 1) * down::skip, row);
                EACH (x, input_columns)
                    EACH (column, output_columns) {
                        const int tap_x = across::tap(x, column);
                        if (unsigned(tap_y) < down::taps && unsigned(tap_x) < across::taps)
                            meet(y, x, row, column, tap_y * across::taps + tap_x);
                    }
            }
    }

    // Adds up the block's walkers in a fixed order, and calls store(number, channel, total).
    template <int Count, typename Value, typename Store>
    __device__ void add_up(Value value, Store store) const
    {
        __shared__ f32 shares[walkers * Count * block_channels];
        __syncthreads();
        if (own < walkers)
            EACH (number, Count)
                EACH (c, width)
                    shares[(own * Count + number) * block_channels + lane * width + c] =
                        value(number, c);
        __syncthreads();
        for (unsigned i = threadIdx.x; i < Count * block_channels; i += blockDim.x) {
            f32 total = 0;
            EACH (other, walkers)
                total += shares[other * Count * block_channels + i];
            store(i / block_channels, first_channel + i % block_channels, total);
        }
    }

    __device__ static void drop_group(f32 (&rows)[open_rows][output_columns][width])
    {
        EACH (y, open_rows)
            EACH (x, output_columns)
                EACH (c, width)
                    rows[y][x][c] = y + down::spread < open_rows ? rows[y + down::spread][x][c] : 0;
    }
};

// A convolution, or its image's gradient. A thread has one strip, and the Epilogue is matmul.cuh's,
// with a row for each pixel. If it takes Totals, each block stores its own.
template <typename Config, typename Epilogue, int Totals>
struct convolution : walker<Config> {
    using base = walker<Config>;
    using element = typename Config::element;
    using base::open_rows, base::output_columns, base::taps, base::width;
    using typename base::across, typename base::down;
    static_assert(Epilogue::width == width);

    static constexpr int bands = (down::groups + Config::band - 1) / Config::band;

    // A channel's taps lie together, so threads that read their own would not coalesce.
    __device__ void load_weights(f32 (&into)[taps][width], const element *weights) const
    {
        constexpr int count = base::block_channels * taps;
        __shared__ uint4 staged[count / 8];
        const uint4 *from = reinterpret_cast<const uint4 *>(weights + this->first_channel * taps);
        for (int i = threadIdx.x; i < count / 8; i += blockDim.x)
            staged[i] = from[i];
        __syncthreads();
        const element *own = reinterpret_cast<const element *>(staged) + this->lane * width * taps;
        EACH (c, width)
            EACH (tap, taps)
                into[Config::reversed ? taps - 1 - tap : tap][c] =
                    widen<element>(own[c * taps + tap].bits, 0);
        EACH (tap, taps)
            ptx::pin_registers(into[tap]); // or they would be widened again at every step
    }

    using open_sums = f32[open_rows][output_columns][width];
    using column_totals = f32[width][Totals ? Totals : 1];

    // Calls visit(row, column, pixel, whether it exists) for the outputs of a group. One that does
    // not exist gets a pixel that does, which spares a branch around its loads.
    template <typename Visit>
    __device__ static void each_output(const place &at, int group, Visit visit)
    {
        const int top = max(group, at.top) * down::spread;
        const int first =
            (at.image * down::outputs + top) * across::outputs + at.strip * output_columns;
        EACH (y, down::spread)
            EACH (x, output_columns) {
                const bool inside =
                    (y <= (down::outputs - 1) % down::spread || top + y < down::outputs) &&
                    (x <= (across::outputs - 1) % output_columns || at.strip < base::strips - 1);
                visit(y, x, first + (inside ? y * across::outputs + x : 0),
                      inside && group >= at.top);
            }
    }

    // Asks L2 for the epilogue's operands. Each lane takes one of the group's pixels.
    __device__ void prefetch_group(const Epilogue &epilogue, const place &at, int group) const
    {
        constexpr int pixels = down::spread * output_columns;
        EACH (turn, (pixels + Config::lanes - 1) / Config::lanes) {
            const unsigned number = (turn * Config::lanes + this->lane) % pixels;
            const unsigned y = group * down::spread + number / output_columns;
            const unsigned x = at.strip * output_columns + number % output_columns;
            if (y < down::outputs && x < across::outputs)
                epilogue.prefetch(0, (at.image * down::outputs + y) * across::outputs + x,
                                  this->channel);
        }
    }

    template <typename Meanwhile>
    __device__ void finish_group(open_sums &sums, column_totals &totals, const Epilogue &epilogue,
                                 const place &at, int group, Meanwhile meanwhile) const
    {
        const int channel = this->channel;
        typename Epilogue::operands operands[down::spread][output_columns];
        each_output(at, group, [&](int y, int x, int pixel, bool) {
            operands[y][x] = epilogue.load_ahead(0, pixel, channel);
        });
        prefetch_group(epilogue, at, group + 1);
        meanwhile();
        each_output(at, group, [&](int y, int x, int pixel, bool) {
            epilogue.load_cached(0, pixel, channel, operands[y][x]);
        });
        each_output(at, group, [&](int y, int x, int pixel, bool exists) {
            if (!exists)
                return;
            if constexpr (Totals)
                epilogue.apply(0, pixel, channel, sums[y][x], operands[y][x], totals);
            else
                epilogue.apply(0, pixel, channel, sums[y][x], operands[y][x]);
        });
        base::drop_group(sums);
    }

    __device__ void run(const element *images, const element *weights, const Epilogue &epilogue,
                        int count) const
    {
        const place at =
            base::template place_of<bands>(blockIdx.x / base::chunks * Config::walkers + this->own);
        const bool works = this->own < Config::walkers && at.image < count;
        const int end = works ? min(at.top + Config::band, down::groups) + down::ahead : 0;
        const int stop = min(end, down::steps);
        int step = max(at.top - down::behind, 0);

        typename base::step_inputs next;
        if (step < stop)
            this->load_step(next, images, at, step, stop);
        f32 factors[taps][width];
        open_sums sums = {};
        column_totals totals = {};
        load_weights(factors, weights);
#pragma unroll 1
        for (; step < stop; step++) {
            f32 inputs[down::skip][base::input_columns][width];
            next.widen_into(inputs);
            this->load_step(next, images, at, step + 1, stop);
            finish_group(sums, totals, epilogue, at, step - down::ahead, [&] {
                base::each_meeting([&](int y, int x, int row, int column, int tap) {
                    EACH (c, width)
                        sums[row][column][c] =
                            fmaf(inputs[y][x][c], factors[tap][c], sums[row][column][c]);
                });
            });
        }
#pragma unroll 1
        for (; step < end; step++)
            finish_group(sums, totals, epilogue, at, step - down::ahead, [] {});
        if constexpr (Totals)
            this->template add_up<Totals>([&](int number, int c) { return totals[c][number]; },
                                          [&](int number, int channel, f32 total) {
                                              epilogue.store_total(0, blockIdx.x / base::chunks,
                                                                   channel, number, total);
                                          });
    }
};

// The weight's gradient, as partials[part][tap][channel]. The grid has a block for each part and
// chunk of channels, and its threads take strip after strip. Here a band counts steps.
template <typename Config>
struct weight_gradient : walker<Config> {
    using base = walker<Config>;
    using element = typename Config::element;
    using base::lanes, base::open_rows, base::strip, base::taps, base::walkers, base::width;
    using typename base::across, typename base::down;
    using output_row = window<Config, down::outputs, across::outputs, 1, strip, strip, 0>;

    static constexpr int bands = (down::steps + Config::band - 1) / Config::band;

    __device__ void add_strip(f32 (&sums)[taps][width], const element *images,
                              const element *upstream, const place &at) const
    {
        const int stop = min(at.top + Config::band, down::steps);
        f32 rows[open_rows][strip][width];
        typename base::step_inputs next;
        output_row newest;
        this->load_step(next, images, at, at.top, stop);
        EACH (row, open_rows) {
            newest.template load<0>(upstream + this->channel, at, at.top - down::ahead + row);
            newest.widen_into(rows + row);
        }
#pragma unroll 1
        for (int step = at.top; step < stop; step++) {
            f32 inputs[down::skip][base::input_columns][width];
            next.widen_into(inputs);
            newest.widen_into(rows + open_rows - 1);
            this->load_step(next, images, at, step + 1, stop);
            newest.template load<0>(upstream + this->channel, at, step + 1 + down::behind);
            base::each_meeting([&](int y, int x, int row, int column, int tap) {
                EACH (c, width)
                    sums[tap][c] = fmaf(inputs[y][x][c], rows[row][column][c], sums[tap][c]);
            });
            base::drop_group(rows);
        }
    }

    __device__ void run(const element *images, const element *upstream, f32 *partials,
                        int count) const
    {
        const int part = blockIdx.x / base::chunks, parts = gridDim.x / base::chunks;
        const int all = this->own < walkers ? count * bands * base::strips : 0;
        f32 sums[taps][width] = {};
        for (int number = part * walkers + this->own; number < all; number += parts * walkers)
            add_strip(sums, images, upstream, base::template place_of<bands>(number));
        EACH (y, down::taps) {
            f32 *row = partials + (i64(part) * taps + y * across::taps) * Config::channels;
            this->template add_up<across::taps>(
                [&](int x, int c) { return sums[y * across::taps + x][c]; },
                [&](int x, int channel, f32 total) {
                    row[x * Config::channels + channel] = total;
                });
        }
    }
};

// Adds up those parts into weights[channel][tap]. Sharers threads, far apart, share each sum.
template <int Channels, int Taps, int Parts, int Sharers, int Threads, typename T>
__device__ __forceinline__ void combine(const f32 *partials, T *weights)
{
    constexpr int side = Threads / Sharers;
    __shared__ f32 scratch[Threads];
    const int index = blockIdx.x * side + threadIdx.x % side;
    f32 total[1] = {};
    if (index < Channels * Taps) {
#pragma unroll 8
        for (int part = threadIdx.x / side; part < Parts; part += Sharers)
            total[0] += partials[i64(part) * Channels * Taps + index];
    }
    reduce<Sharers, side, Threads>(total, reinterpret_cast<char *>(scratch),
                                   [](f32 a, f32 b) { return a + b; });
    if (threadIdx.x < side && index < Channels * Taps)
        weights[index % Channels * Taps + index / Channels].bits = ptx::pack<T>(total[0], 0);
}

} // namespace depthwise

#endif
