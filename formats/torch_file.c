/* In torch.save's pickle a tensor is the call _rebuild_tensor_v2(storage, offset, sizes, strides,
 * ...), and its storage is the persistent id ("storage", type, key, device, size) of the archive's
 * entry data/KEY. */
#include "formats/torch_file.h"

#include "core/dtype.h"
#include "formats/pickle.h"

#include <stdio.h>
#include <string.h>

static const char *const storage_names[] = {
#define DTYPE(id, name, bytes, order, computed, fraction, largest, safetensors, saved, ...)        \
    [REEL_##id] = (saved),
#include "core/dtypes.def"
#undef DTYPE
};

static bool refuse_big_endian(const char *path, error_slot *error)
{
    return error_set(error, REEL_FILE_ERROR, "%s: it was written on a big-endian machine", path);
}

/* The older form begins with a pickled number of ten bytes, after the protocol and any frame. */
static bool has_older_form(file_range file)
{
    static const char magic[] = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    char start[24];
    return range_read(file, 0, start, sizeof start, &(error_slot){0}) && start[0] == '\x80' &&
           memmem(start, sizeof start, magic, strlen(magic));
}

bool is_torch_file(file_range file)
{
    return is_zip(file) || has_older_form(file);
}

/* 0 if it is not known. */
static size_t element_bytes(const char *storage_name)
{
    static const struct {
        const char *name;
        size_t bytes;
    } others[] = {{"torch.storage.UntypedStorage", 1},
                  {"torch.ShortStorage", 2},
                  {"torch.ComplexFloatStorage", 8},
                  {"torch.ComplexDoubleStorage", 16}};
    for (int dtype = 0; dtype < COUNT_OF(storage_names); dtype++)
        if (strcmp(storage_name, storage_names[dtype]) == 0)
            return dtype_bytes((reel_dtype)dtype);
    for (int i = 0; i < COUNT_OF(others); i++)
        if (strcmp(storage_name, others[i].name) == 0)
            return others[i].bytes;
    return 0;
}

/* Each storage is its count of elements and then those, in the order of `keys`. */
static bool find_storages(torch_file *opened, file_range rest, const py_value *keys,
                          const py_value *ids, arena *memory)
{
    map types = {.memory = memory};
    FOR_EACH (id, *ids) {
        const py_value *key = py_item(*id, 2), *view = py_item(*id, 5);
        if (key && (!view || py_is(view, PY_NONE)))
            map_set(&types, key->string, strlen(key->string), (*id)->items[1]);
    }
    FOR_EACH (key, *keys) {
        size_t length = strlen((*key)->string);
        const py_value *type = map_find(&types, (*key)->string, length);
        uint64_t width = type ? element_bytes(type->string) : 0, count = 0;
        if (!range_read(rest, 0, &count, sizeof count, memory->error))
            return false;
        if (!width || count > (rest.bytes - sizeof count) / width)
            return error_set(memory->error, REEL_FILE_ERROR,
                             "%s: the storage %.40s is cut short, or of an unknown kind", rest.path,
                             (*key)->string);
        file_range values = range_part(rest, sizeof count, count * width);
        map_set(&opened->storages, (*key)->string, length,
                arena_copy(memory, &values, sizeof values));
        rest =
            range_part(rest, sizeof count + values.bytes, rest.bytes - sizeof count - values.bytes);
    }
    return error_ok(memory->error);
}

/* Five pickles: the magic number, a version, facts of the machine, the object, and the keys. */
static bool open_older_form(torch_file *opened, file_range rest, arena *memory)
{
    enum { MACHINE = 2, OBJECT, KEYS, PICKLES };
    py_value ids = {.kind = PY_LIST};
    const py_value *parts[PICKLES];
    opened->archive.file = rest;
    opened->storages.memory = memory;
    for (int i = 0; i < PICKLES; i++)
        if (!(parts[i] = pickle_read_with_ids(&rest, &ids, memory)))
            return false;
    const py_value *little = py_get(parts[MACHINE], "little_endian");
    if (little && !little->integer)
        return refuse_big_endian(rest.path, memory->error);
    opened->root = parts[OBJECT];
    return find_storages(opened, rest, parts[KEYS], &ids, memory);
}

static bool find_storage(const torch_file *opened, const char *key, file_range *values,
                         error_slot *error)
{
    if (opened->storages.memory) {
        const file_range *found = map_find(&opened->storages, key, strlen(key));
        *values = found ? *found : (file_range){0};
        return found != NULL;
    }
    char entry[128];
    snprintf(entry, sizeof entry, "data/%s", key);
    return zip_contents(&opened->archive, entry, values, error);
}

bool torch_file_open(torch_file *opened, file_range file, arena *memory)
{
    *opened = (torch_file){0};
    if (has_older_form(file))
        return open_older_form(opened, file, memory);
    file_range pickle;
    if (!zip_open(&opened->archive, file, memory) ||
        !zip_contents(&opened->archive, "data.pkl", &pickle, memory->error))
        return false;
    const zip_entry *order = zip_find(&opened->archive, "byteorder");
    if (order && order->bytes == strlen("big"))
        return refuse_big_endian(file.path, memory->error);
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
    tensor->is_short = strcmp(tensor->stored_as, "torch.ShortStorage") == 0;
    if (tensor->is_short)
        tensor->info.dtype = REEL_I32;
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
    if (sizes->count > REEL_MAX_RANK) {
        tensor->supported = false;
        tensor->is_short = false;
    }
    if (!tensor->supported && !tensor->is_short)
        return true;

    file_range values;
    int64_t strides[REEL_MAX_RANK];
    uint64_t start;
    tensor->info.shape.rank = sizes->count;
    return (find_storage(opened, storage->items[2]->string, &values, error) &&
            read_integers(sizes, sizes->count, tensor->info.shape.sizes) &&
            read_integers(py_item(parts, 3), sizes->count, strides) &&
            !__builtin_mul_overflow(offset->integer, stored_element_bytes(tensor), &start) &&
            stored_tensor_place(tensor, strides, values, start)) ||
           error_set(error, REEL_FILE_ERROR, "%s: the values of %s are missing from the file", path,
                     name);
}
