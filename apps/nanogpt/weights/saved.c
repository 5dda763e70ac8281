/* Finds a saved model's files and reads what they say about it. load.c reads its tensors. */
#include "weights/saved.h"

#include "context.h"
#include "data/dataset.h"
#include "python/pickle.h"
#include "weights/hub.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define METADATA_KEY "nanogpt"

enum { CHECKPOINT_VERSION = 1 };

static const struct {
    const char *name, *hugging_face_name;
    size_t offset;
    int64_t most;
} sizes[] = {
    {"block_size", "n_positions", offsetof(gpt_config, block_size), 1 << 24},
    {"vocab_size", "vocab_size", offsetof(gpt_config, vocab_size), MAX_VOCABULARY},
    {"n_layer", "n_layer", offsetof(gpt_config, n_layer), 1024},
    {"n_head", "n_head", offsetof(gpt_config, n_head), 1 << 16},
    {"n_embd", "n_embd", offsetof(gpt_config, n_embd), 1 << 16},
};

static int64_t *size_field(const gpt_config *config, size_t index)
{
    return (int64_t *)((const char *)config + sizes[index].offset);
}

bool gpt_config_check(const gpt_config *config)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        int64_t size = *size_field(config, i);
        if (size < 1 || size > sizes[i].most)
            return refuse("%s is %" PRId64 ", but must be from 1 to %" PRId64, sizes[i].name, size,
                          sizes[i].most);
    }
    if (config->n_embd % config->n_head)
        return refuse("n_embd is %" PRId64 ", but must be a multiple of n_head, %" PRId64,
                      config->n_embd, config->n_head);
    return true;
}

static bool read_sizes(const json_t *from, bool hugging_face, gpt_config *config)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const char *name = hugging_face ? sizes[i].hugging_face_name : sizes[i].name;
        if (!json_is_integer(json_object_get(from, name)))
            return refuse("the model's %s is missing", name);
        *size_field(config, i) = json_integer_value(json_object_get(from, name));
    }
    return gpt_config_check(config);
}

/* Both kinds of checkpoint have nanoGPT's keys. */
static bool read_facts(pool *memory, json_t *from, model_facts *facts)
{
    const json_t *arguments = json_object_get(from, "model_args");
    const json_t *best = json_object_get(from, "best_val_loss");
    json_t *tokens = json_object_get(from, "tokenizer");
    facts->config.bias = !json_is_false(json_object_get(arguments, "bias"));
    facts->config.tanh_gelu = json_is_true(json_object_get(arguments, "tanh_gelu"));
    facts->iter_num = json_integer_value(json_object_get(from, "iter_num"));
    facts->best_val_loss = json_is_number(best) ? json_number_value(best) : INFINITY;
    facts->settings = json_object_get(from, "config");
    if (facts->iter_num < 0 || facts->iter_num > INT64_C(1) << 48)
        return refuse("iter_num is %" PRId64 ", which no run reaches", facts->iter_num);
    if (!read_sizes(arguments, false, &facts->config))
        return false;
    facts->tokenizer = tokens ? tokenizer_from_json(memory, tokens) : NULL;
    return !tokens || facts->tokenizer;
}

bool checkpoint_write(reel_context *ctx, const char *path, const model_facts *facts)
{
    json_t *arguments = json_pack("{sb sb sf}", "bias", facts->config.bias, "tanh_gelu",
                                  facts->config.tanh_gelu, "dropout", facts->config.dropout);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        json_object_set_new(arguments, sizes[i].name, json_integer(*size_field(&facts->config, i)));
    json_t *document = json_pack(
        "{si so sI so* sO* sO*}", "version", CHECKPOINT_VERSION, "model_args", arguments,
        "iter_num", (json_int_t)facts->iter_num, "best_val_loss", json_real(facts->best_val_loss),
        "config", facts->settings, "tokenizer", facts->tokenizer ? facts->tokenizer->json : NULL);
    char *text = json_dumps(document, JSON_COMPACT);
    json_decref(document);
    if (!text)
        return refuse("out of memory while writing %s", path);
    reel_save(ctx, path,
              &(reel_file_options){.metadata = &(reel_metadata){METADATA_KEY, text},
                                   .metadata_count = 1});
    free(text);
    return context_is_well(ctx);
}

static bool open_safetensors(pool *memory, saved_model *saved, const char *const *paths,
                             size_t count)
{
    saved->reader = context_for_files(memory);
    saved->files = POOL_NEW(memory, reel_file *, count);
    saved->file_count = count;
    for (size_t i = 0; i < count; i++)
        saved->files[i] = reel_file_open(saved->reader, paths[i]);
    return context_is_well(saved->reader);
}

static bool open_reel(pool *memory, saved_model *saved)
{
    saved->format = FORMAT_REEL;
    if (!open_safetensors(memory, saved, &saved->path, 1))
        return false;
    const char *text = reel_file_metadata(saved->files[0], METADATA_KEY);
    json_t *document = text ? pool_own_json(memory, json_loads(text, JSON_ALLOW_NUL, NULL)) : NULL;
    if (!document)
        return refuse("%s is not a checkpoint of this program: it does not describe its model",
                      saved->path);
    json_int_t version = json_integer_value(json_object_get(document, "version"));
    if (version > CHECKPOINT_VERSION)
        return refuse("%s has version %lld, but this nanogpt reads up to %d", saved->path, version,
                      CHECKPOINT_VERSION);
    return read_facts(memory, document, &saved->facts) || refuse_within("%s", saved->path);
}

static const py_value *open_archive(pool *memory, saved_model *saved)
{
    span file;
    if (!file_map(memory, saved->path, &file))
        return NULL;
    const py_value *root = NULL;
    if (zip_read(memory, file, &saved->archive)) {
        const span *pickle = zip_find(&saved->archive, "data.pkl");
        const span *order = zip_find(&saved->archive, "byteorder");
        if (!pickle || (order && order->size == strlen("big")))
            problem_set(pickle ? "it was written on a big-endian machine" : "it holds no data.pkl");
        else
            root = pickle_read(memory, *pickle);
    }
    if (!root)
        problem_prefix("%s", saved->path);
    return root;
}

/* A number, a string or a one-element tensor; NULL for anything else. */
static json_t *json_of_scalar(const saved_model *saved, const py_value *value)
{
    stored_tensor tensor;
    float number = NAN;
    switch (value->kind) {
    case PY_BOOL:
        return json_boolean(value->integer);
    case PY_INT:
        return json_integer(value->integer);
    case PY_FLOAT:
        return json_real(value->real);
    case PY_STRING:
        return json_string(value->string);
    default:
        if (stored_tensor_from_torch(&saved->archive, value, &tensor) && tensor.columns == 1)
            stored_tensor_read(&tensor, 1, &number);
        problem_clear();
        return json_real(number);
    }
}

static json_t *json_of_scalars(const saved_model *saved, const py_value *dict)
{
    json_t *object = json_object();
    for (size_t i = 0; py_is(dict, PY_DICT) && i < dict->count; i += 2)
        json_object_set_new(object, dict->items[i]->string,
                            json_of_scalar(saved, dict->items[i + 1]));
    return object;
}

/* nanoGPT keeps the vocabulary with the data that the checkpoint names. */
static bool read_dataset_tokenizer(pool *memory, model_facts *facts)
{
    const char *name = json_string_value(json_object_get(facts->settings, "dataset"));
    const char *folder = name ? dataset_folder(memory, name) : NULL;
    dataset_meta meta = {0};
    if (folder && !dataset_read_meta(memory, folder, &meta))
        return false;
    facts->tokenizer = meta.tokenizer;
    if (meta.path && meta.vocab_size != facts->config.vocab_size)
        return refuse("its vocabulary has %" PRId64 " tokens, but that of %s has %" PRId64,
                      facts->config.vocab_size, meta.path, meta.vocab_size);
    return true;
}

static bool open_nanogpt(pool *memory, saved_model *saved)
{
    saved->format = FORMAT_NANOGPT;
    const py_value *root = open_archive(memory, saved);
    if (!root)
        return false;
    saved->state_dict = py_get(root, "model");
    saved->optimizer = py_get(root, "optimizer");
    if (!py_is(saved->state_dict, PY_DICT))
        return refuse("%s is not nanoGPT's checkpoint: it has no 'model' dictionary", saved->path);
    json_t *document = pool_own_json(memory, json_of_scalars(saved, root));
    json_object_del(document, "tokenizer");
    json_object_set_new(document, "model_args", json_of_scalars(saved, py_get(root, "model_args")));
    json_object_set_new(document, "config", json_of_scalars(saved, py_get(root, "config")));
    return (read_facts(memory, document, &saved->facts) &&
            read_dataset_tokenizer(memory, &saved->facts)) ||
           refuse_within("%s", saved->path);
}

static bool is_newer(const char *path, const char *other)
{
    struct stat first;
    struct stat second;
    return stat(path, &first) == 0 && stat(other, &second) == 0 && first.st_mtime > second.st_mtime;
}

saved_model *saved_open_checkpoint(pool *memory, const char *folder, bool latest)
{
    saved_model *saved = POOL_NEW(memory, saved_model, 1);
    const char *interrupted = path_join(memory, folder, LATEST_NAME);
    const char *theirs = path_join(memory, folder, PYTORCH_NAME);
    saved->path = latest && path_exists(interrupted) ? interrupted
                                                     : path_join(memory, folder, CHECKPOINT_NAME);
    if (is_newer(theirs, saved->path))
        notice("reading %s although %s is newer; move it away to read that one", saved->path,
               theirs);
    if (path_exists(saved->path))
        return open_reel(memory, saved) ? saved : NULL;
    if (!path_exists(theirs)) {
        problem_set("there is no checkpoint: neither %s nor %s exists", saved->path, theirs);
        return NULL;
    }
    saved->path = theirs;
    return open_nanogpt(memory, saved) ? saved : NULL;
}

/* Refuses the variants of GPT-2 that this model cannot compute. */
static bool check_variant(const json_t *from, const gpt_config *config)
{
    pool memory = {0};
    json_t *expected = pool_own_json(
        &memory, json_pack("{ss sf sb sb sb sb sI}", "model_type", "gpt2", "layer_norm_epsilon",
                           1e-5, "scale_attn_weights", 1, "scale_attn_by_inverse_layer_idx", 0,
                           "tie_word_embeddings", 1, "add_cross_attention", 0, "n_inner",
                           (json_int_t)4 * config->n_embd));
    const char *key;
    json_t *value;
    json_object_foreach (expected, key, value) {
        const json_t *found = json_object_get(from, key);
        if (!found || json_is_null(found) || json_equal(found, value))
            continue;
        char *texts[] = {json_dumps(found, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)),
                         json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15))};
        problem_set("%s is %s, but this model needs %s", key, texts[0], texts[1]);
        free(texts[0]);
        free(texts[1]);
    }
    pool_free(&memory);
    return !problem_message();
}

static bool read_hugging_face_config(const json_t *from, gpt_config *config)
{
    const char *activation = json_string_value(json_object_get(from, "activation_function"));
    activation = activation ? activation : "gelu_new";
    config->bias = true;
    config->tanh_gelu =
        strcmp(activation, "gelu_new") == 0 || strcmp(activation, "gelu_pytorch_tanh") == 0;
    if (!read_sizes(from, true, config) || !check_variant(from, config))
        return false;
    return config->tanh_gelu || strcmp(activation, "gelu") == 0 ||
           refuse("activation_function is %s, but must be gelu or gelu_new", activation);
}

static bool open_shards(pool *memory, saved_model *saved, const char *model)
{
    json_t *by_tensor = json_object_get(file_read_json(memory, saved->path), "weight_map");
    json_t *seen = pool_own_json(memory, json_object());
    const char **paths = POOL_NEW(memory, const char *, json_object_size(by_tensor));
    const char *tensor;
    json_t *file;
    json_object_foreach (by_tensor, tensor, file) {
        const char *name = json_string_value(file);
        if (!name || strchr(name, '/'))
            return refuse("%s: %s is not in a file beside it", saved->path, tensor);
        if (json_object_get(seen, name))
            continue;
        if (!(paths[json_object_size(seen)] = hub_fetch(memory, model, name)))
            return false;
        json_object_set(seen, name, file);
    }
    if (json_object_size(seen) == 0)
        return refuse("%s lists no tensors", saved->path);
    return open_safetensors(memory, saved, paths, json_object_size(seen));
}

static bool open_hugging_face_weights(pool *memory, saved_model *saved, const char *model)
{
    if (!hub_find(memory, model, "model.safetensors")) {
        if ((saved->path = hub_find(memory, model, "model.safetensors.index.json")))
            return open_shards(memory, saved, model);
        if ((saved->path = hub_find(memory, model, "pytorch_model.bin")))
            return (saved->state_dict = open_archive(memory, saved)) != NULL;
    }
    saved->path = hub_fetch(memory, model, "model.safetensors");
    return saved->path && open_safetensors(memory, saved, &saved->path, 1);
}

static bool open_hugging_face(pool *memory, saved_model *saved, const char *model)
{
    saved->format = FORMAT_HUGGING_FACE;
    saved->facts.best_val_loss = INFINITY;
    const char *path = hub_fetch(memory, model, "config.json");
    const json_t *config = path ? file_read_json(memory, path) : NULL;
    if (!config)
        return false;
    if (!read_hugging_face_config(config, &saved->facts.config))
        return refuse_within("%s", path);
    /* A cache that nanoGPT filled has no tokenizer, and training needs none. */
    bool has_tokenizer =
        hub_find(memory, model, "tokenizer.json") || hub_find(memory, model, "vocab.json");
    if (has_tokenizer ||
        (!path_is_folder(model) && saved->facts.config.vocab_size != GPT2_VOCABULARY)) {
        saved->facts.tokenizer = tokenizer_from_model(memory, model);
        if (!saved->facts.tokenizer)
            return false;
    }
    return open_hugging_face_weights(memory, saved, model);
}

saved_model *saved_open_pretrained(pool *memory, const char *model)
{
    bool has_checkpoint = path_exists(path_join(memory, model, CHECKPOINT_NAME)) ||
                          path_exists(path_join(memory, model, PYTORCH_NAME));
    if (has_checkpoint && !hub_is_gpt2(model))
        return saved_open_checkpoint(memory, model, false);
    if (!hub_is_name(model) && !path_is_folder(model)) {
        problem_set("init_from is '%s', but must be resume, gpt2, gpt2-medium, gpt2-large, "
                    "gpt2-xl, a folder or, to train, scratch",
                    model);
        return NULL;
    }
    saved_model *saved = POOL_NEW(memory, saved_model, 1);
    return open_hugging_face(memory, saved, model) ? saved : NULL;
}

saved_model *saved_open_chosen(pool *memory, const char *init_from, const char *out_dir)
{
    return strcmp(init_from, "resume") == 0 ? saved_open_checkpoint(memory, out_dir, false)
                                            : saved_open_pretrained(memory, init_from);
}

const tokenizer *saved_tokenizer(pool *memory, const saved_model *saved)
{
    const model_facts *facts = &saved->facts;
    if (facts->tokenizer)
        return facts->tokenizer;
    if (facts->config.vocab_size >= GPT2_VOCABULARY && facts->config.vocab_size <= UINT16_MAX)
        return tokenizer_from_model(memory, "gpt2");
    const char *name = json_string_value(json_object_get(facts->settings, "dataset"));
    problem_set("%s has a vocabulary of %" PRId64
                " tokens, which is not GPT-2's, and no data/%s/meta.pkl lists them",
                saved->path, facts->config.vocab_size, name ? name : "NAME");
    return NULL;
}
