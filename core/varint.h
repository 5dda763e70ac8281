/* Unsigned numbers as seven bits a byte, the lowest first, with the top bit set on all but the
 * last byte. */
#pragma once

#include "core/text.h"

static inline void varint_write(text *out, uint64_t number)
{
    char bytes[10];
    size_t count = 0;
    for (; number >= 0x80; number >>= 7)
        bytes[count++] = (char)(number | 0x80);
    bytes[count++] = (char)number;
    text_append(out, bytes, count);
}

/* Advances `*next`. False if the number does not end before `end`, or within ten bytes. */
static inline bool varint_read(const unsigned char **next, const unsigned char *end,
                               uint64_t *number)
{
    *number = 0;
    for (int shift = 0; *next < end && shift < 64; shift += 7) {
        unsigned char byte = *(*next)++;
        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}
