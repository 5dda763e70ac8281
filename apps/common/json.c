/* Reads and writes JSON files. */
#include "apps/common/json.h"

#include "apps/common/unicode.h"
#include "formats/atomic_file.h"

#include <stdlib.h>
#include <string.h>

#define ZERO_ESCAPE "\\u0000"
#define ZERO_STAND_IN "\xf4\x8f\xbf\xbe"

static void release_json(void *json)
{
    json_decref(json);
}

json_t *pool_own_json(pool *memory, json_t *json)
{
    pool_defer(memory, release_json, json);
    return json;
}

/* Copies JSON as jansson can read it. Python writes integers of any size, which become reals. */
static void make_readable(span source, text *out)
{
    const char *bytes = (const char *)source.bytes;
    size_t copied = 0;
    size_t digits = 0;
    bool in_string = false;
    for (size_t at = 0; at < source.size; at++) {
        bool is_digit = !in_string && bytes[at] >= '0' && bytes[at] <= '9';
        bool is_zero = in_string && bytes[at] == '\\' && source.size - at >= strlen(ZERO_ESCAPE) &&
                       memcmp(bytes + at, ZERO_ESCAPE, strlen(ZERO_ESCAPE)) == 0;
        bool ends_long_integer = !is_digit && digits > 18 && !strchr(".eE", bytes[at]) &&
                                 bytes[at - digits - (at > digits)] != '.';
        if (is_zero || ends_long_integer) {
            text_append(out, bytes + copied, at - copied);
            text_printf(out, "%s", is_zero ? ZERO_STAND_IN : ".0");
            copied = at + (is_zero ? strlen(ZERO_ESCAPE) : 0);
        }
        digits = is_digit ? digits + 1 : 0;
        in_string ^= bytes[at] == '"';
        at += in_string && bytes[at] == '\\';
    }
    text_append(out, bytes + copied, source.size - copied);
}

json_t *json_parse_part(pool *memory, span source, const char *path, size_t first_line)
{
    arena scratch = {.error = memory->error};
    text readable = {.memory = &scratch};
    make_readable(source, &readable);
    json_error_t error;
    json_t *json = json_loadb(text_string(&readable), readable.length, 0, &error);
    arena_release(&scratch);
    if (!json)
        refuse(memory->error, "%s:%zu: not valid JSON: %s", path,
               first_line + (size_t)(error.line > 0 ? error.line - 1 : 0), error.text);
    return pool_own_json(memory, json);
}

json_t *json_parse(pool *memory, span source, const char *path)
{
    return json_parse_part(memory, source, path, 1);
}

json_t *file_read_json(pool *memory, const char *path)
{
    span file;
    return textfile_map(memory, path, &file) ? json_parse(memory, file, path) : NULL;
}

static void append_replacing(text *out, const char *string, size_t length, const char *old,
                             const char *new, size_t new_length)
{
    const char *end = string + length;
    for (const char *found; (found = memmem(string, (size_t)(end - string), old, strlen(old)));) {
        text_append(out, string, (size_t)(found - string));
        text_append(out, new, new_length);
        string = found + strlen(old);
    }
    text_append(out, string, (size_t)(end - string));
}

span json_bytes(pool *memory, const char *string, size_t length)
{
    if (!memmem(string, length, ZERO_STAND_IN, strlen(ZERO_STAND_IN)))
        return (span){(const unsigned char *)string, length};
    text bytes = {.memory = &memory->arena};
    append_replacing(&bytes, string, length, ZERO_STAND_IN, "", 1);
    return (span){(const unsigned char *)bytes.data, bytes.length};
}

const char *json_key(pool *memory, span bytes)
{
    text key = {.memory = &memory->arena};
    for (size_t i = 0; i < bytes.size; i++)
        text_append(&key, bytes.bytes[i] ? (const char *)&bytes.bytes[i] : ZERO_STAND_IN,
                    bytes.bytes[i] ? 1 : strlen(ZERO_STAND_IN));
    return text_string(&key);
}

const char *json_spell(pool *memory, const json_t *json, size_t flags)
{
    char *dumped = json_dumps(json, flags | JSON_ENCODE_ANY);
    if (!dumped) {
        error_out_of_memory(memory->error);
        error_unwind(memory->error);
        return "";
    }
    pool_defer(memory, free, dumped);
    text spelt = {.memory = &memory->arena};
    append_replacing(&spelt, dumped, strlen(dumped), ZERO_STAND_IN, ZERO_ESCAPE,
                     strlen(ZERO_ESCAPE));
    return spelt.data;
}

const char *json_shown(pool *memory, const json_t *json)
{
    return json ? json_spell(memory, json, JSON_REAL_PRECISION(15)) : "missing";
}

bool json_is_truthy(const json_t *json)
{
    return json_is_true(json) || json_number_value(json) != 0 || json_string_length(json) ||
           json_array_size(json) || json_object_size(json);
}

bool json_read_integer(const json_t *json, int64_t *integer)
{
    double real = json_real_value(json);
    bool is_whole =
        json_is_real(json) && real > -0x1p53 && real < 0x1p53 && real == (double)(int64_t)real;
    *integer = is_whole ? (int64_t)real : json_integer_value(json);
    return is_whole || json_is_integer(json);
}

const char *json_string_at(const json_t *object, const char *key, const char *otherwise)
{
    const char *string = json_string_value(json_object_get(object, key));
    return string ? string : otherwise;
}

bool file_write_json(pool *memory, const char *path, const json_t *json)
{
    const char *line = pool_format(
        memory, "%s\n", json_spell(memory, json, JSON_INDENT(2) | JSON_REAL_PRECISION(15)));
    return atomic_file_replace(path, line, strlen(line), &memory->arena);
}
