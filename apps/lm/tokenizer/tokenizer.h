/* Text to token ids and back, in the stages of a tokenizer.json: added tokens are picked out, the
 * rest is normalized, and then it is encoded by a table of characters or by byte pairs. */
#pragma once

#include "apps/lm/tokenizer/added_tokens.h"
#include "apps/lm/tokenizer/bpe.h"

enum { GPT2_VOCABULARY = 50257, PADDED_GPT2_VOCABULARY = 50304, MAX_VOCABULARY = 1 << 24 };

static inline bool is_gpt2_size(int64_t vocab_size)
{
    return vocab_size == GPT2_VOCABULARY || vocab_size == PADDED_GPT2_VOCABULARY;
}

#define END_OF_TEXT "<|endoftext|>"
/* The key under which a tokenizer's JSON also holds its tokenizer_config.json. */
#define TOKENIZER_CONFIG_KEY "config"

typedef struct {
    int64_t count;
    span *pieces;        /* each id's bytes */
    int32_t end_of_text; /* or -1 */
    bool *is_special;    /* by id; NULL for a plain table */
    json_t *json;        /* what a checkpoint keeps */

    added_tokens added[2]; /* found before normalizing, and after */
    added_tokens special;  /* as they are written, for shielding */
    normalizer normalizer;
    bool adds_space;        /* before each stretch between added tokens that lacks one */
    bool only_first_space;  /* or only before the stretch that starts a text */
    bool writes_space_sign; /* for every space, once the added tokens are out */
    bool drops_first_space; /* of a decoded text */
    int32_t *character_ids; /* for a table: each code point's id plus one, or 0 */
    const bpe *rules;       /* NULL for a table */
    token_list before_prompt, after_prompt;
} tokenizer;

/* `json` is an array of strings for a plain table, or else a tokenizer.json, or only its model. It
 * must last as long as the pool. Whatever in it would change the ids or the text is honoured, or
 * refused by its name. NULL on failure. */
tokenizer *tokenizer_from_json(pool *memory, json_t *json);

/* The encoding of a text starts afresh at an added token: at this byte, and at this token. */
typedef struct {
    size_t byte, token;
} landmark;
typedef LIST(landmark) landmark_list;

/* The scratch space of one thread. Start one with its first two fields. */
typedef struct {
    const tokenizer *tokenizer;
    pool *memory;
    bool ignores_added_tokens;
    bool reads_shields;       /* its texts hold what tokenizer_shield gave */
    bool continues;           /* its next text follows a cut that tokenizer_allows_cut allowed */
    landmark_list *landmarks; /* if not NULL, it grows in the pool of the tokens */
    bpe_encoder *pairs;
    size_t first_token; /* of the present text, in its list */
} token_encoder;

/* Encodes UTF-8 text, and adds nothing around it. */
bool encoder_run(token_encoder *encoder, span source, token_list *out);
/* Marks the special tokens in a UTF-8 string so that they are encoded as plain text, whatever
 * longer text the result becomes part of. A string without any comes back itself. */
const char *tokenizer_shield(const tokenizer *with, const char *string, pool *memory);
/* Encodes a prompt, with any tokens that the tokenizer puts around one. */
bool tokenizer_encode(const tokenizer *with, const char *prompt, token_list *out);
/* Whether the text on the two sides of these bytes may be encoded apart. */
bool tokenizer_allows_cut(const tokenizer *with, unsigned char before, unsigned char after);

/* The first id that the two read differently, or -1. */
int64_t tokenizer_difference(const tokenizer *a, const tokenizer *b);
/* Whether it treats a text as GPT-2's does, whatever its vocabulary and added tokens. */
bool tokenizer_works_as_gpt2(const tokenizer *tokens);
/* Whether it is OpenAI's own. */
bool tokenizer_is_gpt2(const tokenizer *tokens);
