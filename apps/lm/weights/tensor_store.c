/* Opens files of tensors and indexes them under plain names. */
#include "apps/lm/weights/tensor_store.h"

#include <inttypes.h>
#include <string.h>

/* torch.compile and the wrappers for several GPUs each put a part into the names of what they wrap,
 * and a base model's names lack "transformer" or "model". */
static const char *plain_name(pool *memory, const char *name)
{
    static const char *const wrappers[] = {
        "_orig_mod.",   "module.", "_checkpoint_wrapped_module.", "_fsdp_wrapped_module.",
        "transformer.", "model."};
    text plain = {.memory = &memory->arena};
    for (size_t length; *name; name += length) {
        length = strcspn(name, ".");
        length += name[length] == '.';
        bool wraps = false;
        for (int i = 0; i < COUNT_OF(wrappers); i++)
            wraps |= strncmp(name, wrappers[i], strlen(wrappers[i])) == 0;
        text_append(&plain, name, wraps ? 0 : length);
    }
    return text_string(&plain);
}

static bool add(tensor_store *store, const stored_tensor *tensor)
{
    const stored_tensor *other = store_find(store, tensor->info.name);
    if (other)
        return refuse(store->memory->error,
                      "%s in %s and %s in %s are two values for one parameter", other->info.name,
                      other->values.path, tensor->info.name, tensor->values.path);
    const char *name = plain_name(store->memory, tensor->info.name);
    store->by_name.memory = &store->memory->arena;
    return map_set(&store->by_name, name, strlen(name), (void *)tensor) &&
           LIST_PUSH(&store->memory->arena, store->all, tensor);
}

static void close_files(void *files)
{
    tensor_files_close(files);
}

const tensor_files *store_add_file(tensor_store *store, const char *path)
{
    tensor_files *file = POOL_NEW(store->memory, tensor_files, 1);
    pool_defer(store->memory, close_files, file);
    if (!tensor_files_open(file, path, &store->memory->arena))
        return NULL;
    FOR_EACH (tensor, file->tensors)
        if (!add(store, *tensor))
            return NULL;
    return file;
}

static void close_range(void *file)
{
    range_close(file);
}

const torch_file *store_add_torch(tensor_store *store, const char *path, const char *key)
{
    pool *memory = store->memory;
    file_range *whole = POOL_NEW(memory, file_range, 1);
    torch_file *file = POOL_NEW(memory, torch_file, 1);
    pool_defer(memory, close_range, whole);
    if (!range_open(whole, path, memory->error) || !torch_file_open(file, *whole, &memory->arena))
        return NULL;
    const py_value *dict = py_get(file->root, key);
    for (int i = 0; py_is(dict, PY_DICT) && i < dict->count; i += 2) {
        const char *name = dict->items[i]->string;
        if (!is_torch_tensor(dict->items[i + 1]))
            continue;
        stored_tensor *tensor = POOL_NEW(memory, stored_tensor, 1);
        if (!torch_file_tensor(file, dict->items[i + 1], name, tensor, memory->error) ||
            !add(store, tensor))
            return NULL;
    }
    return file;
}

const char *store_fingerprint(const tensor_store *store)
{
    uint64_t sum = 0;
    FOR_EACH (each, store->all) {
        const char *name = (*each)->info.name;
        struct {
            uint64_t name;
            char values[1016];
        } sample = {.name = hash_stably(name, strlen(name))};
        file_range values = (*each)->values;
        size_t size = values.bytes < sizeof sample.values ? values.bytes : sizeof sample.values;
        if (!range_read(values, 0, sample.values, size, store->memory->error))
            return NULL;
        sum += hash_stably(&sample, sizeof sample);
    }
    return pool_format(store->memory, "%016" PRIx64, sum);
}

const stored_tensor *store_find(const tensor_store *store, const char *name)
{
    name = plain_name(store->memory, name);
    return map_find(&store->by_name, name, strlen(name));
}
