/* Gzipped files. */
#pragma once

#include "apps/common/files.h"

/* If a mapped file is gzipped, maps in its place a temporary file of what it holds. */
bool gzip_expand(pool *memory, const char *path, span *contents);
