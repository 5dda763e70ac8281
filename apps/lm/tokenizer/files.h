/* The tokenizer files of a Hugging Face model. */
#pragma once

#include "apps/lm/hub/hub.h"
#include "apps/lm/tokenizer/tokenizer.h"

/* Reads tokenizer.json, or vocab.json and merges.txt, with the files that add to them. NULL on
 * failure, and with no error if the model has none of them at hand. */
tokenizer *tokenizer_from_files(pool *memory, hub_model *model);
/* The same by a hub name or a folder, which must have one. */
tokenizer *tokenizer_from_model(pool *memory, const char *name);

/* Writes the tokenizer.json and tokenizer_config.json that `transformers` reads. */
bool tokenizer_export(const pool *owner, const tokenizer *from, const char *folder);
