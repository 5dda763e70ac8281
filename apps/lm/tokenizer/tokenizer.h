/* Text to token ids and back: by a table of characters, or by byte-pair encoding. A constructor
 * that fails gives NULL. */
#pragma once

#include "apps/lm/tokenizer/bpe.h"

enum { GPT2_VOCABULARY = 50257, MAX_VOCABULARY = 1 << 24 };

typedef struct {
    int64_t count;
    span *pieces;           /* each id's bytes */
    int32_t *character_ids; /* for a table: each code point's id plus one, or 0 */
    const bpe *rules;       /* NULL for a table */
    int32_t end_of_text;    /* or -1 */
    /* What a checkpoint keeps: an array of strings for a table, else {"vocab", "merges"}. */
    json_t *json;
} tokenizer;

/* `json` must last as long as the pool. */
tokenizer *tokenizer_from_json(pool *memory, json_t *json);
/* One more than the largest id in an object of tokens and ids; 0 on failure. */
int64_t vocabulary_size(json_t *vocabulary, error_slot *error);

/* Encodes a prompt; "<|endoftext|>" in it is that one token. */
bool tokenizer_encode(const tokenizer *with, const char *source, token_list *out);
/* The first id that the two read differently, or -1. */
int64_t tokenizer_difference(const tokenizer *a, const tokenizer *b);
/* Sets the error that a character has no id. Returns false. */
bool tokenizer_refuse_character(pool *memory, const tokenizer *table, uint32_t character);
