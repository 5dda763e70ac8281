/* JSON values that a pool owns, and JSON files.
 *
 * jansson cannot read a key with a zero character, and a vocabulary may have one. So between
 * parsing and spelling, U+10FFFE, which Unicode reserves for such inner uses, stands in for it. */
#pragma once

#include "apps/common/files.h"

#include <jansson.h>

json_t *pool_own_json(pool *memory, json_t *json);

/* These give NULL unless it is JSON. The pool owns the result. */
json_t *json_parse(pool *memory, span source, const char *path);
json_t *json_parse_part(pool *memory, span source, const char *path, size_t first_line);
json_t *file_read_json(pool *memory, const char *path);

const char *json_spell(pool *memory, const json_t *json, size_t flags);
const char *json_shown(pool *memory, const json_t *json); /* for a message; it takes NULL */
bool file_write_json(pool *memory, const char *path, const json_t *json);

/* The bytes that a string or a key stands for, and the key that stands for some bytes. */
span json_bytes(pool *memory, const char *string, size_t length);
const char *json_key(pool *memory, span bytes);

/* As Python sees it: false for NULL, null, false, 0 and anything empty. */
bool json_is_truthy(const json_t *json);
/* Also takes a whole real, which is how tables write the integers of a column with gaps. */
bool json_read_integer(const json_t *json, int64_t *integer);
const char *json_string_at(const json_t *object, const char *key, const char *otherwise);
