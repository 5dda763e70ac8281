/* A model's files, from a folder, the Hugging Face cache or the hub. `model` is a folder, one of
 * gpt2, gpt2-medium, gpt2-large and gpt2-xl, or a hub name such as distilbert/distilgpt2. */
#pragma once

#include "apps/common/pool.h"

bool hub_is_gpt2(const char *model); /* one of those four names */
bool hub_is_name(const char *model);
/* The file's path if it is on this machine; else NULL, with no error. */
const char *hub_find(pool *memory, const char *model, const char *file);
/* The same, downloading it into the cache if need be; NULL on failure. */
const char *hub_fetch(pool *memory, const char *model, const char *file);
