/* UTF-8, and the text files that are read as it. */
#include "apps/common/unicode.h"

#include "apps/common/gzip.h"

#include <errno.h>
#include <iconv.h>
#include <string.h>

void utf8_append(text *out, uint32_t character)
{
    utf8proc_uint8_t bytes[4];
    text_append(out, (const char *)bytes, (size_t)utf8proc_encode_char((int32_t)character, bytes));
}

bool utf8_may_end_space(unsigned char byte)
{
    return (byte >= 0x80 && byte <= 0x8a) ||
           (byte && strchr(" \t\n\v\f\r\x9f\xa0\xa8\xa9\xaf", byte));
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

static bool convert(iconv_t converter, const char *path, span from, FILE *to, error_slot *error)
{
    char *input = (char *)from.bytes;
    for (size_t left = from.size; left > 0;) {
        char block[1 << 16];
        char *output = block;
        size_t room = sizeof block;
        if (iconv(converter, &input, &left, &output, &room) == (size_t)-1 && errno != E2BIG)
            return refuse(error,
                          "%s: byte %zu does not fit the encoding that its byte-order mark names",
                          path, from.size - left);
        if (fwrite(block, 1, sizeof block - room, to) != sizeof block - room)
            return refuse(error, "cannot convert %s to UTF-8: %s", path, strerror(errno));
    }
    return true;
}

static bool map_converted(pool *memory, const char *path, const char *encoding, span *contents)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return refuse(memory->error, "%s is %s, which this system cannot convert; save it as UTF-8",
                      path, encoding);
    FILE *copy = tmpfile();
    bool mapped =
        copy ? convert(converter, path, *contents, copy, memory->error) &&
                   stream_map(memory, copy, path, contents)
             : refuse(memory->error, "cannot convert %s to UTF-8: %s", path, strerror(errno));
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
    if (!file_map(memory, path, contents) || !gzip_expand(memory, path, contents))
        return false;
    for (int i = 0; i < COUNT_OF(marks); i++) {
        if (contents->size < marks[i].size ||
            memcmp(contents->bytes, marks[i].bytes, marks[i].size) != 0)
            continue;
        *contents = (span){contents->bytes + marks[i].size, contents->size - marks[i].size};
        return !marks[i].encoding || map_converted(memory, path, marks[i].encoding, contents);
    }
    return true;
}

bool textfile_refuse(const char *path, size_t first_line, span contents, size_t offset,
                     error_slot *error)
{
    size_t line = first_line;
    for (size_t i = 0; i < offset; i++)
        line += contents.bytes[i] == '\n';
    if (contents.bytes[offset] == 0)
        return refuse(error,
                      "%s:%zu: a zero byte is not text; the file is binary, or UTF-16 without a "
                      "byte-order mark",
                      path, line);
    return refuse(
        error,
        "%s:%zu: byte 0x%02x is not UTF-8 text; save the file as UTF-8 (from Windows text: "
        "iconv -f cp1252 -t utf-8)",
        path, line, contents.bytes[offset]);
}

const char *textfile_read(pool *memory, const char *path, size_t limit)
{
    span contents;
    if (!textfile_map(memory, path, &contents))
        return NULL;
    if (contents.size > limit) {
        refuse(memory->error, "%s has %zu bytes; the limit is %zu", path, contents.size, limit);
        return NULL;
    }
    text result = {.memory = &memory->arena};
    for (size_t at = 0, length; at < contents.size; at += length) {
        uint32_t character;
        length = textfile_next(contents, at, &character);
        if (length == 0 || character == 0) {
            textfile_refuse(path, 1, contents, at, memory->error);
            return NULL;
        }
        utf8_append(&result, character);
    }
    return text_string(&result);
}

void utf8_print_end(utf8_printer *printer)
{
    if (printer->count)
        fputs("\xef\xbf\xbd", printer->stream);
    printer->count = 0;
}

/* The length of the character that the held bytes may still become, or 0. A second byte has one of
 * two ranges, so two tries at the missing bytes settle it. */
static size_t completed_length(const utf8_printer *printer)
{
    size_t length = 0;
    for (unsigned char filler = 0x80; !length && filler <= 0xa0; filler += 0x20) {
        unsigned char bytes[] = {filler, filler, filler, filler};
        uint32_t character;
        length =
            utf8_decode(memcpy(bytes, printer->held, printer->count), sizeof bytes, &character);
    }
    return length;
}

void utf8_print(utf8_printer *printer, span piece)
{
    for (size_t i = 0; i < piece.size; i++) {
        printer->held[printer->count++] = piece.bytes[i];
        size_t length = completed_length(printer);
        if (length == printer->count) {
            fwrite(printer->held, 1, length, printer->stream);
            printer->count = 0;
        } else if (length == 0) {
            i -= printer->count > 1; /* the byte that broke a character may start the next */
            utf8_print_end(printer);
        }
    }
}
