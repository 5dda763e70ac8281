/* Pools and the strings that are built in them. */
#include "base/pool.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct pool_entry {
    struct pool_entry *older;
    void (*release)(void *);
    void *resource;
    max_align_t payload[];
};

void *pool_alloc(pool *memory, size_t count, size_t size)
{
    struct pool_entry *entry = NULL;
    if (size == 0 || count <= (PTRDIFF_MAX - sizeof *entry) / size)
        entry = calloc(1, sizeof *entry + count * size);
    if (!entry) {
        notice("out of memory: could not allocate %.1f MiB", (double)count * (double)size / 0x1p20);
        exit(EXIT_FAILURE);
    }
    entry->older = memory->newest;
    memory->newest = entry;
    return entry->payload;
}

void *pool_reserve(pool *memory, void *items, size_t *capacity, size_t needed, size_t size)
{
    if (items && needed <= *capacity)
        return items;
    size_t larger = needed > 2 * *capacity ? needed : 2 * *capacity;
    void *moved = pool_alloc(memory, larger, size);
    if (items)
        memcpy(moved, items, *capacity * size);
    *capacity = larger;
    return moved;
}

void pool_defer(pool *memory, void (*release)(void *), void *resource)
{
    pool_alloc(memory, 0, 0);
    memory->newest->release = release;
    memory->newest->resource = resource;
}

void pool_free(pool *memory)
{
    while (memory->newest) {
        struct pool_entry *entry = memory->newest;
        memory->newest = entry->older;
        if (entry->release)
            entry->release(entry->resource);
        free(entry);
    }
}

char *pool_string(pool *memory, const char *bytes, size_t length)
{
    char *copy = pool_alloc(memory, length + 1, 1);
    if (length)
        memcpy(copy, bytes, length);
    return copy;
}

char *pool_format(pool *memory, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *result = pool_alloc(memory, size, 1);
    va_start(arguments, format);
    vsnprintf(result, size, format, arguments);
    va_end(arguments);
    return result;
}

char *pool_grouped(pool *memory, int64_t number)
{
    if (number < 1000)
        return pool_format(memory, "%" PRId64, number);
    return pool_format(memory, "%s,%03d", pool_grouped(memory, number / 1000),
                       (int)(number % 1000));
}

void buffer_add(buffer *to, const void *bytes, size_t length)
{
    to->bytes = pool_reserve(to->memory, to->bytes, &to->capacity, to->length + length + 1, 1);
    if (length)
        memcpy(to->bytes + to->length, bytes, length);
    to->length += length;
    to->bytes[to->length] = '\0';
}

void buffer_add_byte(buffer *to, unsigned byte)
{
    unsigned char narrow = (unsigned char)byte;
    buffer_add(to, &narrow, 1);
}
