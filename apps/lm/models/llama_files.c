/* Reads and writes the description of a Llama. The readers of single keys leave a failure in the
 * pool's slot, which keeps the first. */
#include "apps/lm/models/llama_files.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define TWO_PI 6.283185307179586

enum { MOST_SIZE = 1 << 24, MOST_WIDTH = 1 << 16, MOST_LAYERS = 1024, MOST_EXPERTS = 4096 };

typedef struct {
    pool *memory;
    const json_t *keys;
    const json_t *family_defaults; /* which also say what keys only this family has */
} reader;

/* NULL for null too. */
static const json_t *value_at(const json_t *keys, const char *key)
{
    const json_t *value = json_object_get(keys, key);
    return json_is_null(value) ? NULL : value;
}

static bool read_flag(const reader *from, const char *key)
{
    return json_is_truthy(json_object_get(from->keys, key));
}

/* With 0 for `otherwise` the key must be there. A failure gives 1, which is safe to divide by. */
static int64_t read_size(const reader *from, const char *key, int64_t most, int64_t otherwise)
{
    const json_t *value = value_at(from->keys, key);
    int64_t size = value ? json_integer_value(value) : otherwise;
    if (size >= 1 && size <= most)
        return size;
    refuse(from->memory->error, "%s is %s, but must be an integer from 1 to %" PRId64, key,
           value ? json_shown(from->memory, value) : "missing", most);
    return 1;
}

static double read_positive(const reader *from, const char *key, double otherwise)
{
    const json_t *value = value_at(from->keys, key);
    double number = value ? json_number_value(value) : otherwise;
    if (number > 0)
        return number;
    refuse(from->memory->error, "%s is %s, but must be a number above 0", key,
           value ? json_shown(from->memory, value) : "missing");
    return 1;
}

static bool family_has(const reader *from, const char *key)
{
    return json_object_get(from->family_defaults, key) != NULL;
}

static void read_sizes(const reader *from, model_config *config)
{
    llama_config *llama = &config->llama;
    config->block_size = read_size(from, "max_position_embeddings", MOST_SIZE, 0);
    config->vocab_size = read_size(from, "vocab_size", MOST_SIZE, 0);
    config->n_layer = read_size(from, "num_hidden_layers", MOST_LAYERS, 0);
    config->n_head = read_size(from, "num_attention_heads", MOST_WIDTH, 0);
    config->n_embd = read_size(from, "hidden_size", MOST_WIDTH, 0);
    llama->hidden_width = read_size(from, "intermediate_size", MOST_SIZE, 0);
    llama->key_heads = read_size(from, "num_key_value_heads", MOST_WIDTH, config->n_head);
    llama->head_size = read_size(from, "head_dim", MOST_WIDTH, config->n_embd / config->n_head);
    if (config->n_head % llama->key_heads)
        refuse(from->memory->error,
               "num_key_value_heads is %" PRId64 ", but must divide the %" PRId64 " heads",
               llama->key_heads, config->n_head);
    if (llama->head_size % 2)
        refuse(from->memory->error, "head_dim is %" PRId64 ", but rotary positions need it even",
               llama->head_size);
}

static void read_activation(const reader *from, model_config *config)
{
    const char *key = family_has(from, "hidden_activation") ? "hidden_activation" : "hidden_act";
    const char *name = json_string_at(from->keys, key, "");
    config->tanh_gelu = strcmp(name, "gelu_pytorch_tanh") == 0 || strcmp(name, "gelu_new") == 0;
    if (!config->tanh_gelu && strcmp(name, "silu") != 0 && strcmp(name, "swish") != 0)
        refuse(from->memory->error, "%s is %s, but must be silu or gelu_pytorch_tanh", key,
               json_shown(from->memory, json_object_get(from->keys, key)));
}

/* Llama 3.1 slows the waves that are long beside its first context, keeps the short ones, and
 * blends those between. Linear scaling slows them all. */
static const float *scale_frequencies(const reader *rope, const model_config *config, double base,
                                      bool keeps_short_waves)
{
    double factor = read_positive(rope, "factor", 0);
    double low = keeps_short_waves ? read_positive(rope, "low_freq_factor", 0) : 0;
    double high = keeps_short_waves ? read_positive(rope, "high_freq_factor", 0) : 0;
    double context =
        read_positive(rope, "original_max_position_embeddings", (double)config->block_size);
    int64_t pairs = config->llama.head_size / 2;
    float *frequencies = POOL_NEW(rope->memory, float, (size_t)pairs);
    for (int64_t i = 0; i < pairs; i++) {
        double frequency = pow(base, -(double)i / (double)pairs);
        double turns = context * frequency / TWO_PI;
        double kept = !keeps_short_waves || turns <= low ? 0
                      : turns >= high                    ? 1
                                                         : (turns - low) / (high - low);
        frequencies[i] = (float)(frequency * (kept + (1 - kept) / factor));
    }
    return frequencies;
}

/* `parameters` and `older`, which overrides it, may be NULL. */
static rope_config read_rope(const reader *from, const model_config *config,
                             const json_t *parameters, const json_t *older, const char *base_key)
{
    pool *memory = from->memory;
    json_t *keys = pool_own_json(memory, json_object());
    json_object_update(keys, (json_t *)parameters);
    json_object_update(keys, (json_t *)older);
    const reader rope = {memory, keys, NULL};
    rope_config result = {read_positive(&rope, "rope_theta", read_positive(from, base_key, 0)),
                          NULL};
    const char *type = json_string_at(keys, "rope_type", json_string_at(keys, "type", "default"));
    if (strcmp(type, "llama3") == 0 || strcmp(type, "linear") == 0)
        result.frequencies =
            scale_frequencies(&rope, config, result.base, strcmp(type, "llama3") == 0);
    else if (strcmp(type, "default") != 0)
        refuse(memory->error, "rope_type is '%s', but must be default, linear or llama3", type);
    config_require(memory, keys, json_pack("{sf}", "partial_rotary_factor", 1.0));
    return result;
}

/* `transformers` 5 writes rope_parameters, and earlier versions rope_theta and rope_scaling. */
static void read_ropes(const reader *from, model_config *config)
{
    llama_config *llama = &config->llama;
    const json_t *parameters = value_at(from->keys, "rope_parameters");
    const json_t *older = value_at(from->keys, "rope_scaling");
    const json_t *full = value_at(parameters, "full_attention");
    const json_t *sliding = value_at(parameters, "sliding_attention");
    if ((parameters && !json_is_object(parameters)) || (older && !json_is_object(older)))
        refuse(from->memory->error, "rope_parameters and rope_scaling must be objects");
    if (family_has(from, "rope_local_base_freq")) {
        llama->rope = read_rope(from, config, full, older, "rope_theta");
        llama->window_rope = read_rope(from, config, sliding, NULL, "rope_local_base_freq");
    } else if (full || sliding) {
        refuse(from->memory->error, "rope_parameters differ by layer, which is not supported");
    } else {
        llama->rope = llama->window_rope =
            read_rope(from, config, json_is_truthy(older) ? NULL : parameters, older, "rope_theta");
    }
}

static bool layer_slides(const reader *from, int64_t layer)
{
    const json_t *types = value_at(from->keys, "layer_types");
    if (!types && family_has(from, "sliding_window_pattern"))
        return (layer + 1) % read_size(from, "sliding_window_pattern", MOST_SIZE, 0) != 0;
    if (!types)
        return layer >= json_integer_value(json_object_get(from->keys, "max_window_layers"));
    const char *type = json_string_value(json_array_get(types, (size_t)layer));
    if (type && strcmp(type, "sliding_attention") == 0)
        return true;
    if (!type || strcmp(type, "full_attention") != 0)
        refuse(from->memory->error,
               "layer_types has %s for layer %" PRId64
               ", but must have full_attention or sliding_attention",
               type ? type : "no name", layer);
    return false;
}

static void read_windows(const reader *from, model_config *config)
{
    if (!read_flag(from, "use_sliding_window"))
        return;
    bool *slides = POOL_NEW(from->memory, bool, (size_t)config->n_layer);
    for (int64_t layer = 0; layer < config->n_layer; layer++)
        slides[layer] = layer_slides(from, layer);
    config->llama.slides = slides;
    if (value_at(from->keys, "sliding_window"))
        config->llama.window = read_size(from, "sliding_window", INT32_MAX, 0);
}

static bool lists(const json_t *array, int64_t number)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_is_integer(json_array_get(array, i)) &&
            json_integer_value(json_array_get(array, i)) == number)
            return true;
    return false;
}

static void read_experts(const reader *from, model_config *config)
{
    experts_config *experts = &config->llama.experts;
    const char *key =
        value_at(from->keys, "num_local_experts") ? "num_local_experts" : "num_experts";
    experts->count = read_size(from, key, MOST_EXPERTS, 0);
    experts->chosen = read_size(from, "num_experts_per_tok", experts->count, 0);
    experts->hidden_width = read_size(from, "moe_intermediate_size", MOST_WIDTH, 0);
    experts->normalizes = read_flag(from, "norm_topk_prob");
    if (read_flag(from, "output_router_logits"))
        experts->balance_weight = json_number_value(value_at(from->keys, "router_aux_loss_coef"));
    int64_t step = read_size(from, "decoder_sparse_step", MOST_SIZE, 0);
    bool *routes = POOL_NEW(from->memory, bool, (size_t)config->n_layer);
    for (int64_t layer = 0; layer < config->n_layer; layer++)
        routes[layer] =
            (layer + 1) % step == 0 && !lists(value_at(from->keys, "mlp_only_layers"), layer);
    experts->routes = routes;
    if (config->tanh_gelu)
        refuse(from->memory->error, "hidden_act is a GELU, but experts need silu");
}

static json_t *parsed(pool *memory, const char *source)
{
    return pool_own_json(memory, json_loads(source, 0, NULL));
}

bool llama_read_hugging_face(pool *memory, const json_t *from, model_config *config)
{
    const model_family *family = config->family;
    json_t *keys = pool_own_json(
        memory, json_pack("{si si si si ss sf sf sf}", "hidden_size", 4096, "num_hidden_layers", 32,
                          "num_attention_heads", 32, "sliding_window", 4096, "hidden_act", "silu",
                          "rms_norm_eps", 1e-6, "rope_theta", 1e4, "initializer_range", 0.02));
    json_t *family_defaults = parsed(memory, family->defaults);
    config->description = pool_own_json(memory, json_deep_copy(from));
    json_object_update(keys, family_defaults);
    json_object_update(keys, config->description);
    json_object_update(keys, parsed(memory, family->fixed));
    const reader all = {memory, keys, family_defaults};

    llama_config *llama = &config->llama;
    *llama = family->traits;
    read_sizes(&all, config);
    read_activation(&all, config);
    read_ropes(&all, config);
    read_windows(&all, config);
    if (family_has(&all, "num_experts"))
        read_experts(&all, config);
    config->own_head = !read_flag(&all, "tie_word_embeddings");
    llama->output_bias = read_flag(&all, "attention_bias");
    llama->qkv_bias |= llama->output_bias;
    llama->mlp_bias = read_flag(&all, "mlp_bias");
    llama->norm_eps = read_positive(&all, "rms_norm_eps", 0);
    config->dropout = json_number_value(json_object_get(keys, "attention_dropout"));
    llama->deviation = json_number_value(json_object_get(keys, "initializer_range"));
    if (family_has(&all, "query_pre_attn_scalar"))
        llama->attention_scale = 1 / sqrt(read_positive(&all, "query_pre_attn_scalar", 0));
    const json_t *padding = json_object_get(keys, "pad_token_id");
    llama->padding_token = json_integer_value(padding);
    llama->has_padding_token = json_is_integer(padding);
    if (llama->padding_token < -config->vocab_size || llama->padding_token >= config->vocab_size)
        refuse(memory->error, "pad_token_id is %" PRId64 ", which is beyond the vocabulary",
               llama->padding_token);
    return config_require(memory, keys,
                          json_pack("{sf sb sb sb sb}",           //
                                    "partial_rotary_factor", 1.0, //
                                    "rope_interleaved", 0,        //
                                    "attn_logit_softcapping", 0,  //
                                    "final_logit_softcapping", 0, //
                                    "use_bidirectional_attention", 0)) &&
           error_ok(memory->error);
}

json_t *llama_hugging_face(const model_config *config, int32_t end_of_text)
{
    const char *dtype = config->dtype == REEL_BF16  ? "bfloat16"
                        : config->dtype == REEL_F16 ? "float16"
                                                    : "float32";
    json_t *keys = json_deep_copy(config->description);
    json_object_update_new(keys,
                           json_pack("{s[s] sb ss ss}", "architectures",
                                     config->family->architecture, "tie_word_embeddings",
                                     !config->own_head, "dtype", dtype, "torch_dtype", dtype));
    if (end_of_text >= 0 && json_is_null(json_object_get(keys, "eos_token_id")))
        json_object_set_new(keys, "eos_token_id", json_integer(end_of_text));
    return keys;
}

bool llama_new(pool *memory, model_config *config)
{
    json_int_t head_size = config->n_embd / config->n_head;
    json_t *keys = pool_own_json(
        memory,
        json_pack("{ss sI sI sI sI sI sI sI sI sb sn sn sn}",                  //
                  "model_type", config->family->name,                          //
                  "max_position_embeddings", (json_int_t)config->block_size,   //
                  "vocab_size", (json_int_t)config->vocab_size,                //
                  "num_hidden_layers", (json_int_t)config->n_layer,            //
                  "num_attention_heads", (json_int_t)config->n_head,           //
                  "num_key_value_heads", (json_int_t)config->llama.key_heads,  //
                  "hidden_size", (json_int_t)config->n_embd,                   //
                  "intermediate_size", (json_int_t)config->llama.hidden_width, //
                  "head_dim", head_size,                                       //
                  "tie_word_embeddings", 1, "bos_token_id", "eos_token_id", "pad_token_id"));
    const json_t *defaults = parsed(memory, config->family->defaults);
    const experts_config *experts = &config->llama.experts;
    if (json_object_get(defaults, "query_pre_attn_scalar"))
        json_object_set_new(keys, "query_pre_attn_scalar", json_integer(head_size));
    if (json_object_get(defaults, "num_experts"))
        json_object_update_new(
            keys, json_pack("{sI sI sI sb sb sf}",                                           //
                            "num_experts", (json_int_t)experts->count,                       //
                            "num_experts_per_tok", (json_int_t)experts->chosen,              //
                            "moe_intermediate_size", (json_int_t)config->llama.hidden_width, //
                            "norm_topk_prob", 1, "output_router_logits", 1, "router_aux_loss_coef",
                            0.01));
    return model_read(memory, keys, config);
}
