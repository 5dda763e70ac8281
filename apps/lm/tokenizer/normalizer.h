/* The normalizer of a tokenizer.json: what is done to a text before it is cut into words. */
#pragma once

#include "apps/common/json.h"

/* SentencePiece writes a space as U+2581. */
#define SPACE_SIGN "\xe2\x96\x81"

/* A zeroed one changes nothing. */
typedef LIST(struct normalizer_step) normalizer;

/* Refuses, by its name, a normalizer that is not known. */
bool normalizer_read(pool *memory, const json_t *json, normalizer *steps);
/* The result is `source`, which must be UTF-8, or lies in `scratch`. A text that `continues`
 * another gets no prefix. */
span normalize(const normalizer *steps, span source, bool continues, pool *scratch);
/* Whether it replaces more than SentencePiece does, which is each space by its sign. */
bool normalizer_rewrites(const normalizer *steps);
bool normalizer_prepends(const normalizer *steps);

/* The results are `source`, or lie in `scratch`. `old` is not empty. */
span replace_all(span source, const char *old, const char *replacement, pool *scratch);
span prepend(const char *prefix, span source, pool *scratch);
