/* Records lie one on a line, or in one array, or one after another with lines of their own, as jq
 * prints them. Only their ends are found here, so that many threads can parse them. */
#include "apps/lm/data/passages.h"

#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static size_t count_line_ends(span bytes)
{
    const unsigned char *end = bytes.bytes + bytes.size;
    size_t count = 0;
    for (const unsigned char *at = bytes.bytes; (at = memchr(at, '\n', (size_t)(end - at))); at++)
        count++;
    for (const unsigned char *at = bytes.bytes; (at = memchr(at, '\r', (size_t)(end - at))); at++)
        count += at + 1 == end || at[1] != '\n';
    return count;
}

/* `stop` is not inside a "\r\n". */
static span take(passage_reader *reader, size_t stop)
{
    span taken = {reader->file.bytes + reader->at, stop - reader->at};
    reader->lines += count_line_ends(taken);
    reader->at = stop;
    return taken;
}

static bool allows_cut(const tokenizer *with, unsigned char before, unsigned char after)
{
    if (before == '\r' && after == '\n')
        return false;
    return with ? tokenizer_allows_cut(with, before == '\r' ? '\n' : before,
                                       after == '\r' ? '\n' : after)
                : (after & 0xc0) != 0x80;
}

static size_t end_of_piece(const passage_reader *reader)
{
    size_t limit = reader->forced_cut > reader->at ? reader->forced_cut : reader->file.size;
    size_t stop = limit - reader->at > PIECE_BYTES ? reader->at + PIECE_BYTES : limit;
    const unsigned char *bytes = reader->file.bytes;
    while (stop < limit && !allows_cut(reader->tokenizer, bytes[stop - 1], bytes[stop]))
        stop++;
    return stop;
}

/* Files that were joined may each have brought a byte-order mark. Returns the next byte, or -1. */
static int skip_space(passage_reader *reader)
{
    span file = reader->file;
    size_t at = reader->at;
    for (size_t mark = strlen(BYTE_ORDER_MARK); at < file.size; at++) {
        if (file.size - at >= mark && memcmp(file.bytes + at, BYTE_ORDER_MARK, mark) == 0)
            at += mark - 1;
        else if (!file.bytes[at] || !strchr(" \t\r\n", file.bytes[at]))
            break;
    }
    take(reader, at);
    return at < file.size ? file.bytes[at] : -1;
}

static bool skip_sign(passage_reader *reader, char sign)
{
    bool is_next = skip_space(reader) == sign;
    reader->at += is_next;
    return is_next;
}

static size_t end_of_line(const passage_reader *reader)
{
    const unsigned char *start = reader->file.bytes + reader->at;
    const unsigned char *end = memchr(start, reader->line_end, reader->file.size - reader->at);
    size_t stop = end ? reader->at + (size_t)(end - start) : reader->file.size;
    return stop - (reader->file.bytes[stop - 1] == '\r');
}

/* Where the brackets balance. A string cannot hold a line end, so one there is left to the parser.
 */
static size_t end_of_value(const passage_reader *reader)
{
    bool in_string = false;
    int64_t depth = 0;
    for (size_t at = reader->at; at < reader->file.size; at++) {
        unsigned char byte = reader->file.bytes[at];
        if (in_string && (byte == '\n' || byte == '\r'))
            return at;
        in_string ^= byte == '"';
        at += in_string && byte == '\\';
        depth += in_string ? 0 : (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
        if (depth <= 0 && !in_string)
            return at + 1;
    }
    return reader->file.size;
}

static void choose_layout(passage_reader *reader)
{
    reader->line_end = memchr(reader->file.bytes, '\n', reader->file.size) ? '\n' : '\r';
    if (skip_sign(reader, '[')) {
        reader->layout = IN_ARRAY;
        return;
    }
    passage_reader ahead = *reader;
    bool opens_alone =
        skip_sign(&ahead, '{') && skip_space(&ahead) >= 0 && ahead.lines > reader->lines;
    reader->layout = opens_alone ? IN_SEQUENCE : IN_LINES;
}

/* Moves to the start of the next record, if there is one. */
static bool find_record(passage_reader *reader, error_slot *error)
{
    if (reader->layout == UNREAD)
        choose_layout(reader);
    if (reader->layout != IN_ARRAY)
        return skip_space(reader) >= 0;
    skip_sign(reader, ',');
    if (!skip_sign(reader, ']'))
        return skip_space(reader) >= 0 || refuse(error, "%s:%zu: the file ends inside its array",
                                                 reader->path, reader->lines + 1);
    reader->layout = IN_LINES;
    return skip_space(reader) >= 0 &&
           refuse(error, "%s:%zu: more follows the array; a line of JSON lines must be an object",
                  reader->path, reader->lines + 1);
}

bool passage_next(passage_reader *reader, passage *next, error_slot *error)
{
    if (reader->has_records ? !find_record(reader, error) : reader->at == reader->file.size)
        return false;
    *next =
        (passage){reader->path, reader->lines + 1, reader->at, .is_record = reader->has_records};
    if (!reader->has_records)
        next->bytes = take(reader, end_of_piece(reader));
    else
        next->bytes =
            take(reader, reader->layout == IN_LINES ? end_of_line(reader) : end_of_value(reader));
    next->ends_file = reader->at == reader->file.size;
    return true;
}

const json_t *corpus_first_record(pool *memory, const corpus *files)
{
    passage_reader reader = {files->paths.items[0], files->first, .has_records = true};
    passage first;
    const json_t *record =
        passage_next(&reader, &first, memory->error) && first.bytes.bytes[0] == '{'
            ? json_parse(memory, first.bytes, first.path)
            : NULL;
    if (memory->error->status == REEL_INVALID)
        error_clear(memory->error);
    return record;
}
