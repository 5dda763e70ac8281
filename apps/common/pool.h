/* A pool is the handle that the programs' code is given. It owns memory and other resources and
 * frees them together, so a failing function just returns. It also leads to the slot for an error,
 * and to whoever hears of things that stop nothing.
 *
 * Work on a pool runs under error_guard, which ends it if memory runs out. So no allocation is
 * checked. */
#pragma once

#include "apps/common/errors.h"
#include "core/text.h"

typedef struct {
    void (*notice)(const char *line);
    /* Called as the percentage of a download changes, and with -1 when it stops. May be NULL. */
    void (*progress)(const char *name, int percent, double bytes);
} listener;

typedef struct {
    arena arena;
    error_slot *error;
    const listener *listener; /* may be NULL */
    struct deferred *newest;
} pool;

pool pool_new(error_slot *error, const listener *hearer);
/* An empty one with the same slot and listener, for things that are freed sooner. */
pool pool_beside(const pool *other);
/* Calls `release` when the pool is freed, newest first. */
void pool_defer(pool *memory, void (*release)(void *), void *resource);
void pool_free(pool *memory);

#define POOL_NEW(memory, type, count) NEW_ARRAY(&(memory)->arena, type, count)
#define pool_format(memory, ...) arena_printf(&(memory)->arena, __VA_ARGS__)
/* Returns `items`, moved if need be so that `needed` of them fit. */
void *pool_reserve(pool *memory, void *items, size_t *capacity, size_t needed, size_t size);
char *pool_string(pool *memory, const char *bytes, size_t length);
/* 1234567 as "1,234,567". */
char *pool_grouped(pool *memory, int64_t number);

/* One line for the listener. */
void notice(const pool *memory, const char *format, ...) PRINTF_LIKE(2, 3);

/* A context on the CPU, by itself, that the pool closes. A failure shows at its first use. */
reel_context *pool_cpu_context(pool *memory);
/* The same for any context. Its warnings go to the listener. */
reel_context *pool_context(pool *memory, reel_options options);
