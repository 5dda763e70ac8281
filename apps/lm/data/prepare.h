/* Turns a corpus into nanoGPT's train.bin, val.bin and meta.pkl.
 *
 * One text is encoded as it is, and the last tenth of its characters validates. Otherwise each text
 * or record is a document that ends in the end-of-text token, and the last tenth of the tokens
 * validates, up to MOST_VAL_TOKENS. */
#pragma once

#include "apps/lm/data/corpus.h"
#include "apps/lm/tokenizer/tokenizer.h"

enum { MOST_VAL_TOKENS = 4 << 20 };

typedef struct {
    const tokenizer *tokenizer;
    int64_t characters, documents, train_tokens, val_tokens;
} prepared;

/* If `val` has files, they validate instead. With no tokenizer the vocabulary is the text's own
 * characters, in order. Nothing in `folder` changes unless all is well. */
bool prepare_corpus(pool *memory, const corpus *train, const corpus *val, const tokenizer *with,
                    const char *folder, prepared *result);
