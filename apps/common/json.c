/* Reads and writes JSON files. */
#include "apps/common/json.h"

#include "apps/common/files.h"
#include "formats/atomic_file.h"

#include <errno.h>
#include <string.h>

static void release_json(void *json)
{
    json_decref(json);
}

json_t *pool_own_json(pool *memory, json_t *json)
{
    pool_defer(memory, release_json, json);
    return json;
}

json_t *file_read_json(pool *memory, const char *path)
{
    span file;
    if (!file_map(memory, path, &file))
        return NULL;
    size_t mark = file.size >= 3 && memcmp(file.bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t error;
    json_t *json = json_loadb((const char *)file.bytes + mark, file.size - mark, 0, &error);
    if (!json)
        refuse(memory->error, "%s:%d: not valid JSON: %s", path, error.line, error.text);
    return pool_own_json(memory, json);
}

bool file_write_json(pool *memory, const char *path, const json_t *json)
{
    atomic_file file;
    if (atomic_file_begin(&file, path, &memory->arena) &&
        (json_dumpf(json, file.stream, JSON_INDENT(2) | JSON_REAL_PRECISION(15)) != 0 ||
         fputc('\n', file.stream) < 0))
        refuse(memory->error, "cannot write %s: %s", path, strerror(errno));
    return atomic_file_end(&file);
}
