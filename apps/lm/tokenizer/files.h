/* The tokenizer files of a Hugging Face model. */
#pragma once

#include "apps/lm/tokenizer/tokenizer.h"

/* A hub name such as "gpt2", or a folder, with tokenizer.json, or vocab.json and merges.txt. */
tokenizer *tokenizer_from_model(pool *memory, const char *model);
/* Writes the tokenizer.json and tokenizer_config.json that `transformers` reads. */
bool tokenizer_export(const pool *owner, const tokenizer *from, const char *folder);
