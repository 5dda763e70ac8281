/* JSON values that a pool owns, and JSON files. */
#pragma once

#include "apps/common/pool.h"

#include <jansson.h>

json_t *pool_own_json(pool *memory, json_t *json);
/* NULL if the file is not JSON. The pool owns the result. */
json_t *file_read_json(pool *memory, const char *path);
bool file_write_json(pool *memory, const char *path, const json_t *json);
