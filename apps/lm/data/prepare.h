/* Turns a text file into nanoGPT's train.bin (the first nine tenths of its characters), val.bin
 * and meta.pkl. */
#pragma once

#include "apps/lm/tokenizer/tokenizer.h"

typedef struct {
    const tokenizer *tokenizer;
    int64_t characters, train_tokens, val_tokens;
} prepared;

/* With no tokenizer the vocabulary is the text's own characters, in order. Nothing in `folder`
 * changes unless all is well. */
bool prepare_text(pool *memory, const char *path, const tokenizer *with, const char *folder,
                  prepared *result);
