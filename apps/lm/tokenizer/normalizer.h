/* The normalizer of a tokenizer.json: what is done to a text before it is cut into words. */
#pragma once

#include "apps/common/json.h"

/* A zeroed one changes nothing. */
typedef LIST(int) normalizer;

/* Refuses, by its name, a normalizer that is not known. */
bool normalizer_read(pool *memory, const json_t *json, normalizer *steps);
/* The result is `source`, which must be UTF-8, or lies in `scratch`. */
span normalize(const normalizer *steps, span source, pool *scratch);
