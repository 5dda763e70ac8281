/* The families of models, a record each, and what is asked of a model whatever its family. */
#pragma once

#include "apps/common/json.h"
#include "apps/lm/models/model.h"

#define OUTPUT_HEAD "lm_head.weight"

/* What families share when one function computes them all. */
typedef struct {
    reel_tensor *(*logits)(const model_config *config, const model_input *input);
    /* Refuses, by its key, whatever in a config.json the model cannot compute. */
    bool (*read)(pool *memory, const json_t *from, model_config *config);
    /* A new config.json. `end_of_text` may be -1. */
    json_t *(*describe)(const model_config *config, int32_t end_of_text);
    const char *token_table;
    const char *projections;    /* the linear layers of a block, as lora_config lists them */
    const char *block_matrices; /* a glob over their weights */
    const char *split_weights,
        *split_vocabulary; /* among tensor ranks; the second follows the first */
} model_design;

struct model_family {
    const char *name;         /* the model_type of its config.json */
    const char *architecture; /* its class in `transformers` */
    const model_design *design;
    /* The rest is for a Llama. Both texts are JSON: the values of keys that a config.json leaves
     * out, and the values that hold whatever it says, because this family has no such key. */
    const char *defaults, *fixed;
    llama_config traits;
};

extern const model_family gpt2_family;

/* NULL on failure. `key` is where the name came from. */
const model_family *family_named(pool *memory, const char *key, const char *name);

/* A GPT has a table of positions, and its files have layouts of their own. */
static inline bool model_is_gpt(const model_config *config)
{
    return config->family == &gpt2_family;
}

/* [batch, length, vocab_size]. With a cache, the last token's only. */
static inline reel_tensor *model_logits(const model_config *config, const model_input *input)
{
    return config->family->design->logits(config, input);
}

/* Reads a config.json. The result lasts as long as the pool. */
bool model_read(pool *memory, const json_t *from, model_config *config);

/* Comes before the model is recorded. Of its own weights, bf16 takes all matrices, and fewer bits
 * take those inside the blocks. Adapters stay as they are. */
void model_store_weights(reel_context *ctx, const model_config *config, reel_storage storage);

/* Gives the model adapters. `targets` is "all", or names between commas or spaces. */
bool model_add_lora(pool *memory, model_config *config, lora_config lora);
bool lora_is_parameter(const char *name);
/* The names of the layers that have adapters, as a new array. */
json_t *lora_target_list(const lora_config *lora);

/* Refuses a key whose value is not the one that the model computes with. It takes `expected`. */
bool config_require(pool *memory, const json_t *from, json_t *expected);
