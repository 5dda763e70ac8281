/* Turns a text file into nanoGPT's train.bin (the first nine tenths of its characters), val.bin
 * and meta.pkl. */
#ifndef NANOGPT_PREPARE_H
#define NANOGPT_PREPARE_H

#include "tokenizer/tokenizer.h"

/* The tokenizer that a --tokenizer value names; NULL for "char". */
bool prepare_tokenizer(pool *memory, const char *name, const tokenizer **chosen);

/* With no tokenizer the vocabulary is the text's own characters, in order. nanoGPT's lines about
 * the result go to `log`, if there is one. Nothing in `folder` changes unless all is well. */
bool prepare_text(const char *path, const tokenizer *with, const char *folder, FILE *log);

#endif
