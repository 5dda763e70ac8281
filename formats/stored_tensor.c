/* Checks where a stored tensor lies, and copies it out of any strides and dtype. */
#include "formats/stored_tensor.h"

#include "core/dtype.h"
#include "core/float_bits.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are stored little-endian");

enum { PIECE_ELEMENTS = 1 << 18, WIDEST = sizeof(double) };
enum { BAND = 16 }; /* so few columns at a time keep a transposing copy inside the cache */

size_t stored_element_bytes(const stored_tensor *tensor)
{
    return tensor->is_short ? sizeof(int16_t) : dtype_bytes(tensor->info.dtype);
}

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
    tensor->values = range_part(storage, offset, empty ? 0 : extent * stored_element_bytes(tensor));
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

bool stored_tensor_stretch(stored_tensor *tensor, int64_t first, int64_t count)
{
    if (!is_dense(tensor))
        return false;
    tensor->info.shape = REEL_SHAPE(count);
    stored_tensor_place(tensor, NULL, tensor->values, first * stored_element_bytes(tensor));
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

/* Copies `count` of the tensor's elements, which lie `stride` apart. */
static void copy_run(const stored_tensor *tensor, const char *stored, int64_t stride, char *dense,
                     reel_dtype dtype, int64_t count)
{
    reel_dtype from = tensor->info.dtype;
    size_t width = stored_element_bytes(tensor);
    for (int64_t i = 0; i < count; i++) {
        const char *element = stored + i * stride * width;
        if (tensor->is_short)
            scalar_store(dense, dtype, i,
                         scalar_cast((scalar){.integer = *(const int16_t *)element}, from, dtype));
        else if (from == REEL_BOOL && dtype == REEL_BOOL) /* kernels take a bool to be 0 or 1 */
            dense[i] = (char)(*element != 0);
        else if (from == dtype)
            memcpy(dense + i * width, element, width);
        else if (from == REEL_BF16 && dtype == REEL_F32) /* the commonest, and exact */
            ((float *)dense)[i] = from_bf16(*(const uint16_t *)element);
        else if (from == REEL_BOOL)
            scalar_store(dense, dtype, i,
                         scalar_cast((scalar){.integer = *element != 0}, from, dtype));
        else
            scalar_store(dense, dtype, i, scalar_cast(scalar_load(element, from, 0), from, dtype));
    }
}

static int64_t element_count(const stored_tensor *tensor)
{
    return (int64_t)(tensor->info.bytes / dtype_bytes(tensor->info.dtype));
}

/* The `count` elements from `first` on, in row-major order, which are whole rows. */
static void copy_rows(const stored_tensor *tensor, const char *stored, int64_t first, int64_t count,
                      reel_dtype dtype, char *dense)
{
    int last = tensor->info.shape.rank - 1;
    int64_t columns = tensor->info.shape.sizes[last], stride = tensor->strides[last];
    int64_t band = stride == 1 ? columns : BAND;
    for (int64_t column = 0; column < columns; column += band)
        for (int64_t row = 0; row < count / columns; row++) {
            int64_t at = row_start(tensor, first / columns + row) + column * stride;
            copy_run(tensor, stored + at * stored_element_bytes(tensor), stride,
                     dense + (row * columns + column) * dtype_bytes(dtype), dtype,
                     column + band < columns ? band : columns - column);
        }
}

static int64_t piece_elements(const stored_tensor *tensor)
{
    int64_t row = is_dense(tensor) ? 1 : tensor->info.shape.sizes[tensor->info.shape.rank - 1];
    int64_t piece = row && row < PIECE_ELEMENTS ? PIECE_ELEMENTS / row * row : row;
    return piece < element_count(tensor) ? piece : element_count(tensor);
}

size_t stored_tensor_room(const stored_tensor *tensor)
{
    size_t piece, room;
    bool overflows =
        __builtin_mul_overflow(piece_elements(tensor), WIDEST, &piece) ||
        __builtin_add_overflow(piece + 1, is_dense(tensor) ? piece : tensor->values.bytes, &room);
    return overflows ? PTRDIFF_MAX : room;
}

bool stored_tensor_stream(const stored_tensor *tensor, reel_dtype dtype, void *room, piece_sink to,
                          error_slot *error)
{
    reel_dtype from = tensor->info.dtype;
    int64_t total = element_count(tensor), piece = piece_elements(tensor);
    char *converted = room, *stored = converted + piece * WIDEST;
    size_t width = stored_element_bytes(tensor);
    bool dense = is_dense(tensor);
    bool as_stored = dense && from == dtype && from != REEL_BOOL && !tensor->is_short;
    if (!dense && !range_read(tensor->values, 0, stored, tensor->values.bytes, error))
        return false;
    for (int64_t first = 0; first < total; first += piece) {
        int64_t count = total - first < piece ? total - first : piece;
        if (!dense)
            copy_rows(tensor, stored, first, count, dtype, converted);
        else if (!range_read(tensor->values, first * width, stored, count * width, error))
            return false;
        else if (!as_stored)
            copy_run(tensor, stored, 1, converted, dtype, count);
        if (!to.take(to.user, first * dtype_bytes(dtype), as_stored ? stored : converted,
                     count * dtype_bytes(dtype)))
            return false;
    }
    return true;
}

static bool take_into_memory(void *dense, size_t offset, const void *piece, size_t bytes)
{
    memcpy((char *)dense + offset, piece, bytes);
    return true;
}

bool stored_tensor_read(const stored_tensor *tensor, reel_dtype dtype, void *dense,
                        error_slot *error)
{
    void *room = malloc(stored_tensor_room(tensor));
    bool read = room ? stored_tensor_stream(tensor, dtype, room,
                                            (piece_sink){take_into_memory, dense}, error)
                     : error_out_of_memory(error);
    free(room);
    return read;
}
