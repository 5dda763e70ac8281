/* Reading windows is a gather, whose derived gradient is a scatter with atomics. But windows move
 * steadily, so the few that hold an element can be computed, and its gradient gathered from them.
 */
#include "autograd/windows.h"

#include <math.h>

enum { MOST_UNROLLED_TAPS = 20 };

double size_ratio(size a, size b)
{
    size times;
    if (size_is_constant(a) && size_is_constant(b))
        return (double)a.constant / (double)b.constant;
    if (size_divides(b, a, &times) && size_is_constant(times))
        return (double)times.constant;
    if (size_divides(a, b, &times) && size_is_constant(times))
        return 1 / (double)times.constant;
    return NAN;
}

static reel_tensor *runs_from(reel_tensor *starts, int64_t length)
{
    return reel_add(reel_unsqueeze(starts, 1), reel_arange(reel_tape_of(starts), length));
}

reel_tensor *windows_positions(const window_row *row)
{
    if (!row->first)
        return NULL;
    return runs_from(row->first, tape_token(row->first->tape, row->taps));
}

/* The nearest position from 0 to count - 1. */
static reel_tensor *nearest(reel_tensor *positions, int64_t count)
{
    reel_tape *tape = reel_tape_of(positions);
    return reel_maximum(reel_minimum(positions, reel_int(tape, reel_size_sub(tape, count, 1))),
                        reel_int(tape, 0));
}

reel_tensor *windows_sum(reel_tensor *x, int axis)
{
    if (!x)
        return NULL;
    const size taps = tensor_shape(x)->sizes[axis];
    if (!size_is_constant(taps) || taps.constant < 2 || taps.constant > MOST_UNROLLED_TAPS)
        return reel_sum(x, axis);
    reel_tensor *sum = reel_slice(x, axis, 0, 1, 1);
    for (int64_t tap = 1; tap < taps.constant; tap++)
        sum = reel_add(sum, reel_slice(x, axis, tap, tap + 1, 1));
    return sum;
}

/* For each element, a run of windows that includes all those that hold it: [element, candidate]. */
typedef struct {
    reel_tensor *window;
    reel_tensor *place;     /* of the element, among the taps of all windows */
    reel_tensor *elsewhere; /* that window does not hold it after all */
} holders;

static reel_tensor *candidates(const window_row *row, int64_t elements, double slack)
{
    reel_tape *tape = row->first->tape;
    const double windows = (double)size_most(tensor_shape(row->first)->sizes[0]);
    const double taps = (double)row->taps.constant, count = ceil((taps / row->pitch) + (2 * slack));
    if (count >= windows)
        return runs_from(reel_zeros(tape, REEL_I64, REEL_SHAPE(elements)), (int64_t)windows);
    reel_tensor *element = reel_cast(reel_arange(tape, elements), REEL_F64);
    reel_tensor *earliest =
        reel_div_scalar(reel_sub_scalar(element, taps - 1 + row->offset), row->pitch);
    return runs_from(reel_cast(reel_ceil(reel_sub_scalar(earliest, slack)), REEL_I64),
                     (int64_t)count);
}

/* The slack, in windows, allows for the rounding of `first`. */
static holders holders_of(const window_row *row, int64_t elements, double slack)
{
    reel_tape *tape = row->first->tape;
    const int64_t taps = row->taps.constant;
    reel_tensor *candidate = candidates(row, elements, slack);
    reel_tensor *window = nearest(candidate, reel_size(row->first, 0));
    reel_tensor *place = reel_sub(reel_unsqueeze(reel_arange(tape, elements), 1),
                                  reel_index_select(row->first, 0, window));
    reel_tensor *tap = nearest(place, taps);
    return (holders){window, reel_add(reel_mul(window, reel_int(tape, taps)), tap),
                     reel_logical_or(reel_ne(window, candidate), reel_ne(tap, place))};
}

/* With a pitch that only the run knows, an element may lie in any number of windows. */
static bool has_known_holders(const window_row *row)
{
    return !isnan(row->pitch) && size_is_constant(row->taps);
}

reel_tensor *windows_read(reel_tensor *x, int axis, const window_row *row)
{
    const int64_t elements = reel_size(x, axis);
    reel_tensor *read = reel_index_select(x, axis, nearest(windows_positions(row), elements));
    if (!read || !tensor_is_real(x) || !has_known_holders(row))
        return read;
    /* Here `first` may have been computed in f32. */
    const double windows = (double)size_most(tensor_shape(row->first)->sizes[0]);
    const holders all = holders_of(row, elements, 0.25 + (windows * 0x1p-21));
    reel_tensor *upstream = tensor_upstream(read);
    reel_tensor *parts = reel_index_select(reel_flatten(upstream, axis, axis + 1), axis, all.place);
    parts = reel_masked_fill(parts, tensor_along(all.elsewhere, parts, axis + 1), 0);
    return tensor_derive(read, upstream, x,
                         reel_squeeze(windows_sum(tensor_widen(parts), axis + 1), axis + 1));
}

static reel_tensor *weighted_picks(reel_tensor *x, int axis, reel_tensor *positions,
                                   reel_tensor *weights, bool skips_zeros)
{
    reel_tensor *picks = reel_index_select(x, axis, positions);
    if (!picks || !weights)
        return NULL;
    weights = tensor_along(weights, picks, axis + tensor_rank(positions) - 1);
    picks = reel_mul(picks, weights);
    return skips_zeros ? reel_masked_fill(picks, reel_eq_scalar(weights, 0), 0) : picks;
}

/* For tables [result, term]. Each of a few terms is a gather of its own, so that no value is larger
 * than the result. With `skips_zeros`, what has no weight may be infinite. */
static reel_tensor *weighted_sum(reel_tensor *x, int axis, reel_tensor *positions,
                                 reel_tensor *weights, bool skips_zeros)
{
    if (!positions)
        return NULL;
    const size terms = tensor_shape(positions)->sizes[1];
    if (!size_is_constant(terms) || terms.constant > MOST_UNROLLED_TAPS)
        return reel_squeeze(
            reel_sum(weighted_picks(x, axis, positions, weights, skips_zeros), axis + 1), axis + 1);
    reel_tensor *sum = NULL;
    for (int64_t i = 0; i < terms.constant; i++) {
        reel_tensor *term = weighted_picks(x, axis, reel_select(positions, 1, i),
                                           reel_select(weights, 1, i), skips_zeros);
        sum = i ? reel_add(sum, term) : term;
    }
    return sum;
}

reel_tensor *windows_filter(reel_tensor *x, int axis, const window_row *row, reel_tensor *weights)
{
    const int64_t elements = reel_size(x, axis);
    reel_tensor *y = weighted_sum(x, axis, nearest(windows_positions(row), elements),
                                  reel_cast_like(weights, x), false);
    if (!y || !has_known_holders(row))
        return y;
    const holders all = holders_of(row, elements, 0);
    reel_tensor *shares = reel_index_select(reel_flatten(weights, 0, 1), 0, all.place);
    shares = reel_cast_like(reel_masked_fill(shares, all.elsewhere, 0), x);
    reel_tensor *upstream = tensor_upstream(y);
    return tensor_derive(y, upstream, x, weighted_sum(upstream, axis, all.window, shares, true));
}
