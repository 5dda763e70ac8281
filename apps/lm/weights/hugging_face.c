/* Opens a Hugging Face model's config, tokenizer and weights. */
#include "apps/lm/weights/hugging_face.h"

#include "apps/lm/tokenizer/files.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>

static bool add_file(saved_model *saved, hub_model *model, const char *file)
{
    const char *path = hub_fetch(model, file);
    return path && store_add_file(&saved->tensors, path);
}

static bool add_shards(pool *memory, saved_model *saved, hub_model *model)
{
    json_t *by_tensor = json_object_get(file_read_json(memory, saved->path), "weight_map");
    json_t *seen = pool_own_json(memory, json_object());
    const char *tensor;
    json_t *file;
    json_object_foreach (by_tensor, tensor, file) {
        const char *name = json_string_value(file);
        if (!name || strchr(name, '/'))
            return refuse(memory->error, "%s: %s is not in a file beside it", saved->path, tensor);
        if (!json_object_get(seen, name) && !add_file(saved, model, name))
            return false;
        json_object_set(seen, name, file);
    }
    return json_object_size(seen) > 0 || refuse(memory->error, "%s lists no tensors", saved->path);
}

static const char *folder_of(pool *memory, const char *file)
{
    const char *folder = dirname(arena_string(&memory->arena, file));
    char *absolute = realpath(folder, NULL);
    pool_defer(memory, free, absolute);
    return absolute ? absolute : folder;
}

/* The config must be read already. */
static bool open_weights(pool *memory, saved_model *saved, hub_model *model)
{
    static const char *const files[] = {"model.safetensors", "model.safetensors.index.json",
                                        "pytorch_model.bin", "pytorch_model.bin.index.json"};
    int chosen = hub_choose(model, files, COUNT_OF(files));
    const char *file = files[chosen < 0 ? 0 : chosen];
    saved->path = hub_fetch(model, file);
    if (!saved->path || !(strstr(file, ".index.") ? add_shards(memory, saved, model)
                                                  : add_file(saved, model, file)))
        return false;
    model_facts *facts = &saved->facts;
    saved->transposes = model_is_gpt(&facts->config);
    if (!model_is_gpt(&facts->config))
        facts->config.dtype = saved_dtype(saved);
    facts->base = (base_model){hub_name(model), folder_of(memory, saved->path),
                               store_fingerprint(&saved->tensors)};
    return facts->base.fingerprint != NULL;
}

static bool open_files(pool *memory, saved_model *saved, hub_model *model)
{
    model_facts *facts = &saved->facts;
    const char *adapter = hub_find(model, "adapter_config.json");
    if (adapter)
        return refuse(
            memory->error,
            "%s describes an adapter, which is not supported; merge it into the model first",
            adapter);
    const char *path = hub_fetch(model, "config.json");
    const json_t *config = path ? file_read_json(memory, path) : NULL;
    if (!config)
        return false;
    if (!model_read(memory, config, &facts->config))
        return refuse_within(memory->error, "%s", path);
    /* A cache that nanoGPT filled has no tokenizer, and training on token files needs none. */
    facts->tokenizer = tokenizer_from_files(memory, model);
    if (!facts->tokenizer && !hub_is_folder(model))
        facts->tokenizer_home = hub_is_openai(hub_name(model)) ? "gpt2" : hub_name(model);
    if (!error_ok(memory->error) || !open_weights(memory, saved, model))
        return false;
    if (!model_is_gpt(&facts->config)) {
        const char *generation = hub_find(model, "generation_config.json");
        facts->generation = generation ? file_read_json(memory, generation) : NULL;
    }
    return error_ok(memory->error) && saved_settle_head(saved);
}

const saved_model *hugging_face_open_base(pool *memory, const model_facts *facts)
{
    const base_model *base = &facts->base;
    const char *name = path_is_folder(base->folder) ? base->folder : base->name;
    hub_model *model = hub_open(memory, name);
    saved_model *saved = saved_new(memory, name);
    saved->facts.config = facts->config;
    if (model && open_weights(memory, saved, model) &&
        (strcmp(saved->facts.base.fingerprint, base->fingerprint) == 0 ||
         refuse(memory->error, "%s has other weights", saved->path)))
        return saved;
    error_prefix(memory->error, "its adapters need the model that was in %s", base->folder);
    return NULL;
}

saved_model *hugging_face_open(pool *memory, const char *name)
{
    hub_model *model = hub_open(memory, name);
    saved_model *saved = saved_new(memory, name);
    saved->extras = EXTRAS_ARE_NAMED;
    return model && open_files(memory, saved, model) ? saved : NULL;
}
