/* Text as people save it, read as Python reads it: UTF-8, with every kind of line end as "\n". */
#pragma once

#include "apps/common/files.h"

#include <utf8proc.h>

#define UNICODE_LIMIT 0x110000

/* The bytes that the first character takes, or 0 if they are not UTF-8 or are cut short. */
static inline size_t utf8_decode(const unsigned char *bytes, size_t size, uint32_t *character)
{
    utf8proc_ssize_t length = utf8proc_iterate(bytes, (utf8proc_ssize_t)size, (int32_t *)character);
    return length > 0 ? (size_t)length : 0;
}
void utf8_append(text *out, uint32_t character);
/* Whether any of Unicode's white space ends in this byte. */
bool utf8_may_end_space(unsigned char byte);
bool utf8_is_valid(const char *bytes, size_t size);

/* Maps a text file without its byte-order mark. UTF-16 and UTF-32 come back as UTF-8, and a
 * gzipped file expanded. */
bool textfile_map(pool *memory, const char *path, span *contents);
/* As utf8_decode, but "\r\n" and "\r" are one "\n". */
static inline size_t textfile_next(span contents, size_t offset, uint32_t *character)
{
    const unsigned char *at = contents.bytes + offset;
    if (*at >= 0x80)
        return utf8_decode(at, contents.size - offset, character);
    *character = *at == '\r' ? '\n' : *at;
    return *at == '\r' && offset + 1 < contents.size && at[1] == '\n' ? 2 : 1;
}
/* Names the line of the bytes that textfile_next could not read. Returns false. */
bool textfile_refuse(const char *path, size_t first_line, span contents, size_t offset,
                     error_slot *error);
/* A whole file of at most `limit` bytes as a string, or NULL. */
const char *textfile_read(pool *memory, const char *path, size_t limit);

/* Prints bytes that arrive in pieces, holding back a character until it is whole. Bytes that are
 * not UTF-8 print as U+FFFD. */
typedef struct {
    FILE *stream;
    unsigned char held[4];
    size_t count;
} utf8_printer;
void utf8_print(utf8_printer *printer, span piece);
void utf8_print_end(utf8_printer *printer);
