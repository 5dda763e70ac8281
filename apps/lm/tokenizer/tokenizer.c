/* Builds a tokenizer from what a checkpoint keeps of it, and encodes text. */
#include "apps/lm/tokenizer/tokenizer.h"

#include "apps/common/unicode.h"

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
            return refuse(memory->error, "token %d is not a string", id);
        span piece = {(const unsigned char *)json_string_value(entry), json_string_length(entry)};
        table->pieces[id] = piece;
        uint32_t character = 0;
        if (piece.size && utf8_decode(piece.bytes, piece.size, &character) == piece.size)
            table->character_ids[character] = id + 1;
    }
    return true;
}

int64_t vocabulary_size(json_t *vocabulary, error_slot *error)
{
    int64_t count = 0;
    const char *token;
    json_t *id;
    json_object_foreach (vocabulary, token, id) {
        json_int_t number = json_integer_value(id);
        if (!json_is_integer(id) || number < 0 || number >= MAX_VOCABULARY)
            return refuse(error, "the id of '%s' is not an integer from 0 to %d", token,
                          MAX_VOCABULARY - 1);
        count = number >= count ? number + 1 : count;
    }
    return count ? count : refuse(error, "the vocabulary is empty");
}

static bool read_pairs(pool *memory, tokenizer *result)
{
    json_t *vocabulary = json_object_get(result->json, "vocab");
    result->count = vocabulary_size(vocabulary, memory->error);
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

bool tokenizer_refuse_character(pool *memory, const tokenizer *table, uint32_t character)
{
    text shown = {.memory = &memory->arena};
    utf8_append(&shown, character < ' ' ? 0x2400 + character : character); /* control pictures */
    return refuse(memory->error,
                  "the character '%s' (U+%04X) is not among the %lld of the vocabulary", shown.data,
                  character, (long long)table->count);
}

static bool encode_characters(const tokenizer *table, span source, token_list *out)
{
    for (size_t at = 0; at < source.size;) {
        uint32_t character = 0;
        at += utf8_decode(source.bytes + at, source.size - at, &character);
        if (!table->character_ids[character])
            return tokenizer_refuse_character(out->memory, table, character);
        token_list_add(out, table->character_ids[character] - 1);
    }
    return true;
}

bool tokenizer_encode(const tokenizer *with, const char *source, token_list *out)
{
    if (!utf8_is_valid(source, strlen(source)))
        return refuse(out->memory->error, "the text is not UTF-8");
    if (!with->rules)
        return encode_characters(with, (span){(const unsigned char *)source, strlen(source)}, out);
    bpe_encoder *encoder = bpe_encoder_new(out->memory, with->rules);
    for (;;) {
        const char *end = with->end_of_text < 0 ? NULL : strstr(source, END_OF_TEXT);
        span plain = {(const unsigned char *)source, end ? (size_t)(end - source) : strlen(source)};
        if (!bpe_encode(encoder, plain, out))
            return false;
        if (!end)
            return true;
        token_list_add(out, with->end_of_text);
        source = end + strlen(END_OF_TEXT);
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
