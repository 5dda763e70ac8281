/* A pool owns memory and other resources and frees them together, so a failing function just
 * returns. Allocation never fails: out of memory, the program says so and exits. */
#ifndef NANOGPT_POOL_H
#define NANOGPT_POOL_H

#include "base/problem.h"

#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef struct {
    struct pool_entry *newest;
} pool;

void *pool_alloc(pool *memory, size_t count, size_t size); /* zeroed */
#define POOL_NEW(memory, type, count) ((type *)pool_alloc(memory, count, sizeof(type)))
/* Returns `items`, moved if need be so that `needed` of them fit. */
void *pool_reserve(pool *memory, void *items, size_t *capacity, size_t needed, size_t size);
/* Calls `release` when the pool is freed, newest first. */
void pool_defer(pool *memory, void (*release)(void *), void *resource);
void pool_free(pool *memory);

char *pool_string(pool *memory, const char *bytes, size_t length);
FORMAT(2) char *pool_format(pool *memory, const char *format, ...);
/* 1234567 as "1,234,567". */
char *pool_grouped(pool *memory, int64_t number);

/* Bytes that grow, always followed by a zero. Start one as {.memory = pool}. */
typedef struct {
    pool *memory;
    char *bytes;
    size_t length, capacity;
} buffer;
void buffer_add(buffer *to, const void *bytes, size_t length);
void buffer_add_byte(buffer *to, unsigned byte);

#endif
