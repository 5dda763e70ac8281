/* GPT-2's byte-pair encoding: a pattern cuts text into words, and each word's bytes are merged
 * pair by pair, the earliest-learned pair first. */
#pragma once

#include "apps/common/files.h"
#include "apps/common/json.h"

typedef struct {
    pool *memory;
    int32_t *ids;
    size_t count, capacity;
} token_list;
void token_list_add(token_list *list, int32_t id);

typedef struct bpe bpe;
/* From the "vocab" and "merges" of a tokenizer.json. Fills in each id's bytes; NULL on failure. */
bpe *bpe_new(pool *memory, json_t *vocabulary, const json_t *merges, span *pieces);

/* The scratch space of one thread. */
typedef struct bpe_encoder bpe_encoder;
bpe_encoder *bpe_encoder_new(pool *memory, const bpe *rules);
/* `source` must be valid UTF-8. False only if the pattern ran out of memory. */
bool bpe_encode(bpe_encoder *encoder, span source, token_list *out);

/* Whether a word always ends between these two bytes, so that the sides may be encoded apart. */
bool bpe_is_boundary(unsigned char before, unsigned char after);
