/* The disk cache of compiled kernels and tuning results.
 *
 * It never fails a run: what cannot be read is a miss, and what cannot be written is dropped. Any
 * number of threads and processes may use it at once. */
#pragma once

#include <limits.h>

#include "core/text.h"

typedef struct {
    int folder; /* a descriptor, or -1 if there is no usable cache */
    char path[PATH_MAX];
    const char *problem; /* why there is none */
    uint64_t limit_bytes;
} disk_cache;

typedef struct {
    uint64_t words[2];
} cache_key;

/* Below REEL_CACHE_DIR, else the XDG cache folder; REEL_CACHE_MIB sets the limit. */
void cache_open(disk_cache *out);
void cache_close(disk_cache *cache);

/* Start from `(cache_key){0}`. */
cache_key cache_key_add(cache_key key, const void *data, size_t bytes);

/* `out` must be empty, and stays so on a miss. A damaged entry is a miss. */
bool cache_load(const disk_cache *cache, cache_key key, text *out);
bool cache_store(const disk_cache *cache, cache_key key, const void *data, size_t bytes);

uint64_t cache_bytes_used(const disk_cache *cache);

/* What to tell the user when a store has failed: a format for the path and cache_problem. */
#define CACHE_WARNING                                                                              \
    "the kernel cache %s %s, so kernels are compiled on every run; set "                           \
    "REEL_CACHE_DIR to a folder of your own"
const char *cache_problem(const disk_cache *cache);
