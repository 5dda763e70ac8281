/* Tokens that were added to a vocabulary. Each is found whole in a text, before any other cutting.
 */
#pragma once

#include "apps/lm/tokenizer/normalizer.h"
#include "core/map.h"

typedef struct {
    int32_t id;
    bool single_word; /* found only where no letter or digit touches it */
    bool takes_left_space, takes_right_space;
} added_token;

/* Start one as {.beginnings.memory = arena}. */
typedef struct {
    map beginnings; /* of every token, to the token if that is all of it */
    bool is_first_byte[256], is_last_byte[256];
    /* Bit `after` of row `before`: a text that is cut between these bytes may lose a token. */
    uint64_t unsafe_cuts[256][4];
} added_tokens;

/* Adds an entry of a tokenizer.json's "added_tokens", to be found as `content`. */
void added_tokens_add(added_tokens *set, const json_t *entry, span content);

typedef struct {
    const added_token *token; /* NULL at the end of the text */
    size_t start, stop;       /* with the space that it takes */
} added_match;

/* The leftmost token from `from` on, and of those the longest. `source` must be UTF-8. */
added_match added_tokens_find(const added_tokens *set, span source, size_t from);

/* Whether a token starts at this byte, whatever lies around it. */
bool added_tokens_start_at(const added_tokens *set, span source, size_t at);

bool added_tokens_allow_cut(const added_tokens *set, unsigned char before, unsigned char after);
