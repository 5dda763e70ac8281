/* `transformers` spreads a tokenizer over several files. This folds them into one tokenizer.json.
 */
#include "apps/lm/tokenizer/files.h"

#include "apps/common/unicode.h"
#include "apps/lm/tokenizer/description.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_TEXT_BYTES = 256 << 20 };

typedef struct {
    pool *memory;
    json_t *document, *config;
    json_t *added_by_content;
} folding;

/* An empty object if the model lacks the file, or on failure. */
static json_t *read_optional(pool *memory, hub_model *model, const char *file)
{
    const char *path = hub_find(model, file);
    json_t *json = path ? file_read_json(memory, path) : NULL;
    if (json && !json_is_object(json))
        refuse(memory->error, "%s is not a JSON object", path);
    return json_is_object(json) ? json : pool_own_json(memory, json_object());
}

/* Without a class, a GPT-2's tokenizer is GPT2Tokenizer. */
static bool has_gpt2_class(const json_t *config)
{
    const char *name = json_string_at(config, "tokenizer_class", "GPT2Tokenizer");
    return strcmp(name, "GPT2Tokenizer") == 0 || strcmp(name, "GPT2TokenizerFast") == 0;
}

static json_t *read_two_files(pool *memory, hub_model *model, const json_t *config)
{
    if (!has_gpt2_class(config)) {
        refuse(memory->error, "tokenizer_class is %s, which needs a tokenizer.json",
               json_string_at(config, "tokenizer_class", ""));
        return NULL;
    }
    const char *vocabulary_path = hub_fetch(model, "vocab.json");
    const char *merges_path = vocabulary_path ? hub_fetch(model, "merges.txt") : NULL;
    json_t *vocabulary = merges_path ? file_read_json(memory, vocabulary_path) : NULL;
    const char *line = vocabulary ? textfile_read(memory, merges_path, MAX_TEXT_BYTES) : NULL;
    if (line && !line[0])
        refuse(memory->error, "%s is empty", merges_path);
    if (!line || !line[0])
        return NULL;
    json_t *merges = json_array();
    for (size_t length; *line; line += length + (line[length] == '\n')) {
        length = strcspn(line, "\n");
        size_t kept = length; /* a token spells its spaces otherwise */
        while (kept && (line[kept - 1] == ' ' || line[kept - 1] == '\t'))
            kept--;
        if (kept && strncmp(line, "#version", strlen("#version")) != 0)
            json_array_append_new(merges, json_stringn(line, kept));
    }
    return gpt2_document(
        memory, pool_own_json(memory, json_pack("{sOso}", "vocab", vocabulary, "merges", merges)));
}

static json_t *vocabulary_of(const folding *job)
{
    return json_object_get(json_object_get(job->document, "model"), "vocab");
}

/* `token` is its content, or an object with that and its flags. It replaces an earlier one of the
 * same content. The id only gives its place among the others. */
static json_t *add_token(const folding *job, json_t *token, json_int_t id, bool is_special)
{
    is_special |= json_is_true(json_object_get(token, "special"));
    json_t *entry = added_token_entry(token_content(token), id, is_special);
    json_object_update_existing(entry, token);
    json_object_set_new(job->added_by_content, token_content(token), entry);
    return entry;
}

/* Marks a token that the config names, or each in a list or an object of them, as special. */
static void add_special(const folding *job, json_t *named)
{
    const char *content = token_content(named);
    if (content[0]) {
        json_t *entry = json_object_get(job->added_by_content, content);
        json_object_set_new(
            entry ? entry
                  : add_token(job, named,
                              MAX_VOCABULARY + (json_int_t)json_object_size(job->added_by_content),
                              true),
            "special", json_true());
        return;
    }
    const char *key;
    json_t *each;
    json_object_foreach (named, key, each)
        add_special(job, each);
    for (size_t i = 0; i < json_array_size(named); i++)
        add_special(job, json_array_get(named, i));
}

static int compare_ids(const void *left, const void *right)
{
    json_int_t a = json_integer_value(json_object_get(*(json_t *const *)left, "id"));
    json_int_t b = json_integer_value(json_object_get(*(json_t *const *)right, "id"));
    return (a > b) - (a < b);
}

/* Whatever the files say, the tokenizers library gives an added token the vocabulary's id for it,
 * or else the next that is free. Those are the ids that the model has learnt. */
static json_t *numbered_tokens(const folding *job)
{
    const char *key;
    json_t *value;
    json_int_t next = 0;
    json_object_foreach (vocabulary_of(job), key, value)
        if (json_integer_value(value) >= next && json_integer_value(value) < MAX_VOCABULARY)
            next = json_integer_value(value) + 1;
    json_t **entries = POOL_NEW(job->memory, json_t *, json_object_size(job->added_by_content));
    size_t count = 0;
    json_object_foreach (job->added_by_content, key, value)
        if (key[0])
            entries[count++] = value;
    qsort((void *)entries, count, sizeof *entries, compare_ids);
    json_t *all = json_array();
    for (size_t i = 0; i < count; i++) {
        const json_t *known = json_object_get(vocabulary_of(job), token_content(entries[i]));
        json_object_set_new(entries[i], "id",
                            json_integer(known ? json_integer_value(known) : next++));
        json_array_append(all, entries[i]);
    }
    return all;
}

static void fold_added_tokens(const folding *job, json_t *by_content)
{
    static const char *const special_keys[] = {
        "bos_token",           "eos_token", "unk_token",  "sep_token",
        "pad_token",           "cls_token", "mask_token", "additional_special_tokens",
        "extra_special_tokens"};
    enum { GPT2_DEFAULTS = 3 };
    const char *key;
    json_t *value;
    json_object_foreach (by_content, key, value)
        add_token(job, pool_own_json(job->memory, json_string(key)), json_integer_value(value),
                  false);
    const json_t *listed = json_object_get(job->document, "added_tokens");
    for (size_t i = 0; i < json_array_size(listed); i++)
        add_token(job, json_array_get(listed, i), (json_int_t)i, false);
    json_object_foreach (json_object_get(job->config, "added_tokens_decoder"), key, value)
        add_token(job, value, strtoll(key, NULL, 10), false);
    json_object_del(job->config, "added_tokens_decoder");

    bool has_defaults =
        has_gpt2_class(job->config) && (json_object_get(vocabulary_of(job), END_OF_TEXT) ||
                                        json_object_get(job->added_by_content, END_OF_TEXT));
    for (int i = 0; i < COUNT_OF(special_keys); i++) {
        if (has_defaults && i < GPT2_DEFAULTS && !json_object_get(job->config, special_keys[i]))
            json_object_set_new(job->config, special_keys[i], json_string(END_OF_TEXT));
        add_special(job, json_object_get(job->config, special_keys[i]));
    }
    json_object_set_new(job->document, "added_tokens", numbered_tokens(job));
}

/* Adds the token that the config names under `key` to a template, if `flag` asks for it. */
static void add_to_template(const folding *job, json_t *stage, const char *flag, const char *key)
{
    const json_t *named = json_object_get(job->config, key);
    const char *content = token_content(named);
    json_t *id = json_object_get(json_object_get(job->added_by_content, content), "id");
    if (!id || !json_is_true(json_object_get(job->config, flag)))
        return;
    json_array_append_new(json_object_get(stage, "single"),
                          json_pack("{s{ss si}}", "SpecialToken", "id", content, "type_id", 0));
    json_object_set_new(json_object_get(stage, "special_tokens"), content,
                        json_pack("{ss s[O] s[s]}", "id", content, "ids", id, "tokens", content));
}

/* add_bos_token and add_eos_token count unless a post-processor already adds tokens. */
static void fold_template(const folding *job)
{
    const char *type =
        json_string_at(json_object_get(job->document, "post_processor"), "type", "ByteLevel");
    json_t *stage =
        pool_own_json(job->memory, json_pack("{ss s[] s[{s{ss si}} {s{ss si}}] s{}}", "type",
                                             "TemplateProcessing", "single", "pair", "Sequence",
                                             "id", "A", "type_id", 0, "Sequence", "id", "B",
                                             "type_id", 1, "special_tokens"));
    json_t *single = json_object_get(stage, "single");
    add_to_template(job, stage, "add_bos_token", "bos_token");
    json_array_append(single, json_array_get(json_object_get(stage, "pair"), 0));
    add_to_template(job, stage, "add_eos_token", "eos_token");
    if (json_array_size(single) > 1 && strcmp(type, "ByteLevel") == 0)
        json_object_set(job->document, "post_processor", stage);
}

/* GPT-2's class puts the config's word in place of tokenizer.json's. In a whole model, as against a
 * lone tokenizer.json, a config that is silent says no. */
static void fold_prefix_space(const folding *job, hub_model *model)
{
    const char *key = "add_prefix_space";
    json_t *stage = json_object_get(job->document, "pre_tokenizer");
    json_t *given = json_object_get(job->config, key);
    if (!has_gpt2_class(job->config))
        return;
    if (json_is_boolean(given))
        json_object_set(stage, key, given);
    else if (json_is_true(json_object_get(stage, key)) && hub_find(model, "config.json"))
        json_object_set_new(stage, key, json_false());
}

static json_t *read_config(pool *memory, hub_model *model)
{
    json_t *config = read_optional(memory, model, "tokenizer_config.json");
    if (!json_object_get(config, "added_tokens_decoder")) /* which replaced this file */
        json_object_update(config, read_optional(memory, model, "special_tokens_map.json"));
    const char *path = hub_find(model, "chat_template.jinja");
    const char *chat_template = path ? textfile_read(memory, path, MAX_TEXT_BYTES) : NULL;
    if (chat_template)
        json_object_set_new(config, "chat_template", json_string(chat_template));
    if (json_object_get(config, "auto_map"))
        refuse(memory->error, "auto_map names code of its own, which is never run");
    return config;
}

static json_t *read_files(pool *memory, hub_model *model)
{
    static const char *const files[] = {"tokenizer.json", "vocab.json"};
    const char *path = hub_find(model, files[0]);
    if (!path && !hub_find(model, files[1]))
        return NULL;
    folding job = {memory, .config = read_config(memory, model),
                   .added_by_content = pool_own_json(memory, json_object())};
    json_t *by_content = json_object_get(job.config, "added_tokens_decoder")
                             ? NULL
                             : read_optional(memory, model, "added_tokens.json");
    job.document =
        path ? read_optional(memory, model, files[0]) : read_two_files(memory, model, job.config);
    if (!error_ok(memory->error))
        return NULL;
    fold_prefix_space(&job, model);
    fold_added_tokens(&job, by_content);
    fold_template(&job);
    json_object_set(job.document, TOKENIZER_CONFIG_KEY, job.config);
    return job.document;
}

tokenizer *tokenizer_from_files(pool *memory, hub_model *model)
{
    json_t *document = read_files(memory, model);
    tokenizer *result = document ? tokenizer_from_json(memory, document) : NULL;
    if (!error_ok(memory->error))
        error_prefix(memory->error, "the tokenizer of %s", hub_name(model));
    return result;
}

tokenizer *tokenizer_from_model(pool *memory, const char *name)
{
    hub_model *model = hub_open(memory, name);
    tokenizer *result = model ? tokenizer_from_files(memory, model) : NULL;
    if (!result && error_ok(memory->error) && !hub_fetch(model, "tokenizer.json"))
        error_prefix(memory->error, "the tokenizer of %s", name);
    return result;
}
