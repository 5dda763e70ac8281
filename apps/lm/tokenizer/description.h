/* Parts of a tokenizer.json, for those who put one together. */
#pragma once

#include "apps/lm/tokenizer/tokenizer.h"

/* GPT-2's stages around a model of "vocab" and "merges". */
json_t *gpt2_document(pool *memory, json_t *model);
/* Files give a token as a string, or as an object with its content. It is "" for anything else. */
const char *token_content(const json_t *token);
json_t *added_token_entry(const char *content, json_int_t id, bool is_special);
