/* Pools, and the strings and contexts that they own. */
#include "apps/common/pool.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct deferred {
    struct deferred *older;
    void (*release)(void *);
    void *resource;
};

pool pool_new(error_slot *error, const listener *hearer)
{
    return (pool){.arena.error = error, .error = error, .listener = hearer};
}

pool pool_beside(const pool *other)
{
    return pool_new(other->error, other->listener);
}

void pool_defer(pool *memory, void (*release)(void *), void *resource)
{
    struct deferred *entry = POOL_NEW(memory, struct deferred, 1);
    *entry = (struct deferred){memory->newest, release, resource};
    memory->newest = entry;
}

void pool_free(pool *memory)
{
    for (; memory->newest; memory->newest = memory->newest->older)
        memory->newest->release(memory->newest->resource);
    arena_release(&memory->arena);
}

void *pool_reserve(pool *memory, void *items, size_t *capacity, size_t needed, size_t size)
{
    if (items && needed <= *capacity)
        return items;
    size_t larger = needed > 2 * *capacity ? needed : 2 * *capacity;
    void *moved = arena_array(&memory->arena, larger, size);
    if (items)
        memcpy(moved, items, *capacity * size);
    *capacity = larger;
    return moved;
}

char *pool_string(pool *memory, const char *bytes, size_t length)
{
    char *copy = POOL_NEW(memory, char, length + 1);
    if (length)
        memcpy(copy, bytes, length);
    return copy;
}

char *pool_grouped(pool *memory, int64_t number)
{
    if (number < 1000)
        return pool_format(memory, "%" PRId64, number);
    return pool_format(memory, "%s,%03d", pool_grouped(memory, number / 1000),
                       (int)(number % 1000));
}

void notice(const pool *memory, const char *format, ...)
{
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (memory->listener)
        memory->listener->notice(line);
}

static void pass_on_warning(reel_log_level level, const char *message, void *user)
{
    const listener *hearer = user;
    if (hearer && level == REEL_LOG_WARNING)
        hearer->notice(message);
}

static void close_context(void *ctx)
{
    reel_close(ctx);
}

reel_context *pool_context(pool *memory, reel_options options)
{
    options.log = pass_on_warning;
    options.log_user = (void *)memory->listener;
    reel_context *ctx = reel_open(&options);
    pool_defer(memory, close_context, ctx);
    return ctx;
}

reel_context *pool_cpu_context(pool *memory)
{
    return pool_context(memory, (reel_options){.device = "cpu", .alone = true});
}
