/* nanoGPT's meta.pkl, which gives a data set's vocabulary. */
#pragma once

#include "apps/lm/tokenizer/tokenizer.h"

typedef struct {
    const char *path;           /* of meta.pkl; NULL if there is none */
    int64_t vocab_size;         /* 0 if there is none */
    const tokenizer *tokenizer; /* NULL unless it lists the tokens */
} dataset_meta;

/* Succeeds, with all zeros, if the folder has no meta.pkl. */
bool meta_read(pool *memory, const char *folder, dataset_meta *meta);
bool meta_write(pool *owner, const char *folder, const tokenizer *from);
