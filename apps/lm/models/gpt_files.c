/* Reads, checks and writes the description of a GPT. */
#include "apps/lm/models/gpt_files.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

static const struct {
    const char *name, *hugging_face_name;
    size_t offset;
    int64_t most;
    int64_t hugging_face_default;
    const char *hugging_face_alias; /* which overrides the name */
} sizes[] = {
    {"block_size", "n_positions", offsetof(model_config, block_size), 1 << 24, 1024,
     "max_position_embeddings"},
    {"vocab_size", "vocab_size", offsetof(model_config, vocab_size), 1 << 24, 50257, "vocab_size"},
    {"n_layer", "n_layer", offsetof(model_config, n_layer), 1024, 12, "num_hidden_layers"},
    {"n_head", "n_head", offsetof(model_config, n_head), 1 << 16, 12, "num_attention_heads"},
    {"n_embd", "n_embd", offsetof(model_config, n_embd), 1 << 16, 768, "hidden_size"},
};

static int64_t *size_field(const model_config *config, int index)
{
    return (int64_t *)((const char *)config + sizes[index].offset);
}

bool gpt_config_check(const model_config *config, error_slot *error)
{
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        int64_t size = *size_field(config, i);
        if (size < 1 || size > sizes[i].most)
            return refuse(error, "%s is %" PRId64 ", but must be from 1 to %" PRId64, sizes[i].name,
                          size, sizes[i].most);
    }
    if (config->n_embd % config->n_head)
        return refuse(error, "n_embd is %" PRId64 ", but must be a multiple of n_head, %" PRId64,
                      config->n_embd, config->n_head);
    return true;
}

static bool read_size(const json_t *from, const char *key, int64_t *size, error_slot *error)
{
    const json_t *value = json_object_get(from, key);
    *size = json_integer_value(value);
    return json_is_integer(value) ||
           refuse(error, "the model's %s is %s", key, value ? "not an integer" : "missing");
}

static bool read_flag(const json_t *from, const char *key, bool otherwise)
{
    const json_t *value = json_object_get(from, key);
    return value ? json_is_truthy(value) : otherwise;
}

bool gpt_read_arguments(json_t *from, model_config *config, error_slot *error)
{
    config->family = &gpt2_family;
    config->bias = read_flag(from, "bias", true);
    config->tanh_gelu = read_flag(from, "tanh_gelu", false);
    config->own_head = read_flag(from, "own_head", false);
    for (int i = 0; i < COUNT_OF(sizes); i++)
        if (!read_size(from, sizes[i].name, size_field(config, i), error))
            return false;
    json_t *known = gpt_arguments(config);
    const char *key;
    json_t *value;
    json_object_foreach (from, key, value)
        if (!json_object_get(known, key))
            refuse(error, "model_args has %s, which is no part of nanoGPT's model", key);
    json_decref(known);
    return error_ok(error) && gpt_config_check(config, error);
}

json_t *gpt_arguments(const model_config *config)
{
    json_t *arguments = json_pack("{sb sb sf}", "bias", config->bias, "tanh_gelu",
                                  config->tanh_gelu, "dropout", config->dropout);
    for (int i = 0; i < COUNT_OF(sizes); i++)
        json_object_set_new(arguments, sizes[i].name, json_integer(*size_field(config, i)));
    if (config->own_head)
        json_object_set_new(arguments, "own_head", json_true());
    return arguments;
}

static bool read_activation(pool *memory, const json_t *from, model_config *config)
{
    static const struct {
        const char *name;
        bool uses_tanh;
    } gelus[] = {{"gelu", false},           {"gelu_python", false},  {"gelu_new", true},
                 {"gelu_fast", true},       {"gelu_accurate", true}, {"gelu_pytorch_tanh", true},
                 {"gelu_python_tanh", true}};
    const json_t *given = json_object_get(from, "activation_function");
    const char *name = json_string_at(from, "activation_function", given ? "" : "gelu_new");
    for (int i = 0; i < COUNT_OF(gelus); i++) {
        config->tanh_gelu = gelus[i].uses_tanh;
        if (strcmp(name, gelus[i].name) == 0)
            return true;
    }
    return refuse(memory->error,
                  "activation_function is %s, but must be a GELU, such as gelu or gelu_new",
                  json_shown(memory, given));
}

bool gpt_read_hugging_face(pool *memory, const json_t *from, model_config *config)
{
    config->bias = true;
    config->own_head = !read_flag(from, "tie_word_embeddings", true);
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        const char *alias = sizes[i].hugging_face_alias;
        const char *key = json_object_get(from, alias) ? alias : sizes[i].hugging_face_name;
        *size_field(config, i) = sizes[i].hugging_face_default;
        if (json_object_get(from, key) &&
            !read_size(from, key, size_field(config, i), memory->error))
            return false;
    }
    return gpt_config_check(config, memory->error) && read_activation(memory, from, config) &&
           config_require(memory, from,
                          json_pack("{sf sI sb sb sb sb}",                     //
                                    "layer_norm_epsilon", 1e-5,                //
                                    "n_inner", (json_int_t)4 * config->n_embd, //
                                    "scale_attn_weights", 1,                   //
                                    "scale_attn_by_inverse_layer_idx", 0,      //
                                    "add_cross_attention", 0,                  //
                                    "pruned_heads", 0));
}

json_t *gpt_hugging_face(const model_config *config, int32_t end_of_text)
{
    json_t *end = end_of_text >= 0 ? json_integer(end_of_text) : json_null();
    return json_pack("{s[s] ss ss sI sI sI sI sI sf sf sf sf sb sO so}", "architectures",
                     gpt2_family.architecture, "model_type", gpt2_family.name,
                     "activation_function", config->tanh_gelu ? "gelu_new" : "gelu", "vocab_size",
                     (json_int_t)config->vocab_size, "n_positions", (json_int_t)config->block_size,
                     "n_layer", (json_int_t)config->n_layer, "n_head", (json_int_t)config->n_head,
                     "n_embd", (json_int_t)config->n_embd, "layer_norm_epsilon", 1e-5, "attn_pdrop",
                     0.0, "embd_pdrop", 0.0, "resid_pdrop", 0.0, "tie_word_embeddings",
                     !config->own_head, "bos_token_id", end, "eos_token_id", end);
}

bool gpt_is_transposed(const char *name)
{
    return fnmatch("*.c_*.weight", name, 0) == 0 && !lora_is_parameter(name);
}
