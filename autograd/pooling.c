/* Pooling, one axis at a time unless a maximum's window is small. The last axis goes first, so that
 * the first of equals is the first in row-major order. */
#include "autograd/layers.h"
#include "autograd/windows.h"

#include <math.h>

/* A pool unrolls its window along each axis. */
enum { MOST_POOL_SIZE = 1024, MOST_TAPS_AT_ONCE = 16 };

/* How a window slides along one axis. */
typedef struct {
    int axis;
    int64_t taps, stride, padding, dilation;
    size length, places;
    int64_t overhang; /* how far the last window may reach beyond the padding */
} slide;

static bool pools_axes(const call *op, int axes)
{
    const reel_tensor *x = op->operands[0];
    return call_real(op, x) &&
           call_in_range(op, "number of pooled axes", axes, 1, REEL_MAX_SPATIAL_AXES) &&
           call_require(op, tensor_rank(x) >= axes, "it needs at least %d axes", axes);
}

static bool read_slide(const call *op, reel_shape kernel, const reel_pool_options *options, int i,
                       slide *out)
{
    const reel_tensor *x = op->operands[0];
    slide along = {.axis = tensor_rank(x) - kernel.rank + i,
                   .taps = kernel.sizes[i],
                   .stride = count_or(options->stride[i], kernel.sizes[i]),
                   .padding = options->padding[i],
                   .dilation = count_or(options->dilation[i], 1)};
    if (!call_in_range(op, "kernel's size", along.taps, 1, MOST_POOL_SIZE) ||
        !call_in_range(op, "stride", along.stride, 1, INT32_MAX) ||
        !call_in_range(op, "dilation", along.dilation, 1, INT32_MAX) ||
        !call_in_range(op, "padding", along.padding, 0, along.taps / 2))
        return false;
    along.length = tensor_shape(x)->sizes[along.axis];
    along.overhang = options->ceil_mode ? along.stride - 1 : 0;
    const int64_t span = ((along.taps - 1) * along.dilation) + 1;
    const size stride = size_of(along.stride);
    const size room = size_add(along.length, size_of((2 * along.padding) + along.overhang - span));
    along.places = size_max(size_add(size_floor_div(room, stride), size_of(1)), size_of(0));
    if (options->ceil_mode) { /* no window starts after the last element */
        size starts = size_ceil_div(size_add(along.length, size_of(along.padding)), stride);
        along.places = size_min(along.places, starts);
    }
    size unused = size_sub(room, size_mul(size_sub(along.places, size_of(1)), stride));
    if (size_at_most(size_of(along.overhang), unused))
        along.overhang = 0;
    *out = along;
    return call_require(op, size_most(room) >= 0, "the kernel is larger than the padded image");
}

static reel_tensor *padded(reel_tensor *x, const slide *along, double fill)
{
    int64_t after = along->padding + along->overhang;
    return after ? reel_pad(x, along->axis, along->padding, after, fill) : x;
}

/* One element of every window. */
static reel_tensor *tap_of(const call *op, reel_tensor *padded_x, const slide *along, int64_t tap)
{
    return call_result(op,
                       node_slice(tensor_read(padded_x), along->axis,
                                  size_of(tap * along->dilation), along->places, along->stride));
}

/* Where that element lies in the axis before it was padded. `pooled` has a place for each window.
 */
static reel_tensor *tap_positions(reel_tensor *pooled, const slide *along, int64_t tap)
{
    reel_tape *tape = reel_tape_of(pooled);
    return reel_add(reel_mul(tensor_positions(pooled, along->axis), reel_int(tape, along->stride)),
                    reel_int(tape, (tap * along->dilation) - along->padding));
}

/* The axes of a window. Its taps are numbered in row-major order. */
typedef struct {
    const slide *axes;
    int count;
} pool_window;

static int64_t taps_from(pool_window window, int first_axis)
{
    int64_t taps = 1;
    for (int i = first_axis; i < window.count; i++)
        taps *= window.axes[i].taps;
    return taps;
}

/* The number of each window's first tap that is not padding. */
static reel_tensor *first_real_tap(reel_tensor *pooled, pool_window window)
{
    reel_tape *tape = reel_tape_of(pooled);
    reel_tensor *number = reel_int(tape, 0);
    for (int i = 0; i < window.count; i++) {
        const slide *along = &window.axes[i];
        if (!along->padding)
            continue;
        reel_tensor *outside = reel_minimum(tap_positions(pooled, along, 0), reel_int(tape, 0));
        reel_tensor *skipped = reel_floor_divide(outside, reel_int(tape, along->dilation));
        number = reel_sub(number, reel_mul(skipped, reel_int(tape, taps_from(window, i + 1))));
    }
    return number;
}

/* For each element of an axis, one of the windows that may hold it: the last but `earlier`. */
typedef struct {
    reel_tensor *window;
    reel_tensor *tap; /* far below 0 if that window does not hold it */
} holder;

static holder holder_along(reel_tape *tape, const slide *along, int64_t earlier)
{
    reel_tensor *stride = reel_int(tape, along->stride), *zero = reel_int(tape, 0);
    reel_tensor *dilation = reel_int(tape, along->dilation);
    reel_tensor *position = reel_add(reel_arange(tape, tape_token(tape, along->length)),
                                     reel_int(tape, along->padding));
    reel_tensor *last = reel_int(tape, tape_token(tape, size_sub(along->places, size_of(1))));
    reel_tensor *wanted = reel_sub(reel_floor_divide(position, stride), reel_int(tape, earlier));
    reel_tensor *window = reel_maximum(reel_minimum(wanted, last), zero);
    reel_tensor *offset = reel_sub(position, reel_mul(window, stride));
    reel_tensor *tap = reel_floor_divide(offset, dilation);
    reel_tensor *misses =
        reel_logical_or(reel_ne(reel_mul(tap, dilation), offset),
                        reel_logical_or(reel_ne(reel_minimum(window, last), wanted),
                                        reel_ge(tap, reel_int(tape, along->taps))));
    return (holder){window, reel_cast(reel_masked_fill(tap, misses, -MOST_POOL_SIZE), REEL_I32)};
}

/* Each element takes the gradient of the windows that it won, so none has to be scattered. `tap` is
 * its number in those windows, as far as the earlier axes decide that. */
static reel_tensor *gradient_of_winners(reel_tensor *upstream, reel_tensor *winner,
                                        pool_window window, reel_tensor *tap)
{
    if (!upstream || !winner)
        return NULL;
    if (!window.count)
        return tensor_widen(reel_masked_fill(upstream, reel_ne(winner, tap), 0));
    reel_tape *tape = upstream->tape;
    const slide *along = window.axes;
    const pool_window later = {along + 1, window.count - 1};
    if (size_least(along->places) == 0) { /* there has to be a window to read */
        upstream = reel_pad(upstream, along->axis, 0, 1, 0);
        winner = reel_pad(winner, along->axis, 0, 1, 0);
    }
    const int64_t reach = (along->taps - 1) * along->dilation;
    reel_tensor *sum = NULL;
    for (int64_t offset = 0, earlier = -1; offset <= reach; offset += along->dilation) {
        if (offset / along->stride == earlier)
            continue;
        earlier = offset / along->stride;
        const holder its = holder_along(tape, along, earlier);
        reel_tensor *own = reel_mul(its.tap, reel_int(tape, taps_from(later, 0)));
        reel_tensor *part =
            gradient_of_winners(reel_index_select(upstream, along->axis, its.window),
                                reel_index_select(winner, along->axis, its.window), later,
                                reel_add(tap, tensor_along(own, upstream, along->axis)));
        sum = offset ? reel_add(sum, part) : part;
    }
    return sum;
}

static reel_tensor *tap_numbered(const call *op, reel_tensor *padded_x, pool_window window,
                                 int64_t number)
{
    for (int i = 0; i < window.count; i++)
        padded_x = tap_of(op, padded_x, &window.axes[i],
                          number / taps_from(window, i + 1) % window.axes[i].taps);
    return padded_x;
}

/* The whole gradient goes to one winner: the last NaN, or else the first of equals. Padding is
 * never that one, even among elements that are all -infinity. */
static reel_tensor *largest_in(const call *op, reel_tensor *x, pool_window window)
{
    const int64_t last = taps_from(window, 0) - 1;
    reel_tensor **taps = NEW_ARRAY(&op->tape->memory, reel_tensor *, (size_t)last + 1);
    if (!taps)
        return NULL;
    reel_tensor *padded_x = x, *largest = NULL;
    for (int i = 0; i < window.count; i++)
        padded_x = padded(padded_x, &window.axes[i], -INFINITY);
    for (int64_t tap = 0; tap <= last; tap++) {
        taps[tap] = tap_numbered(op, padded_x, window, tap);
        largest = tap ? reel_maximum(largest, taps[tap]) : taps[0];
    }
    if (!last)
        return largest;
    const reel_dtype narrow = last <= UINT8_MAX ? REEL_U8 : REEL_I32;
    reel_tensor *winner = reel_cast(reel_int(op->tape, last), narrow);
    for (int64_t tap = last - 1; tap >= 0; tap--)
        winner = reel_where(reel_eq(taps[tap], largest), reel_int(op->tape, tap), winner);
    for (int64_t tap = 0; tap <= last; tap++)
        winner = reel_where(reel_isnan(taps[tap]), reel_int(op->tape, tap), winner);
    winner = reel_maximum(winner, reel_cast(first_real_tap(largest, window), narrow));
    /* This changes no result, but has forward compute the winner, so that it can be saved. */
    largest = reel_where(reel_eq(winner, reel_int(op->tape, last)), taps[last], largest);
    reel_tensor *upstream = tensor_routed_upstream(largest);
    return tensor_derive(largest, upstream, x,
                         gradient_of_winners(upstream, winner, window, reel_int(op->tape, 0)));
}

static reel_tensor *max_pool(const char *name, reel_tensor *x, reel_shape kernel,
                             reel_pool_options options)
{
    call op = CALL(name, x);
    if (!pools_axes(&op, kernel.rank) ||
        !call_require(&op, !options.divisor, "only an average has a divisor"))
        return NULL;
    slide axes[REEL_MAX_SPATIAL_AXES];
    for (int i = kernel.rank - 1; i >= 0; i--)
        if (!read_slide(&op, kernel, &options, i, &axes[i]))
            return NULL;
    const pool_window whole = {axes, kernel.rank};
    if (taps_from(whole, 0) <= MOST_TAPS_AT_ONCE)
        return largest_in(&op, x, whole);
    for (int i = kernel.rank - 1; x && i >= 0; i--)
        x = largest_in(&op, x, (pool_window){&axes[i], 1});
    return x;
}

static reel_tensor *sum_along(const call *op, reel_tensor *x, const slide *along)
{
    x = padded(x, along, 0);
    reel_tensor *sum = tap_of(op, x, along, 0);
    for (int64_t tap = 1; tap < along->taps; tap++)
        sum = reel_add(sum, tap_of(op, x, along, tap));
    return sum;
}

/* How many elements of each window lie in the axis, or within `margin` of it. */
static reel_tensor *count_along(reel_tensor *pooled, const slide *along, int64_t margin)
{
    reel_tape *tape = reel_tape_of(pooled);
    if (!tape || (margin == along->padding && !along->overhang))
        return reel_int(tape, along->taps);
    reel_tensor *limit = reel_int(tape, tape_token(tape, size_add(along->length, size_of(margin))));
    return reel_sub(reel_minimum(tap_positions(pooled, along, along->taps), limit),
                    reel_maximum(tap_positions(pooled, along, 0), reel_int(tape, -margin)));
}

static reel_tensor *avg_pool(const char *name, reel_tensor *x, reel_shape kernel,
                             reel_pool_options options)
{
    call op = CALL(name, x);
    if (!pools_axes(&op, kernel.rank))
        return NULL;
    reel_tensor *sums = tensor_widen(x);
    reel_tensor *divisor = reel_int(op.tape, count_or(options.divisor, 1));
    for (int i = kernel.rank - 1; i >= 0; i--) {
        slide along;
        if (!read_slide(&op, kernel, &options, i, &along) ||
            !call_require(&op, along.dilation == 1, "an average has no dilation"))
            return NULL;
        sums = sum_along(&op, sums, &along);
        int64_t counted_padding = options.padding_not_counted ? 0 : along.padding;
        if (!options.divisor)
            divisor = reel_mul(divisor, count_along(sums, &along, counted_padding));
    }
    return tensor_narrow(reel_div(sums, divisor), x);
}

reel_tensor *reel_max_pool(reel_tensor *x, reel_shape kernel, const reel_pool_options *options)
{
    return max_pool("max_pool", x, kernel, OPTIONS(reel_pool_options, options));
}

reel_tensor *reel_avg_pool(reel_tensor *x, reel_shape kernel, const reel_pool_options *options)
{
    return avg_pool("avg_pool", x, kernel, OPTIONS(reel_pool_options, options));
}

typedef reel_tensor *any_pool(const char *name, reel_tensor *x, reel_shape kernel,
                              reel_pool_options options);

static reel_tensor *pool2d(const char *name, any_pool *pool, reel_tensor *x, int64_t height,
                           reel_pool2d_options given)
{
    return pool(name, x, REEL_SHAPE(height, count_or(given.kernel_width, height)),
                (reel_pool_options){.stride = {given.stride[0], given.stride[1]},
                                    .padding = {given.padding[0], given.padding[1]}});
}

reel_tensor *reel_max_pool2d(reel_tensor *x, int64_t kernel_size,
                             const reel_pool2d_options *options)
{
    return pool2d("max_pool2d", max_pool, x, kernel_size, OPTIONS(reel_pool2d_options, options));
}

reel_tensor *reel_avg_pool2d(reel_tensor *x, int64_t kernel_size,
                             const reel_pool2d_options *options)
{
    return pool2d("avg_pool2d", avg_pool, x, kernel_size, OPTIONS(reel_pool2d_options, options));
}

/* The windows of an adaptive pool, with their elements along a new axis after `axis`. */
typedef struct {
    reel_tensor *elements; /* a window that is shorter than the longest ends in `fill` */
    reel_tensor *lengths;
} adaptive_windows;

/* Window i goes from floor(i * inputs / outputs) up to ceil((i + 1) * inputs / outputs). */
static adaptive_windows windows_along(const call *op, reel_tensor *x, int axis, size outputs,
                                      double fill)
{
    reel_tape *tape = op->tape;
    const size inputs = tensor_shape(x)->sizes[axis];
    const int64_t count = tape_token(tape, outputs);
    size taps;
    if (size_divides(outputs, inputs, &taps))
        return (adaptive_windows){
            reel_unflatten(x, axis, REEL_SHAPE(count, tape_token(tape, taps))),
            reel_int(tape, tape_token(tape, taps))};
    reel_tensor *step = reel_int(tape, reel_size(x, axis)), *unit = reel_int(tape, count);
    reel_tensor *start = reel_mul(reel_arange(tape, count), step);
    reel_tensor *end = reel_neg(reel_floor_divide(reel_neg(reel_add(start, step)), unit));
    window_row row = {.first = reel_floor_divide(start, unit),
                      .taps =
                          size_min(size_add(size_ceil_div(inputs, outputs), size_of(1)), inputs),
                      .pitch = size_ratio(inputs, outputs)};
    reel_tensor *elements = windows_read(x, axis, &row);
    reel_tensor *lengths = tensor_along(reel_sub(end, row.first), elements, axis);
    reel_tensor *beyond = reel_ge(tensor_positions(elements, axis + 1), lengths);
    return (adaptive_windows){reel_masked_fill(elements, beyond, fill), lengths};
}

static bool read_outputs(const call *op, reel_shape sizes, shape *outputs)
{
    const reel_tensor *x = op->operands[0];
    if (!pools_axes(op, sizes.rank) || !call_shape(op, sizes, outputs))
        return false;
    for (int i = 0, axis = tensor_rank(x) - sizes.rank; i < sizes.rank; i++, axis++)
        if (size_is(outputs->sizes[i], 0) || size_is(tensor_shape(x)->sizes[axis], 0))
            return call_require(op, false, "axis %d is empty, or would be", axis);
    return true;
}

reel_tensor *reel_adaptive_max_pool(reel_tensor *x, reel_shape sizes)
{
    call op = CALL("adaptive_max_pool", x);
    shape outputs;
    if (!read_outputs(&op, sizes, &outputs))
        return NULL;
    for (int i = sizes.rank - 1, axis = tensor_rank(x) - 1; x && i >= 0; i--, axis--) {
        reel_tensor *elements = windows_along(&op, x, axis, outputs.sizes[i], -INFINITY).elements;
        x = reel_squeeze(reel_gather(elements, axis + 1, reel_argmax(elements, axis + 1)),
                         axis + 1);
    }
    return tensor_own(x);
}

reel_tensor *reel_adaptive_avg_pool(reel_tensor *x, reel_shape sizes)
{
    call op = CALL("adaptive_avg_pool", x);
    shape outputs;
    if (!read_outputs(&op, sizes, &outputs))
        return NULL;
    /* The axes that shrink to one element need only one pass between them. */
    const int first = tensor_rank(x) - sizes.rank;
    reel_axes whole = {0};
    for (int i = 0; i < sizes.rank; i++)
        if (size_is(outputs.sizes[i], 1))
            whole.axes[whole.count++] = first + i;
    reel_tensor *y = whole.count ? reel_mean_over(tensor_widen(x), whole) : tensor_widen(x);
    for (int axis = tensor_rank(x) - 1; y && axis >= first; axis--) {
        if (size_equal(outputs.sizes[axis - first], tensor_shape(y)->sizes[axis]))
            continue;
        adaptive_windows windows = windows_along(&op, y, axis, outputs.sizes[axis - first], 0);
        y = reel_squeeze(reel_div(windows_sum(windows.elements, axis + 1), windows.lengths),
                         axis + 1);
    }
    return tensor_narrow(y, x);
}
