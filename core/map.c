/* The hash map: open addressing with linear probing, at most half full. */
#include "core/map.h"

#include "core/random.h"

#include <string.h>

struct map_entry {
    uint64_t hash;
    const void *key; /* NULL while the entry is free */
    size_t key_bytes;
    void *value;
};

uint64_t hash_bytes(uint64_t seed, const void *data, size_t bytes)
{
    const unsigned char *at = data;
    uint64_t hash = random_seed(seed, bytes);
    uint64_t word;
    for (; bytes >= sizeof word; at += sizeof word, bytes -= sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = random_scramble(hash ^ word);
    }
    for (word = 0; bytes; bytes--)
        word = word << 8 | at[bytes - 1];
    return random_scramble(hash + word);
}

uint64_t hash_stably(const void *data, size_t bytes)
{
    uint64_t hash = 0xcbf29ce484222325ULL;
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3ULL;
    return hash;
}

/* The entry that holds the key, or the free one where it belongs. */
static struct map_entry *probe(const map *table, uint64_t hash, const void *key, size_t key_bytes)
{
    for (size_t i = hash;; i++) {
        struct map_entry *entry = &table->entries[i & (table->capacity - 1)];
        if (!entry->key || (entry->hash == hash && entry->key_bytes == key_bytes &&
                            (!key_bytes || memcmp(entry->key, key, key_bytes) == 0)))
            return entry;
    }
}

void *map_find(const map *table, const void *key, size_t key_bytes)
{
    return table->count ? probe(table, hash_bytes(0, key, key_bytes), key, key_bytes)->value : NULL;
}

static bool grow(map *table)
{
    map larger = *table;
    larger.capacity = table->capacity ? 2 * table->capacity : 16;
    larger.entries = NEW_ARRAY(table->memory, struct map_entry, larger.capacity);
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < table->capacity; i++) {
        const struct map_entry *old = &table->entries[i];
        if (old->key)
            *probe(&larger, old->hash, old->key, old->key_bytes) = *old;
    }
    arena_discard(table->entries, table->capacity * sizeof *table->entries);
    *table = larger;
    return true;
}

bool map_set(map *table, const void *key, size_t key_bytes, void *value)
{
    if (2 * table->count >= table->capacity && !grow(table))
        return false;
    uint64_t hash = hash_bytes(0, key, key_bytes);
    struct map_entry *entry = probe(table, hash, key, key_bytes);
    if (!entry->key) {
        const void *copy = arena_copy(table->memory, key, key_bytes);
        if (!copy)
            return false;
        *entry = (struct map_entry){hash, copy, key_bytes, NULL};
        table->count++;
    }
    entry->value = value;
    return true;
}
