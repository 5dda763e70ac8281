/* Text to token ids and back: by a table of characters, or by byte-pair encoding. A constructor
 * that fails gives NULL. */
#ifndef NANOGPT_TOKENIZER_H
#define NANOGPT_TOKENIZER_H

#include "tokenizer/bpe.h"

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
/* A hub name such as "gpt2", or a folder, with tokenizer.json, or vocab.json and merges.txt. */
tokenizer *tokenizer_from_model(pool *memory, const char *model);
/* Writes the tokenizer.json and tokenizer_config.json that `transformers` reads. */
bool tokenizer_export(const tokenizer *from, const char *folder);

/* Encodes a prompt; "<|endoftext|>" in it is that one token. */
bool tokenizer_encode(const tokenizer *with, const char *text, token_list *out);
/* The first id that the two read differently, or -1. */
int64_t tokenizer_difference(const tokenizer *a, const tokenizer *b);
/* Sets the problem that a character has no id. Returns false. */
bool tokenizer_refuse_character(const tokenizer *table, uint32_t character);

#endif
