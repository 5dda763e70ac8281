/* Converts stored tensors of any float type and strides to dense f32. */
#include "weights/tensor.h"

#include <math.h>
#include <string.h>

static float from_half(uint64_t bits)
{
    int exponent = (int)(bits >> 10 & 31);
    float fraction = (float)(bits & 1023);
    float magnitude = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
    if (exponent == 31)
        magnitude = fraction != 0 ? NAN : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

static float element(const stored_tensor *tensor, int64_t index)
{
    float single;
    double wide;
    uint32_t bits;
    switch (tensor->dtype) {
    case REEL_F64:
        memcpy(&wide, tensor->bytes + 8 * index, sizeof wide);
        return (float)wide;
    case REEL_F16:
        return from_half(little_endian(tensor->bytes + 2 * index, 2));
    case REEL_BF16:
        bits = (uint32_t)little_endian(tensor->bytes + 2 * index, 2) << 16;
        memcpy(&single, &bits, sizeof single);
        return single;
    default:
        memcpy(&single, tensor->bytes + 4 * index, sizeof single);
        return single;
    }
}

void stored_tensor_read(const stored_tensor *tensor, int64_t rows, float *values)
{
    /* Narrow bands of columns keep a transposing copy inside the cache. */
    int64_t band = tensor->column_stride == 1 ? tensor->columns : 16;
    for (int64_t first = 0; first < tensor->columns; first += band)
        for (int64_t row = 0; row < rows; row++)
            for (int64_t column = first; column < first + band && column < tensor->columns;
                 column++)
                values[row * tensor->columns + column] =
                    element(tensor, row * tensor->row_stride + column * tensor->column_stride);
}

stored_tensor stored_tensor_transposed(stored_tensor tensor)
{
    return (stored_tensor){tensor.bytes, tensor.dtype,         tensor.columns,
                           tensor.rows,  tensor.column_stride, tensor.row_stride};
}

/* The arguments, if `value` is a call of this name. */
static const py_value *arguments_of(const py_value *value, const char *name)
{
    return py_is(value, PY_CALL) && strcmp(value->items[0]->string, name) == 0 ? value->items[1]
                                                                               : NULL;
}

static bool is_count(const py_value *value)
{
    return py_is(value, PY_INT) && value->integer >= 0;
}

static bool read_layout(const py_value *sizes, const py_value *strides, stored_tensor *tensor)
{
    if (!py_is(sizes, PY_LIST) || !py_is(strides, PY_LIST) || sizes->count > 2 ||
        strides->count != sizes->count)
        return false;
    int64_t size[2] = {1, 1};
    int64_t stride[2] = {1, 1};
    for (size_t i = 0; i < sizes->count; i++) {
        if (!is_count(sizes->items[i]) || sizes->items[i]->integer == 0 ||
            !is_count(strides->items[i]))
            return false;
        size[2 - sizes->count + i] = sizes->items[i]->integer;
        stride[2 - sizes->count + i] = strides->items[i]->integer;
    }
    *tensor = (stored_tensor){
        .rows = size[0], .columns = size[1], .row_stride = stride[0], .column_stride = stride[1]};
    return true;
}

/* A tensor is _rebuild_tensor_v2(storage, offset, sizes, strides, ...), and its storage is the
 * persistent id ("storage", type, key, device, size) of the archive's entry data/KEY. */
bool stored_tensor_from_torch(const zip_archive *archive, const py_value *value,
                              stored_tensor *tensor)
{
    static const struct {
        const char *name;
        reel_dtype dtype;
        int64_t size;
    } types[] = {{"torch.FloatStorage", REEL_F32, 4},
                 {"torch.BFloat16Storage", REEL_BF16, 2},
                 {"torch.HalfStorage", REEL_F16, 2},
                 {"torch.DoubleStorage", REEL_F64, 8}};
    const py_value *parameter = arguments_of(value, "torch._utils._rebuild_parameter");
    const py_value *parts =
        arguments_of(parameter ? py_item(parameter, 0) : value, "torch._utils._rebuild_tensor_v2");
    const py_value *storage = arguments_of(py_item(parts, 0), "persistent");
    const py_value *offset = py_item(parts, 1);
    if (!py_item(storage, 2) || !is_count(offset) ||
        !read_layout(py_item(parts, 2), py_item(parts, 3), tensor))
        return refuse("it is %s, not a matrix or vector", py_type_name(value));
    size_t type = 0;
    while (type < COUNT_OF(types) && strcmp(types[type].name, storage->items[1]->string) != 0)
        type++;
    if (type == COUNT_OF(types))
        return refuse("its type is %s, not a float of 16, 32 or 64 bits",
                      storage->items[1]->string);
    char name[128];
    snprintf(name, sizeof name, "data/%s", storage->items[2]->string);
    const span *contents = zip_find(archive, name);
    /* Doubles cannot overflow here, and are exact at the size of any file. */
    double last = offset->real + (double)(tensor->rows - 1) * (double)tensor->row_stride +
                  (double)(tensor->columns - 1) * (double)tensor->column_stride;
    if (!contents || (last + 1) * (double)types[type].size > (double)contents->size)
        return refuse("its values are missing from the file");
    tensor->bytes = contents->bytes + offset->integer * types[type].size;
    tensor->dtype = types[type].dtype;
    return true;
}
