/* The files that the build embeds: inductor/prelude/, every kernels/ folder of inductor/,
 * core/random.h and runtime/inspect/explain.html. */
#pragma once

#include "core/text.h"

typedef struct {
    const char *name; /* without its folder */
    const char *source;
} embedded_file;
extern const embedded_file embedded_files[]; /* ends with a NULL name */

/* Appends `source` with every `#include "name"` of an embedded file replaced by that file, each
 * file once, so that a compiler needs no include path and a cache key covers everything. */
void embedded_expand(const char *source, text *out);
