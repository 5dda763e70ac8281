/* Reads and writes the tokenizer files of a Hugging Face model. */
#include "apps/lm/tokenizer/files.h"

#include "apps/common/unicode.h"
#include "apps/lm/hub/hub.h"

#include <string.h>

static json_t *table_of_vocabulary(pool *memory, json_t *vocabulary)
{
    json_t *table = pool_own_json(memory, json_array());
    for (int64_t left = vocabulary_size(vocabulary, memory->error); left > 0; left--)
        json_array_append_new(table, json_string(""));
    if (json_array_size(table) == 0)
        return NULL;
    const char *token;
    json_t *id;
    json_object_foreach (vocabulary, token, id)
        json_array_set_new(table, (size_t)json_integer_value(id), json_string(token));
    return table;
}

static json_t *read_single_file(pool *memory, const char *path)
{
    json_t *document = file_read_json(memory, path);
    json_t *model = json_object_get(document, "model");
    json_t *vocabulary = json_object_get(model, "vocab");
    json_t *merges = json_object_get(model, "merges");
    const json_t *splitter = json_object_get(document, "pre_tokenizer");
    const char *type = json_string_value(json_object_get(splitter, "type"));
    const json_t *added = json_object_get(document, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *token = json_array_get(added, i);
        json_object_set(vocabulary, json_string_value(json_object_get(token, "content")),
                        json_object_get(token, "id"));
    }
    if (vocabulary && !type && json_array_size(merges) == 0)
        return table_of_vocabulary(memory, vocabulary);
    if (!vocabulary || !merges || !type || strcmp(type, "ByteLevel") != 0 ||
        json_is_true(json_object_get(splitter, "add_prefix_space"))) {
        refuse(memory->error, "%s is not a byte-level BPE tokenizer of GPT-2's kind", path);
        return NULL;
    }
    return pool_own_json(memory, json_pack("{sOsO}", "vocab", vocabulary, "merges", merges));
}

static json_t *read_two_files(pool *memory, const char *vocabulary_path, const char *merges_path)
{
    json_t *vocabulary = file_read_json(memory, vocabulary_path);
    const char *line = vocabulary ? textfile_read(memory, merges_path, (size_t)256 << 20) : NULL;
    if (!line)
        return NULL;
    json_t *merges = json_array();
    for (size_t length; *line; line += length + (line[length] == '\n')) {
        length = strcspn(line, "\n");
        if (length && strncmp(line, "#version", strlen("#version")) != 0)
            json_array_append_new(merges, json_stringn(line, length));
    }
    return pool_own_json(memory, json_pack("{sOso}", "vocab", vocabulary, "merges", merges));
}

tokenizer *tokenizer_from_model(pool *memory, const char *model)
{
    const char *vocabulary = hub_find(memory, model, "vocab.json");
    const char *merges = hub_find(memory, model, "merges.txt");
    json_t *json = NULL;
    if (vocabulary && merges && !hub_find(memory, model, "tokenizer.json")) {
        json = read_two_files(memory, vocabulary, merges);
    } else {
        const char *path = hub_fetch(memory, model, "tokenizer.json");
        json = path ? read_single_file(memory, path) : NULL;
    }
    tokenizer *result = json ? tokenizer_from_json(memory, json) : NULL;
    if (!result)
        refuse_within(memory->error, "the tokenizer of %s", model);
    return result;
}

/* A table is a BPE model with no merges and no splitting into words. */
static json_t *table_document(const tokenizer *table)
{
    json_t *vocabulary = json_object();
    for (int64_t id = 0; id < table->count; id++)
        json_object_set_new(vocabulary, (const char *)table->pieces[id].bytes, json_integer(id));
    return json_pack("{ss s[] sn s{ss} s{ss so s[]}}", "version", "1.0", "added_tokens",
                     "pre_tokenizer", "decoder", "type", "Fuse", "model", "type", "BPE", "vocab",
                     vocabulary, "merges");
}

static json_t *pairs_document(const tokenizer *from)
{
    json_t *bytes =
        json_pack("{ss sb sb}", "type", "ByteLevel", "add_prefix_space", 0, "trim_offsets", 1);
    return json_pack("{ss s[] sO so s{ss sO sO}}", "version", "1.0", "added_tokens",
                     "pre_tokenizer", bytes, "decoder", bytes, "model", "type", "BPE", "vocab",
                     json_object_get(from->json, "vocab"), "merges",
                     json_object_get(from->json, "merges"));
}

bool tokenizer_export(const pool *owner, const tokenizer *from, const char *folder)
{
    pool memory = pool_beside(owner);
    json_t *document =
        pool_own_json(&memory, from->rules ? pairs_document(from) : table_document(from));
    json_t *config =
        pool_own_json(&memory, json_pack("{ss sb}", "tokenizer_class",
                                         from->rules ? "GPT2Tokenizer" : "PreTrainedTokenizerFast",
                                         "clean_up_tokenization_spaces", 0));
    bool written =
        file_write_json(&memory, path_join(&memory, folder, "tokenizer.json"), document) &&
        file_write_json(&memory, path_join(&memory, folder, "tokenizer_config.json"), config);
    pool_free(&memory);
    return written;
}
