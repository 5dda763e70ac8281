/* Writes and opens checkpoints. */
#include "apps/lm/weights/checkpoint.h"

#include "apps/lm/models/llama_files.h"
#include "apps/lm/weights/hugging_face.h"
#include "core/dtype.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define METADATA_KEY "nanogpt"

/* Version 2 added a head of the model's own, and tokenizers as whole tokenizer.json documents.
 * Version 3 added adapters, and families other than GPT-2, which have their config.json as
 * "model_config" in place of "model_args". A file is written in the first version that holds it. */
enum { CHECKPOINT_VERSION = 3 };

static bool read_lora(pool *memory, const json_t *from, model_facts *facts)
{
    lora_config lora = {json_integer_value(json_object_get(from, "rank")),
                        json_number_value(json_object_get(from, "alpha")),
                        json_string_at(from, "targets", "")};
    facts->base =
        (base_model){json_string_at(from, "base", ""), json_string_at(from, "base_folder", NULL),
                     json_string_at(from, "base_fingerprint", "")};
    if (lora.rank < 1 || lora.rank > LORA_MAX_RANK || lora.alpha <= 0)
        return refuse(memory->error, "lora is %s, which describes no adapters",
                      json_shown(memory, from));
    return model_add_lora(memory, &facts->config, lora);
}

static bool read_model(pool *memory, json_t *from, model_facts *facts)
{
    const json_t *description = json_object_get(from, "model_config");
    const json_t *lora = json_object_get(from, "lora");
    if (description ? !model_read(memory, description, &facts->config)
                    : !gpt_read_arguments(json_object_get(from, "model_args"), &facts->config,
                                          memory->error))
        return false;
    facts->generation = json_object_get(from, "generation_config");
    return !lora || read_lora(memory, lora, facts);
}

static json_t *describe_model(const model_facts *facts)
{
    const model_config *config = &facts->config;
    const lora_config *lora = &config->lora;
    json_t *document =
        model_is_gpt(config)
            ? json_pack("{so}", "model_args", gpt_arguments(config))
            : json_pack("{so sO*}", "model_config", config->family->design->describe(config, -1),
                        "generation_config", facts->generation);
    if (lora->rank)
        json_object_set_new(document, "lora",
                            json_pack("{sI sf ss so* so* ss*}", "rank", (json_int_t)lora->rank,
                                      "alpha", lora->alpha, "targets", lora->targets, "base",
                                      json_string(facts->base.name), "base_folder",
                                      json_string(facts->base.folder), "base_fingerprint",
                                      facts->base.fingerprint));
    return document;
}

bool checkpoint_read_facts(pool *memory, json_t *from, model_facts *facts)
{
    const json_t *best = json_object_get(from, "best_val_loss");
    json_t *tokens = json_object_get(from, "tokenizer");
    facts->iter_num = json_integer_value(json_object_get(from, "iter_num"));
    facts->best_val_loss = json_is_number(best) ? json_number_value(best) : INFINITY;
    facts->tokenizer_home = json_string_at(from, "tokenizer_home", NULL);
    facts->settings = json_object_get(from, "config");
    if (facts->iter_num < 0 || facts->iter_num > INT64_C(1) << 48)
        return refuse(memory->error, "iter_num is %" PRId64 ", which no run reaches",
                      facts->iter_num);
    if (!read_model(memory, from, facts))
        return false;
    facts->tokenizer = tokens ? tokenizer_from_json(memory, tokens) : NULL;
    return !tokens || facts->tokenizer;
}

/* A glob over the adapters and all that is no parameter. */
static const char *all_but_frozen(pool *memory, reel_context *ctx)
{
    text names = {.memory = &memory->arena};
    text_printf(&names, "%s", LORA_PARAMETERS);
    for (int i = 0; i < reel_variable_count(ctx); i++) {
        reel_tensor_info info;
        if (reel_describe_variable(ctx, reel_variable_name(ctx, i), &info) == REEL_OK &&
            !info.parameter && !lora_is_parameter(info.name))
            text_printf(&names, "|%s", info.name);
    }
    return names.data;
}

bool checkpoint_write(reel_context *ctx, const char *path, const model_facts *facts, bool sharded,
                      error_slot *error)
{
    pool memory = pool_new(error, NULL);
    json_t *tokens = facts->tokenizer ? facts->tokenizer->json : NULL;
    const char *home = tokens ? NULL : facts->tokenizer_home;
    int version = facts->config.own_head || json_is_object(tokens) || home ? 2 : 1;
    if (!model_is_gpt(&facts->config) || facts->config.lora.rank)
        version = 3;
    json_t *document =
        json_pack("{si sI so* sO* sO* ss*}", "version", version, "iter_num",
                  (json_int_t)facts->iter_num, "best_val_loss", json_real(facts->best_val_loss),
                  "config", facts->settings, "tokenizer", tokens, "tokenizer_home", home);
    json_object_update_new(document, describe_model(facts));
    reel_metadata entry = {METADATA_KEY,
                           json_spell(&memory, pool_own_json(&memory, document), JSON_COMPACT)};
    bool leaves_base = json_object_get(json_object_get(document, "lora"), "base_folder") != NULL;
    reel_save(ctx, path,
              &(reel_file_options){.only = leaves_base ? all_but_frozen(&memory, ctx) : NULL,
                                   .metadata = &entry,
                                   .metadata_count = 1,
                                   .sharded = sharded});
    pool_free(&memory);
    return context_is_well(ctx, error);
}

static bool resume(const saved_model *saved, reel_context *ctx)
{
    if (saved->frozen && !saved_load_weights(saved, ctx))
        return false;
    reel_load(ctx, saved->path, &(reel_file_options){.allow_missing = saved->frozen != NULL});
    return context_is_well(ctx, saved->tensors.memory->error);
}

static bool read_checkpoint(pool *memory, saved_model *saved)
{
    const tensor_files *file = store_add_file(&saved->tensors, saved->path);
    if (!file)
        return false;
    const char *spelt = tensor_files_metadata(file, METADATA_KEY);
    json_t *document =
        spelt ? json_parse(memory, (span){(const unsigned char *)spelt, strlen(spelt)}, saved->path)
              : NULL;
    if (!document)
        return refuse(memory->error,
                      "%s is not a checkpoint of this program: it does not describe its model",
                      saved->path);
    json_int_t version = json_integer_value(json_object_get(document, "version"));
    if (version > CHECKPOINT_VERSION)
        return refuse(memory->error, "%s has version %lld, but this nanogpt reads up to %d",
                      saved->path, version, CHECKPOINT_VERSION);
    if (!checkpoint_read_facts(memory, document, &saved->facts))
        return refuse_within(memory->error, "%s", saved->path);
    model_config *config = &saved->facts.config;
    if (saved->facts.base.folder) {
        saved->frozen = hugging_face_open_base(memory, &saved->facts);
        if (!saved->frozen)
            return refuse_within(memory->error, "%s", saved->path);
        config->dtype = saved->frozen->facts.config.dtype;
    }
    /* Matrices may be kept in bf16 while they train, so a vector tells the model's own dtype. */
    const stored_tensor *gains = store_find(&saved->tensors, LLAMA_LAST_NORM);
    if (gains && dtype_is_half(gains->info.dtype))
        config->dtype = gains->info.dtype;
    return true;
}

saved_model *checkpoint_open(pool *memory, const char *path)
{
    saved_model *saved = saved_new(memory, path);
    saved->resume = resume;
    return read_checkpoint(memory, saved) ? saved : NULL;
}
