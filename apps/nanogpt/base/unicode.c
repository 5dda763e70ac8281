/* UTF-8, and the text files that are read as it. */
#include "base/unicode.h"

#include <errno.h>
#include <iconv.h>
#include <string.h>

/* The length that a first byte announces, or 0 if no character starts so. */
static size_t announced_length(unsigned first)
{
    if (first < 0x80)
        return 1;
    if (first < 0xc2 || first > 0xf4)
        return 0;
    return 2U + (first >= 0xe0) + (first >= 0xf0);
}

/* Whether `byte` may stand at `position` of a character. The second byte's range rules out
 * overlong forms, surrogates and values past the last plane. */
static bool continues(unsigned first, size_t position, unsigned byte)
{
    unsigned low = 0x80;
    unsigned high = 0xbf;
    if (position == 1 && (first == 0xe0 || first == 0xf0))
        low = first == 0xe0 ? 0xa0 : 0x90;
    if (position == 1 && (first == 0xed || first == 0xf4))
        high = first == 0xed ? 0x9f : 0x8f;
    return byte >= low && byte <= high;
}

size_t utf8_decode(const unsigned char *bytes, size_t size, uint32_t *character)
{
    size_t length = size ? announced_length(bytes[0]) : 0;
    if (length == 0 || length > size)
        return 0;
    *character = length == 1 ? bytes[0] : bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if (!continues(bytes[0], i, bytes[i]))
            return 0;
        *character = *character << 6 | (bytes[i] & 0x3fU);
    }
    return length;
}

void utf8_append(buffer *to, uint32_t character)
{
    static const unsigned first_bits[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    buffer_add_byte(to, first_bits[more] | character >> (6 * more));
    while (more-- > 0)
        buffer_add_byte(to, 0x80 | (character >> (6 * more) & 0x3f));
}

bool utf8_is_valid(const char *bytes, size_t size)
{
    uint32_t character;
    for (size_t at = 0, length; at < size; at += length) {
        length = utf8_decode((const unsigned char *)bytes + at, size - at, &character);
        if (length == 0)
            return false;
    }
    return true;
}

static bool convert(iconv_t converter, const char *path, span from, FILE *to)
{
    char *input = (char *)from.bytes;
    for (size_t left = from.size; left > 0;) {
        char block[1 << 16];
        char *output = block;
        size_t room = sizeof block;
        if (iconv(converter, &input, &left, &output, &room) == (size_t)-1 && errno != E2BIG)
            return refuse("%s: byte %zu does not fit the encoding that its byte-order mark names",
                          path, from.size - left);
        if (fwrite(block, 1, sizeof block - room, to) != sizeof block - room)
            return refuse("cannot convert %s to UTF-8: %s", path, strerror(errno));
    }
    return true;
}

static bool map_converted(pool *memory, const char *path, const char *encoding, span *contents)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return refuse("%s is %s, which this system cannot convert; save it as UTF-8", path,
                      encoding);
    FILE *copy = tmpfile();
    bool mapped =
        copy ? convert(converter, path, *contents, copy) && stream_map(memory, copy, path, contents)
             : refuse("cannot convert %s to UTF-8: %s", path, strerror(errno));
    if (copy)
        fclose(copy);
    iconv_close(converter);
    return mapped;
}

bool textfile_map(pool *memory, const char *path, span *contents)
{
    static const struct {
        const char *bytes;
        size_t size;
        const char *encoding;
    } marks[] = {
        {"\xef\xbb\xbf", 3, NULL},       {"\xff\xfe\0\0", 4, "UTF-32LE"},
        {"\0\0\xfe\xff", 4, "UTF-32BE"}, {"\xff\xfe", 2, "UTF-16LE"},
        {"\xfe\xff", 2, "UTF-16BE"},
    };
    if (!file_map(memory, path, contents))
        return false;
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        if (contents->size < marks[i].size ||
            memcmp(contents->bytes, marks[i].bytes, marks[i].size) != 0)
            continue;
        *contents = (span){contents->bytes + marks[i].size, contents->size - marks[i].size};
        return !marks[i].encoding || map_converted(memory, path, marks[i].encoding, contents);
    }
    return true;
}

bool textfile_refuse(const char *path, span contents, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < offset; i++)
        line += contents.bytes[i] == '\n';
    if (contents.bytes[offset] == 0)
        return refuse("%s:%zu: a zero byte is not text; the file is binary, or UTF-16 without a "
                      "byte-order mark",
                      path, line);
    return refuse(
        "%s:%zu: byte 0x%02x is not UTF-8 text; save the file as UTF-8 (from Windows text: "
        "iconv -f cp1252 -t utf-8)",
        path, line, contents.bytes[offset]);
}

char *textfile_read(pool *memory, const char *path, size_t limit)
{
    span contents;
    if (!textfile_map(memory, path, &contents))
        return NULL;
    if (contents.size > limit) {
        problem_set("%s has %zu bytes; the limit is %zu", path, contents.size, limit);
        return NULL;
    }
    buffer result = {.memory = memory};
    buffer_add(&result, "", 0);
    for (size_t at = 0, length; at < contents.size; at += length) {
        uint32_t character;
        length = textfile_next(contents, at, &character);
        if (length == 0 || character == 0) {
            textfile_refuse(path, contents, at);
            return NULL;
        }
        utf8_append(&result, character);
    }
    return result.bytes;
}

void utf8_print_end(utf8_printer *printer)
{
    if (printer->count)
        fputs("\xef\xbf\xbd", printer->stream);
    printer->count = 0;
}

void utf8_print(utf8_printer *printer, span piece)
{
    for (size_t i = 0; i < piece.size; i++) {
        if (printer->count && !continues(printer->held[0], printer->count, piece.bytes[i]))
            utf8_print_end(printer);
        printer->held[printer->count++] = piece.bytes[i];
        size_t length = announced_length(printer->held[0]);
        if (length == 0) {
            utf8_print_end(printer);
        } else if (printer->count == length) {
            fwrite(printer->held, 1, length, printer->stream);
            printer->count = 0;
        }
    }
}
