/* Tokenizers, and the Hugging Face files that hold them. */
#include "tokenizer/tokenizer.h"

#include "base/unicode.h"
#include "weights/hub.h"

#include <string.h>

#define END_OF_TEXT "<|endoftext|>"

static bool read_table(pool *memory, tokenizer *table)
{
    table->count = (int64_t)json_array_size(table->json);
    table->pieces = POOL_NEW(memory, span, (size_t)table->count);
    table->character_ids = POOL_NEW(memory, int32_t, UNICODE_LIMIT);
    for (int32_t id = 0; id < table->count; id++) {
        const json_t *entry = json_array_get(table->json, (size_t)id);
        if (!json_is_string(entry))
            return refuse("token %d is not a string", id);
        span piece = {(const unsigned char *)json_string_value(entry), json_string_length(entry)};
        table->pieces[id] = piece;
        uint32_t character = 0;
        if (piece.size && utf8_decode(piece.bytes, piece.size, &character) == piece.size)
            table->character_ids[character] = id + 1;
    }
    return true;
}

/* One more than the largest id; 0 with the problem set if the ids are no good. */
static int64_t count_ids(json_t *vocabulary)
{
    int64_t count = 0;
    const char *token;
    json_t *id;
    json_object_foreach (vocabulary, token, id) {
        json_int_t number = json_integer_value(id);
        if (!json_is_integer(id) || number < 0 || number >= MAX_VOCABULARY)
            return refuse("the id of '%s' is not an integer from 0 to %d", token,
                          MAX_VOCABULARY - 1);
        count = number >= count ? number + 1 : count;
    }
    return count ? count : refuse("the vocabulary is empty");
}

static bool read_pairs(pool *memory, tokenizer *result)
{
    json_t *vocabulary = json_object_get(result->json, "vocab");
    result->count = count_ids(vocabulary);
    if (!result->count)
        return false;
    const json_t *end = json_object_get(vocabulary, END_OF_TEXT);
    result->end_of_text = end ? (int32_t)json_integer_value(end) : -1;
    result->pieces = POOL_NEW(memory, span, (size_t)result->count);
    result->rules =
        bpe_new(memory, vocabulary, json_object_get(result->json, "merges"), result->pieces);
    return result->rules;
}

tokenizer *tokenizer_from_json(pool *memory, json_t *json)
{
    tokenizer *result = POOL_NEW(memory, tokenizer, 1);
    *result = (tokenizer){.json = json, .end_of_text = -1};
    return (json_is_array(json) ? read_table(memory, result) : read_pairs(memory, result)) ? result
                                                                                           : NULL;
}

static json_t *table_of_vocabulary(pool *memory, json_t *vocabulary)
{
    json_t *table = pool_own_json(memory, json_array());
    for (int64_t left = count_ids(vocabulary); left > 0; left--)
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
        problem_set("%s is not a byte-level BPE tokenizer of GPT-2's kind", path);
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
        problem_prefix("the tokenizer of %s", model);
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

bool tokenizer_export(const tokenizer *from, const char *folder)
{
    pool memory = {0};
    json_t *document =
        pool_own_json(&memory, from->rules ? pairs_document(from) : table_document(from));
    json_t *config =
        pool_own_json(&memory, json_pack("{ss sb}", "tokenizer_class",
                                         from->rules ? "GPT2Tokenizer" : "PreTrainedTokenizerFast",
                                         "clean_up_tokenization_spaces", 0));
    bool written = file_write_json(path_join(&memory, folder, "tokenizer.json"), document) &&
                   file_write_json(path_join(&memory, folder, "tokenizer_config.json"), config);
    pool_free(&memory);
    return written;
}

bool tokenizer_refuse_character(const tokenizer *table, uint32_t character)
{
    pool memory = {0};
    buffer shown = {.memory = &memory};
    utf8_append(&shown, character < ' ' ? 0x2400 + character : character); /* control pictures */
    problem_set("the character '%s' (U+%04X) is not among the %lld of the vocabulary", shown.bytes,
                character, (long long)table->count);
    pool_free(&memory);
    return false;
}

static bool encode_characters(const tokenizer *table, span text, token_list *out)
{
    for (size_t at = 0; at < text.size;) {
        uint32_t character = 0;
        at += utf8_decode(text.bytes + at, text.size - at, &character);
        if (!table->character_ids[character])
            return tokenizer_refuse_character(table, character);
        token_list_add(out, table->character_ids[character] - 1);
    }
    return true;
}

bool tokenizer_encode(const tokenizer *with, const char *text, token_list *out)
{
    if (!utf8_is_valid(text, strlen(text)))
        return refuse("the text is not UTF-8");
    if (!with->rules)
        return encode_characters(with, (span){(const unsigned char *)text, strlen(text)}, out);
    bpe_encoder *encoder = bpe_encoder_new(out->memory, with->rules);
    for (;;) {
        const char *end = with->end_of_text < 0 ? NULL : strstr(text, END_OF_TEXT);
        span plain = {(const unsigned char *)text, end ? (size_t)(end - text) : strlen(text)};
        if (!bpe_encode(encoder, plain, out))
            return refuse("out of memory in the tokenizer");
        if (!end)
            return true;
        token_list_add(out, with->end_of_text);
        text = end + strlen(END_OF_TEXT);
    }
}

int64_t tokenizer_difference(const tokenizer *a, const tokenizer *b)
{
    int64_t shared = a->count < b->count ? a->count : b->count;
    for (int64_t id = 0; id < shared; id++) {
        size_t size = a->pieces[id].size;
        if (size != b->pieces[id].size ||
            (size && memcmp(a->pieces[id].bytes, b->pieces[id].bytes, size) != 0))
            return id;
    }
    return a->count == b->count ? -1 : shared;
}
