/* Finds the model, data and tokenizer that the settings name. */
#include "apps/nanogpt/sources.h"

#include "apps/lm/hub/hub.h"
#include "apps/lm/tokenizer/files.h"
#include "apps/lm/weights/checkpoint.h"
#include "apps/lm/weights/hugging_face.h"
#include "apps/nanogpt/ckpt_pt.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

static bool is_newer(const char *path, const char *other)
{
    struct stat first;
    struct stat second;
    return stat(path, &first) == 0 && stat(other, &second) == 0 && first.st_mtime > second.st_mtime;
}

saved_model *open_checkpoint(pool *memory, const char *folder, bool latest)
{
    const char *interrupted = path_join(memory, folder, LATEST_NAME);
    const char *theirs = path_join(memory, folder, PYTORCH_NAME);
    const char *ours = latest && path_exists(interrupted)
                           ? interrupted
                           : path_join(memory, folder, CHECKPOINT_NAME);
    if (is_newer(theirs, ours))
        notice(memory, "reading %s although %s is newer; move it away to read that one", ours,
               theirs);
    if (path_exists(ours))
        return checkpoint_open(memory, ours);
    if (!path_exists(theirs)) {
        refuse(memory->error, "there is no checkpoint: neither %s nor %s exists", ours, theirs);
        return NULL;
    }
    return ckpt_pt_open(memory, theirs);
}

static bool is_safetensors(const char *path)
{
    const char *extension = strrchr(path, '.');
    return extension && strcmp(extension, ".safetensors") == 0;
}

saved_model *open_pretrained(pool *memory, const char *model)
{
    if (path_exists(model) && !path_is_folder(model) && !hub_is_short_name(model))
        return is_safetensors(model) ? checkpoint_open(memory, model) : ckpt_pt_open(memory, model);
    bool has_checkpoint = path_exists(path_join(memory, model, CHECKPOINT_NAME)) ||
                          path_exists(path_join(memory, model, PYTORCH_NAME));
    if (has_checkpoint && !hub_is_short_name(model))
        return open_checkpoint(memory, model, false);
    if (!hub_is_name(model) && !path_is_folder(model)) {
        refuse(memory->error,
               "init_from is '%s', but must be resume, gpt2, gpt2-medium, gpt2-large, "
               "gpt2-xl, distilgpt2, OWNER/NAME, a folder, a checkpoint or, to train, scratch",
               model);
        return NULL;
    }
    return hugging_face_open(memory, model);
}

saved_model *open_chosen(pool *memory, const char *init_from, const char *out_dir)
{
    return strcmp(init_from, "resume") == 0 ? open_checkpoint(memory, out_dir, false)
                                            : open_pretrained(memory, init_from);
}

const char *dataset_folder(pool *memory, const char *name)
{
    const char *under_data = path_join(memory, "data", name);
    bool is_path = name[0] == '/' || name[0] == '.' || name[0] == '\0';
    if (!is_path && path_is_folder(under_data))
        return under_data;
    return path_is_folder(name) ? name : NULL;
}

const char *dataset_path(pool *memory, const char *key, const char *name)
{
    const char *path = dataset_folder(memory, name);
    if (!path)
        path = path_exists(name) ? name : path_join(memory, "data", name);
    if (name[0] && path_exists(path))
        return path;
    refuse(memory->error,
           "%s is '%s', but there is no such folder or text file, here or under data/", key, name);
    return NULL;
}

bool choose_tokenizer(pool *memory, const char *name, const tokenizer **chosen)
{
    *chosen = NULL;
    if (strcmp(name, "char") == 0)
        return true;
    if (!hub_is_name(name) && !path_is_folder(name))
        return refuse(memory->error,
                      "tokenizer is '%s', but must be char, gpt2 or a model's folder", name);
    *chosen = tokenizer_from_model(memory, name);
    return *chosen != NULL;
}

bool check_vocabulary(const saved_model *saved, const dataset_meta *meta, const tokenizer *tokens,
                      const char *name, error_slot *error)
{
    const char *path = saved->path;
    const model_facts *model = &saved->facts;
    int64_t size = model->config.vocab_size;
    bool same_size = meta->vocab_size == size ||
                     (is_gpt2_size(size) && is_gpt2_size(meta->vocab_size) && !meta->tokenizer) ||
                     (model->tokenizer && model->tokenizer->count == meta->vocab_size);
    if (meta->path && !same_size)
        return refuse(error, "%s has a vocabulary of %" PRId64 " tokens, but %s has %" PRId64, path,
                      size, meta->path, meta->vocab_size);
    if (!meta->vocab_size &&
        (size < GPT2_VOCABULARY || (model->tokenizer && !model->tokenizer->rules)))
        return refuse(error,
                      "%s has a vocabulary of its own, of %" PRId64
                      " tokens, but the dataset %s has no meta.pkl and so has GPT-2's",
                      path, size, name);
    int64_t id = model->tokenizer && tokens ? tokenizer_difference(model->tokenizer, tokens) : -1;
    if (id >= 0)
        return refuse(
            error, "%s has another vocabulary than the dataset %s: they differ at token %" PRId64,
            path, name, id);
    return true;
}
