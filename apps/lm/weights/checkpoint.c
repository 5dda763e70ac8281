/* Writes and opens checkpoints. */
#include "apps/lm/weights/checkpoint.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define METADATA_KEY "nanogpt"

enum { CHECKPOINT_VERSION = 1 };

bool checkpoint_read_facts(pool *memory, json_t *from, model_facts *facts)
{
    const json_t *arguments = json_object_get(from, "model_args");
    const json_t *best = json_object_get(from, "best_val_loss");
    json_t *tokens = json_object_get(from, "tokenizer");
    facts->iter_num = json_integer_value(json_object_get(from, "iter_num"));
    facts->best_val_loss = json_is_number(best) ? json_number_value(best) : INFINITY;
    facts->settings = json_object_get(from, "config");
    if (facts->iter_num < 0 || facts->iter_num > INT64_C(1) << 48)
        return refuse(memory->error, "iter_num is %" PRId64 ", which no run reaches",
                      facts->iter_num);
    if (!gpt_read_arguments(arguments, &facts->config, memory->error))
        return false;
    facts->tokenizer = tokens ? tokenizer_from_json(memory, tokens) : NULL;
    return !tokens || facts->tokenizer;
}

bool checkpoint_write(reel_context *ctx, const char *path, const model_facts *facts,
                      error_slot *error)
{
    json_t *document =
        json_pack("{si so sI so* sO* sO*}", "version", CHECKPOINT_VERSION, "model_args",
                  gpt_arguments(&facts->config), "iter_num", (json_int_t)facts->iter_num,
                  "best_val_loss", json_real(facts->best_val_loss), "config", facts->settings,
                  "tokenizer", facts->tokenizer ? facts->tokenizer->json : NULL);
    char *spelt = json_dumps(document, JSON_COMPACT);
    json_decref(document);
    if (!spelt)
        return refuse(error, "out of memory while writing %s", path);
    reel_save(ctx, path,
              &(reel_file_options){.metadata = &(reel_metadata){METADATA_KEY, spelt},
                                   .metadata_count = 1});
    free(spelt);
    return context_is_well(ctx, error);
}

static bool resume(const saved_model *saved, reel_context *ctx)
{
    reel_load(ctx, saved->path, NULL);
    return context_is_well(ctx, saved->tensors.memory->error);
}

static bool read_checkpoint(pool *memory, saved_model *saved)
{
    const safetensors *file = store_add_safetensors(&saved->tensors, saved->path);
    if (!file)
        return false;
    const char *spelt = safetensors_metadata(file, METADATA_KEY);
    json_t *document =
        spelt ? pool_own_json(memory, json_loads(spelt, JSON_ALLOW_NUL, NULL)) : NULL;
    if (!document)
        return refuse(memory->error,
                      "%s is not a checkpoint of this program: it does not describe its model",
                      saved->path);
    json_int_t version = json_integer_value(json_object_get(document, "version"));
    if (version > CHECKPOINT_VERSION)
        return refuse(memory->error, "%s has version %lld, but this nanogpt reads up to %d",
                      saved->path, version, CHECKPOINT_VERSION);
    return checkpoint_read_facts(memory, document, &saved->facts) ||
           refuse_within(memory->error, "%s", saved->path);
}

saved_model *checkpoint_open(pool *memory, const char *path)
{
    saved_model *saved = saved_new(memory, path);
    saved->resume = resume;
    return read_checkpoint(memory, saved) ? saved : NULL;
}
