/* Reads, checks and writes the description of a GPT. */
#include "apps/lm/models/gpt_files.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name, *hugging_face_name;
    size_t offset;
    int64_t most;
} sizes[] = {
    {"block_size", "n_positions", offsetof(gpt_config, block_size), 1 << 24},
    {"vocab_size", "vocab_size", offsetof(gpt_config, vocab_size), 1 << 24},
    {"n_layer", "n_layer", offsetof(gpt_config, n_layer), 1024},
    {"n_head", "n_head", offsetof(gpt_config, n_head), 1 << 16},
    {"n_embd", "n_embd", offsetof(gpt_config, n_embd), 1 << 16},
};

static int64_t *size_field(const gpt_config *config, int index)
{
    return (int64_t *)((const char *)config + sizes[index].offset);
}

bool gpt_config_check(const gpt_config *config, error_slot *error)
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

static bool read_sizes(const json_t *from, bool hugging_face, gpt_config *config, error_slot *error)
{
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        const char *name = hugging_face ? sizes[i].hugging_face_name : sizes[i].name;
        if (!json_is_integer(json_object_get(from, name)))
            return refuse(error, "the model's %s is missing", name);
        *size_field(config, i) = json_integer_value(json_object_get(from, name));
    }
    return gpt_config_check(config, error);
}

bool gpt_read_arguments(const json_t *from, gpt_config *config, error_slot *error)
{
    config->bias = !json_is_false(json_object_get(from, "bias"));
    config->tanh_gelu = json_is_true(json_object_get(from, "tanh_gelu"));
    return read_sizes(from, false, config, error);
}

json_t *gpt_arguments(const gpt_config *config)
{
    json_t *arguments = json_pack("{sb sb sf}", "bias", config->bias, "tanh_gelu",
                                  config->tanh_gelu, "dropout", config->dropout);
    for (int i = 0; i < COUNT_OF(sizes); i++)
        json_object_set_new(arguments, sizes[i].name, json_integer(*size_field(config, i)));
    return arguments;
}

/* Refuses the variants of GPT-2 that this model cannot compute. */
static bool check_variant(const json_t *from, const gpt_config *config, error_slot *error)
{
    json_t *expected = json_pack(
        "{ss sf sb sb sb sb sI}", "model_type", "gpt2", "layer_norm_epsilon", 1e-5,
        "scale_attn_weights", 1, "scale_attn_by_inverse_layer_idx", 0, "tie_word_embeddings", 1,
        "add_cross_attention", 0, "n_inner", (json_int_t)4 * config->n_embd);
    const char *key;
    json_t *value;
    json_object_foreach (expected, key, value) {
        const json_t *found = json_object_get(from, key);
        if (!found || json_is_null(found) || json_equal(found, value))
            continue;
        char *texts[] = {json_dumps(found, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)),
                         json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15))};
        refuse(error, "%s is %s, but this model needs %s", key, texts[0], texts[1]);
        free(texts[0]);
        free(texts[1]);
    }
    json_decref(expected);
    return error_ok(error);
}

bool gpt_read_hugging_face(const json_t *from, gpt_config *config, error_slot *error)
{
    const char *activation = json_string_value(json_object_get(from, "activation_function"));
    activation = activation ? activation : "gelu_new";
    config->bias = true;
    config->tanh_gelu =
        strcmp(activation, "gelu_new") == 0 || strcmp(activation, "gelu_pytorch_tanh") == 0;
    if (!read_sizes(from, true, config, error) || !check_variant(from, config, error))
        return false;
    return config->tanh_gelu || strcmp(activation, "gelu") == 0 ||
           refuse(error, "activation_function is %s, but must be gelu or gelu_new", activation);
}

json_t *gpt_hugging_face(const gpt_config *config, int32_t end_of_text)
{
    json_t *end = end_of_text >= 0 ? json_integer(end_of_text) : json_null();
    return json_pack("{s[s] ss ss sI sI sI sI sI sf sf sf sf sb sO so}", "architectures",
                     "GPT2LMHeadModel", "model_type", "gpt2", "activation_function",
                     config->tanh_gelu ? "gelu_new" : "gelu", "vocab_size",
                     (json_int_t)config->vocab_size, "n_positions", (json_int_t)config->block_size,
                     "n_layer", (json_int_t)config->n_layer, "n_head", (json_int_t)config->n_head,
                     "n_embd", (json_int_t)config->n_embd, "layer_norm_epsilon", 1e-5, "attn_pdrop",
                     0.0, "embd_pdrop", 0.0, "resid_pdrop", 0.0, "tie_word_embeddings", 1,
                     "bos_token_id", end, "eos_token_id", end);
}

bool gpt_is_transposed(const char *name)
{
    return fnmatch("*.c_*.weight", name, 0) == 0;
}
