/* Builds a tokenizer from its JSON, and refuses every part of it that is not honoured. */
#include "apps/lm/tokenizer/description.h"

#include "apps/common/unicode.h"

#include <string.h>

static bool is_type(const json_t *stage, const char *type)
{
    return strcmp(json_string_at(stage, "type", ""), type) == 0;
}

static bool is_absent(const json_t *stage)
{
    return !stage || json_is_null(stage);
}

/* A Sequence of one stage is that stage. */
static const json_t *unwrapped(const json_t *stage, const char *list_key)
{
    const json_t *parts = json_object_get(stage, list_key);
    return json_array_size(parts) == 1 ? unwrapped(json_array_get(parts, 0), list_key) : stage;
}

static bool refuse_stage(pool *memory, const char *key, const json_t *stage, const char *supported)
{
    return refuse(memory->error, "the %s %.300s is not supported; %s", key,
                  json_shown(memory, stage), supported);
}

static bool read_id(pool *memory, const char *token, const json_t *id, tokenizer *result)
{
    json_int_t number = json_integer_value(id);
    if (!token || !json_is_integer(id) || number < 0 || number >= MAX_VOCABULARY)
        return refuse(memory->error, "the id of '%s' is not an integer from 0 to %d",
                      token ? token : "", MAX_VOCABULARY - 1);
    result->count = number >= result->count ? number + 1 : result->count;
    return true;
}

static bool count_ids(pool *memory, json_t *vocabulary, const json_t *added, tokenizer *result)
{
    const char *token;
    json_t *id;
    json_object_foreach (vocabulary, token, id)
        if (!read_id(memory, token, id, result))
            return false;
    if (result->count == 0)
        return refuse(memory->error, "the vocabulary is empty");
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *entry = json_array_get(added, i);
        if (!read_id(memory, json_string_at(entry, "content", NULL), json_object_get(entry, "id"),
                     result))
            return false;
    }
    result->pieces = POOL_NEW(memory, span, result->count);
    return true;
}

static void index_characters(pool *memory, tokenizer *table)
{
    table->character_ids = POOL_NEW(memory, int32_t, UNICODE_LIMIT);
    for (int32_t id = 0; id < table->count; id++) {
        span piece = table->pieces[id];
        uint32_t character = 0;
        if (piece.size && utf8_decode(piece.bytes, piece.size, &character) == piece.size)
            table->character_ids[character] = id + 1;
    }
}

static bool read_plain_table(pool *memory, tokenizer *table)
{
    table->count = (int64_t)json_array_size(table->json);
    table->pieces = POOL_NEW(memory, span, table->count);
    for (int32_t id = 0; id < table->count; id++) {
        const json_t *entry = json_array_get(table->json, (size_t)id);
        if (!json_is_string(entry))
            return refuse(memory->error, "token %d is not a string", id);
        table->pieces[id] = json_bytes(memory, json_string_value(entry), json_string_length(entry));
        if (strcmp(json_string_value(entry), END_OF_TEXT) == 0)
            table->end_of_text = id;
    }
    index_characters(memory, table);
    return true;
}

static bool check_model(pool *memory, const json_t *model, bool is_table)
{
    /* A table has no unknown tokens to fall back from: it refuses the character instead. */
    const char *const keys[] = {"dropout", "continuing_subword_prefix", "end_of_word_suffix",
                                is_table ? "merges" : "", is_table ? "ignore_merges" : ""};
    const char *type = json_string_at(model, "type", "BPE");
    if (strcmp(type, "BPE") != 0)
        return refuse(memory->error, "the model is %s, and only BPE is supported", type);
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (json_is_truthy(json_object_get(model, keys[i])))
            return refuse(memory->error, "%s is set, which is not supported%s", keys[i],
                          is_table ? " without ByteLevel or byte_fallback" : "");
    return true;
}

/* ByteLevel and Metaspace rewrite the text, so they can only come last, and add a space only if no
 * other stage has cut it. */
static bool read_pre_tokenizer(pool *memory, const json_t *stage, tokenizer *result,
                               splitter *words, bool *is_byte_level)
{
    if (is_absent(stage))
        return true;
    if (is_type(stage, "Sequence")) {
        const json_t *parts = json_object_get(stage, "pretokenizers");
        for (size_t i = 0; i < json_array_size(parts); i++)
            if (!read_pre_tokenizer(memory, json_array_get(parts, i), result, words, is_byte_level))
                return false;
        return true;
    }
    if (*is_byte_level || result->writes_space_sign)
        return refuse_stage(memory, "pre_tokenizer", stage,
                            "none may follow ByteLevel or Metaspace");
    *is_byte_level = is_type(stage, "ByteLevel");
    result->writes_space_sign = is_type(stage, "Metaspace");
    result->adds_space = json_is_true(json_object_get(stage, "add_prefix_space"));
    if (result->writes_space_sign) {
        const char *scheme = json_string_at(stage, "prepend_scheme", "always");
        result->adds_space = strcmp(scheme, "never") != 0 &&
                             !json_is_false(json_object_get(stage, "add_prefix_space"));
        result->only_first_space = strcmp(scheme, "first") == 0;
        if (strcmp(json_string_at(stage, "replacement", ""), SPACE_SIGN) != 0)
            return refuse_stage(memory, "pre_tokenizer", stage, "the replacement must be U+2581");
    }
    if (words->rules.count && (result->adds_space || result->writes_space_sign))
        return refuse_stage(memory, "pre_tokenizer", stage, "it must then be the only one");
    return splitter_add(memory, words, stage);
}

/* SentencePiece's decoder, with or without its last step, which drops a text's first space. */
static bool read_fallback_decoder(pool *memory, const json_t *decoder, tokenizer *result)
{
    json_t *usual = pool_own_json(
        memory, json_pack("[{ss s{ss} ss} {ss} {ss} {ss ss si si}]", "type", "Replace", "pattern",
                          "String", SPACE_SIGN, "content", " ", "type", "ByteFallback", "type",
                          "Fuse", "type", "Strip", "content", " ", "start", 1, "stop", 0));
    const json_t *steps = json_object_get(decoder, "decoders");
    result->drops_first_space = json_equal(steps, usual);
    json_array_remove(usual, json_array_size(usual) - 1);
    return is_absent(decoder) || result->drops_first_space || json_equal(steps, usual) ||
           refuse_stage(memory, "decoder", decoder,
                        "only Replace, ByteFallback, Fuse and Strip are");
}

static bool read_model(pool *memory, const json_t *document, tokenizer *result)
{
    const json_t *model = json_object_get(document, "model");
    const json_t *stages = json_object_get(document, "pre_tokenizer");
    const json_t *decoder = unwrapped(json_object_get(document, "decoder"), "decoders");
    json_t *vocabulary = json_object_get(model, "vocab");
    splitter words = {0};
    bool is_byte_level = false;
    if (!read_pre_tokenizer(memory, stages, result, &words, &is_byte_level))
        return false;
    bool falls_back = !is_byte_level && json_is_true(json_object_get(model, "byte_fallback"));
    bool is_table = !is_byte_level && !falls_back;
    if (is_table && !is_absent(stages))
        return refuse_stage(memory, "pre_tokenizer", stages, "it needs ByteLevel or byte_fallback");
    if (!check_model(memory, model, is_table) ||
        (falls_back && !read_fallback_decoder(memory, decoder, result)))
        return false;
    if (!falls_back && !is_absent(decoder) && !is_type(decoder, is_table ? "Fuse" : "ByteLevel"))
        return refuse_stage(memory, "decoder", decoder,
                            is_table ? "only Fuse is" : "only ByteLevel is");
    if (!count_ids(memory, vocabulary, json_object_get(document, "added_tokens"), result))
        return false;
    if (is_table) {
        const char *token;
        json_t *id;
        json_object_foreach (vocabulary, token, id)
            result->pieces[json_integer_value(id)] = json_bytes(memory, token, strlen(token));
        index_characters(memory, result);
        return true;
    }
    result->rules = bpe_new(memory, model, &words, is_byte_level, result->pieces);
    return result->rules != NULL;
}

static void read_added_tokens(pool *memory, const json_t *document, tokenizer *result)
{
    const json_t *added = json_object_get(document, "added_tokens");
    const json_t *config = json_object_get(document, TOKENIZER_CONFIG_KEY);
    const json_t *end = json_object_get(config, "eos_token");
    const char *end_name = end ? token_content(end) : END_OF_TEXT;
    bool splits_special = json_is_true(json_object_get(config, "split_special_tokens"));
    result->is_special = POOL_NEW(memory, bool, result->count);
    result->special.beginnings.memory = &memory->arena;
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *entry = json_array_get(added, i);
        const char *name = json_string_at(entry, "content", "");
        span content = json_bytes(memory, name, strlen(name));
        int32_t id = (int32_t)json_integer_value(json_object_get(entry, "id"));
        bool is_special = json_is_true(json_object_get(entry, "special"));
        bool is_normalized = json_is_true(json_object_get(entry, "normalized"));
        if (is_special || !result->pieces[id].bytes) /* else merging may give this id too */
            result->pieces[id] = content;
        if (strcmp(name, end_name) == 0)
            result->end_of_text = id;
        result->is_special[id] = is_special;
        if (is_special)
            added_tokens_add(&result->special, entry, content);
        if (!is_special || !splits_special)
            added_tokens_add(&result->added[is_normalized], entry,
                             is_normalized ? normalize(&result->normalizer, content, false, memory)
                                           : content);
    }
}

static bool add_to_frame(pool *memory, const json_t *id, const tokenizer *result, token_list *side)
{
    json_int_t number = json_integer_value(id);
    token_list_add(side, (int32_t)number);
    return (json_is_integer(id) && number >= 0 && number < result->count) ||
           refuse(memory->error, "the post_processor adds the id %s, which the vocabulary lacks",
                  json_shown(memory, id));
}

static bool read_template(pool *memory, const json_t *stage, tokenizer *result)
{
    const json_t *parts = json_object_get(stage, "single");
    int texts = 0;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const char *name =
            json_string_at(json_object_get(json_array_get(parts, i), "SpecialToken"), "id", NULL);
        const json_t *ids =
            json_object_get(json_object_get(json_object_get(stage, "special_tokens"), name), "ids");
        texts += !name;
        for (size_t j = 0; j < json_array_size(ids); j++)
            if (!add_to_frame(memory, json_array_get(ids, j), result,
                              texts ? &result->after_prompt : &result->before_prompt))
                return false;
    }
    return texts == 1 ||
           refuse_stage(memory, "post_processor", stage, "it must hold the text once");
}

static bool read_post_processor(pool *memory, const json_t *stage, tokenizer *result)
{
    if (is_absent(stage) || is_type(stage, "ByteLevel")) /* which changes only offsets */
        return true;
    if (is_type(stage, "Sequence")) {
        const json_t *parts = json_object_get(stage, "processors");
        for (size_t i = 0; i < json_array_size(parts); i++)
            if (!read_post_processor(memory, json_array_get(parts, i), result))
                return false;
        return true;
    }
    if (result->before_prompt.count || result->after_prompt.count)
        return refuse_stage(memory, "post_processor", stage, "only one may add tokens");
    if (is_type(stage, "TemplateProcessing"))
        return read_template(memory, stage, result);
    if (!is_type(stage, "RobertaProcessing") && !is_type(stage, "BertProcessing"))
        return refuse_stage(memory, "post_processor", stage,
                            "ByteLevel and TemplateProcessing are");
    return add_to_frame(memory, json_array_get(json_object_get(stage, "cls"), 1), result,
                        &result->before_prompt) &&
           add_to_frame(memory, json_array_get(json_object_get(stage, "sep"), 1), result,
                        &result->after_prompt);
}

json_t *gpt2_document(pool *memory, json_t *model)
{
    json_t *bytes =
        json_pack("{ss sb sb}", "type", "ByteLevel", "add_prefix_space", 0, "trim_offsets", 1);
    json_object_set_new(model, "type", json_string("BPE"));
    return pool_own_json(memory,
                         json_pack("{ss s[] so so sO}", "version", "1.0", "added_tokens", "decoder",
                                   json_copy(bytes), "pre_tokenizer", bytes, "model", model));
}

const char *token_content(const json_t *token)
{
    return json_is_string(token) ? json_string_value(token) : json_string_at(token, "content", "");
}

json_t *added_token_entry(const char *content, json_int_t id, bool is_special)
{
    return json_pack("{sI ss sb sb sb sb sb}", "id", id, "content", content, "single_word", 0,
                     "lstrip", 0, "rstrip", 0, "normalized", !is_special, "special", is_special);
}

/* Checkpoints of version 1 keep only the model, with the added tokens in its vocabulary. */
static json_t *document_of_model(pool *memory, json_t *model)
{
    json_t *document = gpt2_document(memory, model);
    const json_t *end = json_object_get(json_object_get(model, "vocab"), END_OF_TEXT);
    if (end)
        json_array_append_new(json_object_get(document, "added_tokens"),
                              added_token_entry(END_OF_TEXT, json_integer_value(end), true));
    return document;
}

tokenizer *tokenizer_from_json(pool *memory, json_t *json)
{
    tokenizer *result = POOL_NEW(memory, tokenizer, 1);
    result->json = json_object_get(json, "vocab") ? document_of_model(memory, json) : json;
    result->end_of_text = -1;
    result->added[0].beginnings.memory = result->added[1].beginnings.memory = &memory->arena;
    result->before_prompt.memory = result->after_prompt.memory = memory;
    if (json_is_array(json))
        return read_plain_table(memory, result) ? result : NULL;
    const json_t *document = result->json;
    if (!normalizer_read(memory, json_object_get(document, "normalizer"), &result->normalizer) ||
        !read_model(memory, document, result))
        return NULL;
    read_added_tokens(memory, document, result);
    return read_post_processor(memory, json_object_get(document, "post_processor"), result) ? result
                                                                                            : NULL;
}
