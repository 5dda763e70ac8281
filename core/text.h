/* Text that grows in an arena. */
#pragma once

#include "core/arena.h"

#include <stdarg.h>

/* Start one as `text out = {.memory = memory};`. A failed append leaves the arena's error set. */
typedef struct {
    arena *memory;
    char *data;
    size_t length, capacity;
    int depth; /* of the braces that text_line has left open */
} text;

void text_append(text *out, const char *data, size_t length);
void text_printf(text *out, const char *format, ...) PRINTF_LIKE(2, 3);
void text_vprintf(text *out, const char *format, va_list values) PRINTF_LIKE(2, 0);

/* One indented line of code. A line that starts with `}` closes a level; one that ends with `{`
 * opens one. */
void text_line(text *out, const char *format, ...) PRINTF_LIKE(2, 3);

const char *text_string(const text *out); /* terminated, never NULL */

/* For a few words within a message. */
typedef struct {
    char text[200];
} short_text;

short_text bytes_text(size_t bytes); /* 1.5 GiB */
