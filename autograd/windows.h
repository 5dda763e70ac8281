/* Windows that move along an axis at a pitch that need not be whole, as resampling has them. */
#pragma once

#include "autograd/record.h"

/* Window i holds `taps` neighbours, from first[i] = floor(i * pitch + offset) on. */
typedef struct {
    reel_tensor *first; /* an i64 vector, whose maker decides how it is rounded */
    size taps;
    double pitch, offset; /* the pitch is NaN if it depends on a dim */
} window_row;

/* a / b, or NaN if that depends on a dim. */
double size_ratio(size a, size b);

/* [window, tap]: where each tap lies. That may be outside the axis. */
reel_tensor *windows_positions(const window_row *row);

/* x with the two axes [window, tap] in place of `axis`. A tap outside the axis reads the nearest
 * element, and the caller must give it no weight. */
reel_tensor *windows_read(reel_tensor *x, int axis, const window_row *row);

/* x with the sum of each window, times weights[window, tap], in place of `axis`. A tap that lies
 * exactly at an end of its window's reach must have no weight either. */
reel_tensor *windows_filter(reel_tensor *x, int axis, const window_row *row, reel_tensor *weights);

/* As reel_sum, but a short axis is added up where it is read, and so is never stored. */
reel_tensor *windows_sum(reel_tensor *x, int axis);
