/* nanoGPT's meta.pkl, which gives a data set's vocabulary. A tokenizer that is more than a list of
 * characters is kept in it as JSON, under the key "tokenizer". */
#pragma once

#include "apps/lm/tokenizer/tokenizer.h"

typedef struct {
    const char *path;           /* of meta.pkl; NULL if there is none */
    int64_t vocab_size;         /* 0 if there is none */
    const tokenizer *tokenizer; /* NULL unless it has one */
    int token_bits;             /* 32 if `prepare` needed that many for an id; else 0 */
} dataset_meta;

static inline bool needs_wide_ids(const tokenizer *tokens)
{
    return tokens->count > UINT16_MAX + 1;
}

/* Succeeds, with all zeros, if the folder has no meta.pkl. */
bool meta_read(pool *memory, const char *folder, dataset_meta *meta);
bool meta_write(pool *owner, const char *folder, const tokenizer *from);
