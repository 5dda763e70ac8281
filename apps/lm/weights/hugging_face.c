/* Opens a Hugging Face model's config, tokenizer and weights. */
#include "apps/lm/weights/hugging_face.h"

#include "apps/lm/hub/hub.h"
#include "apps/lm/tokenizer/files.h"

#include <string.h>

static bool open_shards(pool *memory, saved_model *saved, const char *model)
{
    json_t *by_tensor = json_object_get(file_read_json(memory, saved->path), "weight_map");
    json_t *seen = pool_own_json(memory, json_object());
    const char *tensor;
    json_t *file;
    json_object_foreach (by_tensor, tensor, file) {
        const char *name = json_string_value(file);
        if (!name || strchr(name, '/'))
            return refuse(memory->error, "%s: %s is not in a file beside it", saved->path, tensor);
        if (json_object_get(seen, name))
            continue;
        const char *path = hub_fetch(memory, model, name);
        if (!path || !store_add_safetensors(&saved->tensors, path))
            return false;
        json_object_set(seen, name, file);
    }
    return json_object_size(seen) > 0 || refuse(memory->error, "%s lists no tensors", saved->path);
}

static bool open_weights(pool *memory, saved_model *saved, const char *model)
{
    if (!hub_find(memory, model, "model.safetensors")) {
        if ((saved->path = hub_find(memory, model, "model.safetensors.index.json")))
            return open_shards(memory, saved, model);
        if ((saved->path = hub_find(memory, model, "pytorch_model.bin")))
            return store_add_torch(&saved->tensors, saved->path, NULL) != NULL;
    }
    saved->path = hub_fetch(memory, model, "model.safetensors");
    return saved->path && store_add_safetensors(&saved->tensors, saved->path);
}

static bool open_files(pool *memory, saved_model *saved, const char *model)
{
    const char *path = hub_fetch(memory, model, "config.json");
    const json_t *config = path ? file_read_json(memory, path) : NULL;
    if (!config)
        return false;
    if (!gpt_read_hugging_face(config, &saved->facts.config, memory->error))
        return refuse_within(memory->error, "%s", path);
    /* A cache that nanoGPT filled has no tokenizer, and training needs none. */
    bool has_tokenizer =
        hub_find(memory, model, "tokenizer.json") || hub_find(memory, model, "vocab.json");
    if (has_tokenizer ||
        (!path_is_folder(model) && saved->facts.config.vocab_size != GPT2_VOCABULARY)) {
        saved->facts.tokenizer = tokenizer_from_model(memory, model);
        if (!saved->facts.tokenizer)
            return false;
    }
    return open_weights(memory, saved, model);
}

saved_model *hugging_face_open(pool *memory, const char *model)
{
    saved_model *saved = saved_new(memory, model);
    saved->transposes = true;
    return open_files(memory, saved, model) ? saved : NULL;
}
