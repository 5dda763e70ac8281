/* A hash map from byte strings to pointers, in an arena. */
#pragma once

#include "core/arena.h"

/* Start one as `map seen = {.memory = memory};`. */
typedef struct {
    arena *memory;
    struct map_entry *entries;
    size_t count, capacity;
} map;

void *map_find(const map *table, const void *key, size_t key_bytes); /* NULL if absent */

/* Copies the key and replaces any earlier value. False if memory ran out. */
bool map_set(map *table, const void *key, size_t key_bytes, void *value);

uint64_t hash_bytes(uint64_t seed, const void *data, size_t bytes);

/* FNV-1a, for what is stored or must repeat between releases. hash_bytes is free to change. */
uint64_t hash_stably(const void *data, size_t bytes);
