/* How TMA cuts boxes out of a tensor whose last axis is contiguous. */
#pragma once

#include <stdbool.h>

enum { TENSOR_MAP_BYTES = 128, TENSOR_MAP_ALIGNMENT = 64, MOST_MAP_AXES = 5 };
enum { MOST_WALK_MARGIN = 127, MOST_WALK_STRIDE = 8, MOST_TAP_OFFSET = 255 };

/* A walk over the pixels of [image, height, width, channel], row by row and on into the next image.
 * Along height and width, it goes from `first` to at most `last` beyond the last pixel. */
typedef struct {
    int first[2], last[2], stride[2];
} pixel_walk;

typedef struct {
    int box[MOST_MAP_AXES]; /* in the order of the axes; for a walk, its pixels and channels */
    int swizzle_bytes;      /* 0, 32, 64 or 128 */
    bool walks;             /* what CUDA calls im2col */
    pixel_walk walk;
} map_form;
