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

/* [element, candidate]: a run of windows that includes all those that hold the element. The slack,
 * in windows, allows for a `first` that was computed in f32. */
static reel_tensor *candidates(const window_row *row, int64_t elements)
{
    reel_tape *tape = row->first->tape;
    const double windows = (double)size_most(tensor_shape(row->first)->sizes[0]);
    const double taps = (double)row->taps.constant, slack = 0.25 + (windows * 0x1p-21);
    const double count = ceil((taps / row->pitch) + (2 * slack));
    if (count >= windows)
        return runs_from(reel_zeros(tape, REEL_I64, REEL_SHAPE(elements)), (int64_t)windows);
    reel_tensor *element = reel_cast(reel_arange(tape, elements), REEL_F64);
    reel_tensor *earliest =
        reel_div_scalar(reel_sub_scalar(element, taps - 1 + row->offset), row->pitch);
    return runs_from(reel_cast(reel_ceil(reel_sub_scalar(earliest, slack)), REEL_I64),
                     (int64_t)count);
}

static reel_tensor *gradient_by_elements(reel_tensor *upstream, int axis, int64_t elements,
                                         const window_row *row)
{
    reel_tape *tape = row->first->tape;
    const int64_t taps = row->taps.constant;
    reel_tensor *candidate = candidates(row, elements);
    reel_tensor *window = nearest(candidate, reel_size(row->first, 0));
    reel_tensor *place = reel_sub(reel_unsqueeze(reel_arange(tape, elements), 1),
                                  reel_index_select(row->first, 0, window));
    reel_tensor *tap = nearest(place, taps);
    reel_tensor *elsewhere = reel_logical_or(reel_ne(window, candidate), reel_ne(tap, place));
    reel_tensor *parts = reel_index_select(reel_flatten(upstream, axis, axis + 1), axis,
                                           reel_add(reel_mul(window, reel_int(tape, taps)), tap));
    parts = reel_masked_fill(parts, tensor_along(elsewhere, parts, axis + 1), 0);
    return reel_squeeze(windows_sum(tensor_widen(parts), axis + 1), axis + 1);
}

reel_tensor *windows_read(reel_tensor *x, int axis, const window_row *row)
{
    const int64_t elements = reel_size(x, axis);
    reel_tensor *read = reel_index_select(x, axis, nearest(windows_positions(row), elements));
    /* With a pitch that only the run knows, an element may lie in any number of windows. */
    if (!read || !tensor_is_real(x) || isnan(row->pitch) || !size_is_constant(row->taps))
        return read;
    reel_tensor *upstream = tensor_upstream(read);
    return tensor_derive(read, upstream, x, gradient_by_elements(upstream, axis, elements, row));
}
