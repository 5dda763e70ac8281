/* Growing text, with the indentation of generated code. */
#include "core/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { INDENT = 4 };

/* Room for `more` characters and a terminator. */
static bool reserve(text *out, size_t more)
{
    if (more < out->capacity - out->length)
        return true;
    size_t capacity = (2 * (out->length + more)) + 32;
    char *data = arena_array(out->memory, capacity, 1);
    if (!data)
        return false;
    if (out->length)
        memcpy(data, out->data, out->length);
    out->data = data;
    out->capacity = capacity;
    return true;
}

void text_append(text *out, const char *data, size_t length)
{
    if (!length || !reserve(out, length))
        return;
    memcpy(out->data + out->length, data, length);
    out->length += length;
    out->data[out->length] = '\0';
}

void text_vprintf(text *out, const char *format, va_list values)
{
    char line[512];
    va_list again;
    va_copy(again, values);
    int length = vsnprintf(line, sizeof line, format, again);
    va_end(again);
    if (length < 0) {
        error_out_of_memory(out->memory->error);
    } else if ((size_t)length < sizeof line) {
        text_append(out, line, (size_t)length);
    } else if (reserve(out, (size_t)length)) {
        (void)vsnprintf(out->data + out->length, (size_t)length + 1, format, values);
        out->length += (size_t)length;
    }
}

void text_printf(text *out, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    text_vprintf(out, format, values);
    va_end(values);
}

void text_line(text *out, const char *format, ...)
{
    size_t start = out->length;
    va_list values;
    va_start(values, format);
    text_vprintf(out, format, values);
    va_end(values);
    size_t length = out->length - start;
    if (length && out->data[start] == '}' && out->depth > 0)
        out->depth--;
    size_t indent = (size_t)out->depth * INDENT;
    if (length && reserve(out, indent)) {
        memmove(out->data + start + indent, out->data + start, length + 1);
        memset(out->data + start, ' ', indent);
        out->length += indent;
        out->depth += out->data[out->length - 1] == '{';
    }
    text_append(out, "\n", 1);
}

const char *text_string(const text *out)
{
    return out->data ? out->data : "";
}

short_text bytes_text(size_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1024;
    short_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit ? 1 : 0, amount, units[unit]);
    return out;
}
