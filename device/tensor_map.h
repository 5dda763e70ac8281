/* How TMA cuts boxes out of a tensor whose last axis is contiguous. */
#pragma once

#include <stdbool.h>

enum { TENSOR_MAP_BYTES = 128, TENSOR_MAP_ALIGNMENT = 64, MOST_MAP_AXES = 5 };
enum { MOST_WALK_AXES = 3, MOST_WALK_STRIDE = 8 };

/* How far a walk may start or end from an edge, and a tap may lie from its place. */
static inline int most_walk_margin(int axes)
{
    return axes == MOST_WALK_AXES ? 15 : 127;
}

static inline int most_tap_offset(int axes)
{
    return 2 * most_walk_margin(axes) + 1;
}

/* A walk over the pixels of [image, two or three spatial axes, channel], row by row and on into the
 * next image. Along each of those, it goes from `first` to at most `last` beyond the last pixel. */
typedef struct {
    int first[MOST_WALK_AXES], last[MOST_WALK_AXES], stride[MOST_WALK_AXES];
} pixel_walk;

typedef struct {
    int box[MOST_MAP_AXES]; /* in the order of the axes; for a walk, its pixels and channels */
    int swizzle_bytes;      /* 0, 32, 64 or 128 */
    bool walks;             /* what CUDA calls im2col */
    pixel_walk walk;
} map_form;
