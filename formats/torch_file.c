/* In torch.save's pickle a tensor is the call _rebuild_tensor_v2(storage, offset, sizes, strides,
 * ...), and its storage is the persistent id ("storage", type, key, device, size) of the archive's
 * entry data/KEY. */
#include "formats/torch_file.h"

#include "core/dtype.h"
#include "formats/pickle.h"

#include <stdio.h>
#include <string.h>

static const char *const storage_names[] = {
    [REEL_F32] = "torch.FloatStorage",     [REEL_F64] = "torch.DoubleStorage",
    [REEL_BF16] = "torch.BFloat16Storage", [REEL_F16] = "torch.HalfStorage",
    [REEL_I32] = "torch.IntStorage",       [REEL_I64] = "torch.LongStorage",
    [REEL_BOOL] = "torch.BoolStorage",
};

bool torch_file_open(torch_file *opened, file_range file, arena *memory)
{
    *opened = (torch_file){0};
    file_range pickle;
    if (!zip_open(&opened->archive, file, memory) ||
        !zip_contents(&opened->archive, "data.pkl", &pickle, memory->error))
        return false;
    const zip_entry *order = zip_find(&opened->archive, "byteorder");
    if (order && order->bytes == strlen("big"))
        return error_set(memory->error, REEL_FILE_ERROR,
                         "%s: it was written on a big-endian machine", file.path);
    opened->root = pickle_read(&pickle, memory);
    return opened->root != NULL;
}

/* The arguments, if `value` is a call of a name that starts so. */
static const py_value *arguments_of(const py_value *value, const char *start)
{
    bool calls =
        py_is(value, PY_CALL) && strncmp(value->items[0]->string, start, strlen(start)) == 0;
    return calls ? value->items[1] : NULL;
}

static const py_value *tensor_parts(const py_value *value)
{
    const py_value *parameter = arguments_of(value, "torch._utils._rebuild_parameter");
    return arguments_of(parameter ? py_item(parameter, 0) : value,
                        "torch._utils._rebuild_tensor_v");
}

bool is_torch_tensor(const py_value *value)
{
    return tensor_parts(value) != NULL;
}

static bool read_integers(const py_value *list, int count, int64_t *integers)
{
    bool read = py_is(list, PY_LIST) && list->count == count;
    for (int i = 0; read && i < count; i++) {
        read = py_is(list->items[i], PY_INT);
        integers[i] = list->items[i]->integer;
    }
    return read;
}

/* A dtype with no storage class of its own is a seventh argument. */
static void read_dtype(const py_value *parts, const py_value *storage, stored_tensor *tensor)
{
    const py_value *named = py_item(parts, 6);
    tensor->stored_as = py_is(named, PY_NAME) ? named->string : storage->items[1]->string;
    for (int dtype = 0; dtype < COUNT_OF(storage_names); dtype++) {
        if (storage_names[dtype] && strcmp(tensor->stored_as, storage_names[dtype]) == 0) {
            tensor->info.dtype = (reel_dtype)dtype;
            tensor->supported = true;
        }
    }
}

bool torch_file_tensor(const torch_file *opened, const py_value *value, const char *name,
                       stored_tensor *tensor, error_slot *error)
{
    const char *path = opened->archive.file.path;
    const py_value *parts = tensor_parts(value);
    const py_value *storage = arguments_of(py_item(parts, 0), "persistent");
    const py_value *offset = py_item(parts, 1);
    const py_value *sizes = py_item(parts, 2);
    *tensor = (stored_tensor){.info.name = name, .values.path = path};
    if (!py_item(storage, 2) || !py_is(offset, PY_INT) || !sizes)
        return error_set(error, REEL_FILE_ERROR, "%s: %s is %s, not a plain tensor", path, name,
                         py_type_name(value));
    read_dtype(parts, storage, tensor);
    tensor->supported &= sizes->count <= REEL_MAX_RANK;
    if (!tensor->supported)
        return true;

    char entry[128];
    snprintf(entry, sizeof entry, "data/%s", storage->items[2]->string);
    file_range values;
    int64_t strides[REEL_MAX_RANK];
    uint64_t start;
    tensor->info.shape.rank = sizes->count;
    return (zip_contents(&opened->archive, entry, &values, error) &&
            read_integers(sizes, sizes->count, tensor->info.shape.sizes) &&
            read_integers(py_item(parts, 3), sizes->count, strides) &&
            !__builtin_mul_overflow(offset->integer, dtype_bytes(tensor->info.dtype), &start) &&
            stored_tensor_place(tensor, strides, values, start)) ||
           error_set(error, REEL_FILE_ERROR, "%s: the values of %s are missing from the file", path,
                     name);
}
