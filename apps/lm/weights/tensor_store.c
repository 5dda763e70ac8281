/* Opens files of tensors and indexes them under plain names. */
#include "apps/lm/weights/tensor_store.h"

#include <string.h>

static const char *without(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : name;
}

static void add(tensor_store *store, const char *name, const stored_tensor *tensor)
{
    name = without(name, "transformer.");
    store->by_name.memory = &store->memory->arena;
    map_set(&store->by_name, name, strlen(name), (void *)tensor);
}

static void close_safetensors(void *file)
{
    safetensors_close(file);
}

const safetensors *store_add_safetensors(tensor_store *store, const char *path)
{
    safetensors *file = POOL_NEW(store->memory, safetensors, 1);
    pool_defer(store->memory, close_safetensors, file);
    if (!safetensors_open(file, path, &store->memory->arena))
        return NULL;
    FOR_EACH (tensor, file->tensors)
        add(store, tensor->info.name, tensor);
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
    const py_value *dict = key ? py_get(file->root, key) : file->root;
    for (int i = 0; py_is(dict, PY_DICT) && i < dict->count; i += 2) {
        const char *name = dict->items[i]->string;
        if (!is_torch_tensor(dict->items[i + 1]))
            continue;
        stored_tensor *tensor = POOL_NEW(memory, stored_tensor, 1);
        if (!torch_file_tensor(file, dict->items[i + 1], name, tensor, memory->error))
            return NULL;
        /* torch.compile and DistributedDataParallel each put a prefix on the names. */
        add(store, without(without(name, "module."), "_orig_mod."), tensor);
    }
    return file;
}

const stored_tensor *store_find(const tensor_store *store, const char *name)
{
    name = without(name, "transformer.");
    return map_find(&store->by_name, name, strlen(name));
}
