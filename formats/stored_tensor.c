/* Checks where a stored tensor lies, and copies it out of any strides and dtype. */
#include "formats/stored_tensor.h"

#include "core/dtype.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are stored little-endian");

enum { BAND = 16 }; /* so few columns at a time keep a transposing copy inside the cache */

bool stored_tensor_place(stored_tensor *tensor, const int64_t *strides, file_range storage,
                         uint64_t offset)
{
    const reel_shape *shape = &tensor->info.shape;
    int64_t width = (int64_t)dtype_bytes(tensor->info.dtype);
    int64_t count = 1; /* without the empty axes, so that no product of sizes overflows */
    int64_t extent = 1;
    bool empty = false;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        int64_t length = shape->sizes[axis] ? shape->sizes[axis] : 1;
        int64_t stride = tensor->strides[axis] = strides ? strides[axis] : count;
        int64_t reach;
        empty |= shape->sizes[axis] == 0;
        if (length < 0 || stride < 0 || __builtin_mul_overflow(count, length, &count) ||
            __builtin_mul_overflow(length - 1, stride, &reach) ||
            __builtin_add_overflow(extent, reach, &extent))
            return false;
    }
    if (count > INT64_MAX / width || extent > INT64_MAX / width)
        return false;
    tensor->info.bytes = empty ? 0 : (size_t)(count * width);
    tensor->values = range_part(storage, offset, empty ? 0 : (uint64_t)(extent * width));
    return empty || range_holds(storage, offset, tensor->values.bytes);
}

stored_tensor stored_tensor_transposed(stored_tensor matrix)
{
    stored_tensor turned = matrix;
    for (int axis = 0; axis < 2; axis++) {
        turned.info.shape.sizes[axis] = matrix.info.shape.sizes[1 - axis];
        turned.strides[axis] = matrix.strides[1 - axis];
    }
    return turned;
}

stored_tensor stored_tensor_first(stored_tensor tensor, int64_t count)
{
    tensor.info.shape.sizes[0] = count;
    stored_tensor_place(&tensor, tensor.strides, tensor.values, 0);
    return tensor;
}

static bool is_dense(const stored_tensor *tensor)
{
    int64_t count = 1;
    for (int axis = tensor->info.shape.rank - 1; axis >= 0; axis--) {
        if (tensor->info.shape.sizes[axis] != 1 && tensor->strides[axis] != count)
            return false;
        count *= tensor->info.shape.sizes[axis];
    }
    return true;
}

/* The place of a row's first element. Rows run along the last axis. */
static int64_t row_start(const stored_tensor *tensor, int64_t row)
{
    int64_t start = 0;
    for (int axis = tensor->info.shape.rank - 2; axis > 0; axis--) {
        start += row % tensor->info.shape.sizes[axis] * tensor->strides[axis];
        row /= tensor->info.shape.sizes[axis];
    }
    return start + row * tensor->strides[0];
}

static void copy_elements(const stored_tensor *tensor, const char *stored, reel_dtype dtype,
                          char *dense)
{
    reel_dtype from = tensor->info.dtype;
    size_t width = dtype_bytes(from);
    int last = tensor->info.shape.rank - 1;
    int64_t columns = last < 0 ? 1 : tensor->info.shape.sizes[last];
    int64_t stride = last < 0 ? 1 : tensor->strides[last];
    int64_t rows = (int64_t)(tensor->info.bytes / width) / columns;
    int64_t band = stride == 1 ? columns : BAND;
    for (int64_t first = 0; first < columns; first += band) {
        int64_t stop = first + band < columns ? first + band : columns;
        for (int64_t row = 0; row < rows; row++) {
            int64_t at = row_start(tensor, row) + first * stride;
            for (int64_t to = row * columns + first; to < row * columns + stop; to++, at += stride)
                if (from == dtype)
                    memcpy(dense + to * width, stored + at * width, width);
                else
                    scalar_store(dense, dtype, to,
                                 scalar_cast(scalar_load(stored, from, at), from, dtype));
        }
    }
}

bool stored_tensor_read(const stored_tensor *tensor, reel_dtype dtype, void *dense,
                        error_slot *error)
{
    size_t bytes = tensor->values.bytes;
    if (bytes == 0)
        return true;
    bool direct = dtype == tensor->info.dtype && is_dense(tensor);
    char *stored = direct ? dense : malloc(bytes);
    if (!stored)
        return error_out_of_memory(error);
    bool read = range_read(tensor->values, 0, stored, bytes, error);
    /* Kernels take a bool to be 0 or 1. */
    for (size_t i = 0; read && tensor->info.dtype == REEL_BOOL && i < bytes; i++)
        stored[i] = (char)(stored[i] != 0);
    if (!direct) {
        if (read)
            copy_elements(tensor, stored, dtype, dense);
        free(stored);
    }
    return read;
}
