/* A tensor as a file of any format holds it. Describing one reads none of its values. */
#pragma once

#include "formats/file_range.h"

#include <reel/context.h>

typedef struct {
    reel_tensor_info info; /* `bytes` is what a dense copy takes */
    const char *stored_as; /* the format's own name for the dtype */
    bool supported;        /* whether reel has that dtype, and so many axes */
    bool is_short; /* it has 16-bit integers, which are not supported but can be read as i32 */
    int64_t strides[REEL_MAX_RANK]; /* in elements, none negative */
    file_range values;              /* from the first element to the last */
} stored_tensor;

size_t stored_element_bytes(const stored_tensor *tensor);

/* Given a tensor's dtype and shape, and its strides or else NULL for dense ones, finds its elements
 * from `offset` bytes into `storage`. False, with no error, unless they all lie inside. */
bool stored_tensor_place(stored_tensor *tensor, const int64_t *strides, file_range storage,
                         uint64_t offset);

stored_tensor stored_tensor_transposed(stored_tensor matrix);
/* The first `count` entries along the first axis, which must have that many. */
stored_tensor stored_tensor_first(stored_tensor tensor, int64_t count);

/* Makes a dense tensor a vector of some of its elements. False, with no change, for any other. */
bool stored_tensor_stretch(stored_tensor *tensor, int64_t first, int64_t count);

/* Reads a supported tensor into dense memory, converted to `dtype`. */
bool stored_tensor_read(const stored_tensor *tensor, reel_dtype dtype, void *dense,
                        error_slot *error);

/* The same a piece at a time, in order, for a destination that is not host memory. `room` is
 * scratch of stored_tensor_room's size: a few MiB, plus the stored bytes of a strided tensor. */
typedef struct {
    bool (*take)(void *user, size_t offset, const void *piece, size_t bytes);
    void *user;
} piece_sink;
size_t stored_tensor_room(const stored_tensor *tensor);
bool stored_tensor_stream(const stored_tensor *tensor, reel_dtype dtype, void *room, piece_sink to,
                          error_slot *error);
