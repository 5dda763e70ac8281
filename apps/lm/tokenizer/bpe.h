/* Byte-pair encoding: text is cut into words, and each word's bytes or characters are merged pair
 * by pair, the earliest-learned pair first. */
#pragma once

#include "apps/lm/tokenizer/splitter.h"

typedef struct {
    pool *memory;
    int32_t *ids;
    size_t count, capacity;
} token_list;
void token_list_add(token_list *list, int32_t id);
void token_list_extend(token_list *list, const token_list *more);
bool token_list_has(const token_list *list, int32_t id);

typedef struct bpe bpe;
/* From the "model" of a tokenizer.json. Unless it `is_byte_level` it merges characters, as
 * SentencePiece does, and falls back on bytes. Fills in each id's bytes; NULL on failure. */
bpe *bpe_new(pool *memory, const json_t *model, const splitter *words, bool is_byte_level,
             span *pieces);

/* Whether it cuts a text by GPT-2's pattern alone, and merges every word from its bytes. */
bool bpe_works_as_gpt2(const bpe *rules);

/* The scratch space of one thread. */
typedef struct bpe_encoder bpe_encoder;
bpe_encoder *bpe_encoder_new(pool *memory, const bpe *rules);
/* `source` must be valid UTF-8. False only if the pattern met one of PCRE2's limits. */
bool bpe_encode(bpe_encoder *encoder, span source, token_list *out);

/* Whether a word always ends between these two bytes, so that the sides may be encoded apart. */
bool bpe_is_boundary(const bpe *rules, unsigned char before, unsigned char after);
