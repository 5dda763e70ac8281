/* The table of families. The defaults are those of each one's configuration in `transformers`. */
#include "apps/lm/models/family.h"

#include "apps/lm/models/gpt.h"
#include "apps/lm/models/gpt_files.h"
#include "apps/lm/models/layers.h"
#include "apps/lm/models/llama.h"
#include "apps/lm/models/llama_files.h"

#include <string.h>

static const model_design gpt = {.logits = gpt_logits,
                                 .read = gpt_read_hugging_face,
                                 .describe = gpt_hugging_face,
                                 .token_table = "transformer.wte.weight",
                                 .projections = "c_attn,c_proj,c_fc",
                                 .block_matrices = "*.c_*.weight",
                                 .split_weights = GPT_SPLIT_WEIGHTS,
                                 .split_vocabulary = GPT_SPLIT_VOCABULARY};

#define LLAMA_DESIGN(adaptable)                                                                    \
    {                                                                                              \
        .logits = llama_logits, .read = llama_read_hugging_face, .describe = llama_hugging_face,   \
        .token_table = "model.embed_tokens.weight", .projections = (adaptable),                    \
        .block_matrices = "*_proj.weight", .split_weights = LLAMA_SPLIT_WEIGHTS,                   \
        .split_vocabulary = LLAMA_SPLIT_VOCABULARY                                                 \
    }

static const model_design llama =
    LLAMA_DESIGN("q_proj,k_proj,v_proj,o_proj,gate_proj,up_proj,down_proj");
/* The experts' matrices are stacked, so they take neither adapters nor Muon. */
static const model_design llama_with_experts = LLAMA_DESIGN("q_proj,k_proj,v_proj,o_proj");

const model_family gpt2_family = {"gpt2", "GPT2LMHeadModel", .design = &gpt};

#define JSON(...) #__VA_ARGS__

/* clang-format off */
static const model_family llama_family = {
    "llama", "LlamaForCausalLM", &llama,
    .defaults = JSON({"vocab_size": 32000, "intermediate_size": 11008,
                      "max_position_embeddings": 2048}),
    .fixed = JSON({"use_sliding_window": false})};

static const model_family mistral_family = {
    "mistral", "MistralForCausalLM", &llama,
    .defaults = JSON({"vocab_size": 32000, "intermediate_size": 14336, "num_key_value_heads": 8,
                      "max_position_embeddings": 131072}),
    .fixed = JSON({"attention_bias": false, "mlp_bias": false, "use_sliding_window": true,
                   "max_window_layers": 0})};

static const model_family qwen2_family = {
    "qwen2", "Qwen2ForCausalLM", &llama,
    .defaults = JSON({"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
                      "max_position_embeddings": 32768, "max_window_layers": 28}),
    .fixed = JSON({"attention_bias": false, "mlp_bias": false}),
    .traits = {.qkv_bias = true}};

static const model_family qwen3_family = {
    "qwen3", "Qwen3ForCausalLM", &llama,
    .defaults = JSON({"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
                      "head_dim": 128, "max_position_embeddings": 32768, "max_window_layers": 28}),
    .fixed = JSON({"mlp_bias": false}),
    .traits = {.normalizes_heads = true}};

static const model_family qwen3_moe_family = {
    "qwen3_moe", "Qwen3MoeForCausalLM", &llama_with_experts,
    .defaults = JSON({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144,
                      "num_hidden_layers": 24, "num_key_value_heads": 4,
                      "max_position_embeddings": 32768, "num_experts": 128,
                      "num_experts_per_tok": 8, "moe_intermediate_size": 768,
                      "decoder_sparse_step": 1, "router_aux_loss_coef": 0.001}),
    .fixed = JSON({"mlp_bias": false, "max_window_layers": 0, "layer_types": null}),
    .traits = {.normalizes_heads = true}};

static const model_family gemma3_family = {
    "gemma3_text", "Gemma3ForCausalLM", &llama,
    .defaults = JSON({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
                      "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
                      "head_dim": 256, "max_position_embeddings": 131072, "pad_token_id": 0,
                      "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
                      "query_pre_attn_scalar": 256, "sliding_window_pattern": 6,
                      "rope_theta": 1e6, "rope_local_base_freq": 1e4}),
    .fixed = JSON({"mlp_bias": false, "use_sliding_window": true}),
    .traits = {.normalizes_heads = true, .normalizes_outputs = true, .gains_from_one = true,
               .scales_embeddings = true}};
/* clang-format on */

static const model_family *const families[] = {&gpt2_family,  &llama_family, &mistral_family,
                                               &qwen2_family, &qwen3_family, &qwen3_moe_family,
                                               &gemma3_family};

const model_family *family_named(pool *memory, const char *key, const char *name)
{
    text known = {.memory = &memory->arena};
    for (int i = 0; i < COUNT_OF(families); i++) {
        if (strcmp(name, families[i]->name) == 0)
            return families[i];
        text_printf(&known, "%s%s", i ? ", " : "", families[i]->name);
    }
    refuse(memory->error, "%s is '%s', but must be one of %s", key, name, known.data);
    return NULL;
}

bool model_read(pool *memory, const json_t *from, model_config *config)
{
    /* The first configs of GPT-2 had no type. */
    const json_t *type = json_object_get(from, "model_type");
    const char *name = !type || json_is_null(type) ? gpt2_family.name
                       : json_is_string(type)      ? json_string_value(type)
                                                   : json_shown(memory, type);
    *config = (model_config){.family = family_named(memory, "model_type", name)};
    return config->family && config->family->design->read(memory, from, config) &&
           config_require(memory, from,
                          json_pack("{sb sb sb sb}", "is_causal", 1, "quantization_config", 0,
                                    "transformers_weights", 0, "auto_map", 0));
}

void model_store_weights(reel_context *ctx, const model_config *config, reel_storage storage)
{
    if (storage == REEL_AS_DECLARED)
        return;
    reel_store_params(ctx, storage == REEL_IN_BF16 ? NULL : config->family->design->block_matrices,
                      storage);
    reel_store_params(ctx, "*.experts.*", storage);
    reel_store_params(ctx, LORA_PARAMETERS, REEL_AS_DECLARED);
}

bool lora_is_parameter(const char *name)
{
    return strstr(name, ".lora_") != NULL;
}

json_t *lora_target_list(const lora_config *lora)
{
    static const char separators[] = ", ";
    json_t *names = json_array();
    for (const char *rest = lora->targets; *(rest += strspn(rest, separators));) {
        size_t length = strcspn(rest, separators);
        json_array_append_new(names, json_stringn_nocheck(rest, length));
        rest += length;
    }
    return names;
}

bool model_add_lora(pool *memory, model_config *config, lora_config lora)
{
    const lora_config all = {1, .targets = config->family->design->projections};
    const json_t *names =
        pool_own_json(memory, lora_target_list(strcmp(lora.targets, "all") == 0 ? &all : &lora));
    text targets = {.memory = &memory->arena};
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (strchr(name, '.') || !lora_adapts(&all, name))
            return refuse(memory->error, "lora_targets has '%s', but must be all or some of %s",
                          name, all.targets);
        text_printf(&targets, "%s%s", i ? "," : "", name);
    }
    config->lora = (lora_config){lora.rank, lora.alpha, targets.data};
    return targets.length > 0 ||
           refuse(memory->error, "lora_targets is empty, but must be all or some of %s",
                  all.targets);
}

/* As Python compares them, and numbers to the precision in which they are used. */
static bool is_same(const json_t *found, const json_t *expected)
{
    if (json_is_boolean(expected))
        return json_is_truthy(found) == json_is_true(expected);
    if (json_is_number(found) && json_is_number(expected))
        return (float)json_number_value(found) == (float)json_number_value(expected);
    return json_equal(found, expected);
}

bool config_require(pool *memory, const json_t *from, json_t *expected)
{
    pool_own_json(memory, expected);
    const char *key;
    json_t *value;
    json_object_foreach (expected, key, value) {
        const json_t *found = json_object_get(from, key);
        if (!found || json_is_null(found) || is_same(found, value))
            continue;
        if (json_is_false(value) && !json_is_boolean(found))
            return refuse(memory->error, "%s is set, which is not supported", key);
        return refuse(memory->error, "%s is %s, but this model needs %s", key,
                      json_shown(memory, found), json_shown(memory, value));
    }
    return true;
}
