/* The patterns of a pre_tokenizer. Each cuts further what those before it left, and the pieces that
 * remain are the words within which tokens are merged. */
#pragma once

#include "apps/common/json.h"

/* A zeroed one takes a text to be one word. */
typedef struct {
    LIST(struct split_rule) rules;
    bool has_other_than_gpt2, has_unknown_pattern, ends_words_at_spaces, ends_words_at_lines;
} splitter;

/* Adds the rule of a ByteLevel, Digits, Metaspace or Split stage, if it has one. */
bool splitter_add(pool *memory, splitter *words, const json_t *stage);
/* Whether a word always ends between these two bytes, so that the sides may be encoded apart. */
bool splitter_is_boundary(const splitter *words, unsigned char before, unsigned char after);

/* The scratch space of one thread. Start one with its first three fields. */
typedef struct {
    pool *memory;
    void (*take_word)(void *user, span word);
    void *user;
    void *match;
} word_finder;
/* `source` must be valid UTF-8. False only if a pattern met one of PCRE2's limits. */
bool splitter_run(const splitter *words, word_finder *finder, span source);
