/* Files: mapped for reading, and replaced whole or not at all. */
#ifndef NANOGPT_FILES_H
#define NANOGPT_FILES_H

#include "base/pool.h"

#include <jansson.h>
#include <stdio.h>

typedef struct {
    const unsigned char *bytes;
    size_t size;
} span;

/* An unsigned little-endian number of 1 to 8 bytes. */
uint64_t little_endian(const unsigned char *bytes, size_t width);

char *path_join(pool *memory, const char *folder, const char *name);
bool path_exists(const char *path);
bool path_is_folder(const char *path);
/* Creates the folder and its parents, and checks that it can be written. */
bool folder_make(const char *path);

/* The mapping lasts as long as the pool. A pipe is first copied to a temporary file. */
bool file_map(pool *memory, const char *path, span *contents);
bool stream_map(pool *memory, FILE *stream, const char *name, span *contents);
/* Gives back the pages around a part of a mapping that has been read. They stay readable. */
void file_release(span contents, size_t start, size_t stop);
/* NULL if the file is not JSON. The pool owns the result. */
json_t *file_read_json(pool *memory, const char *path);
json_t *pool_own_json(pool *memory, json_t *json);

/* A file under a temporary name. It takes the place of `path` when committed, and is removed with
 * the pool otherwise. */
typedef struct {
    FILE *stream;
    const char *path, *temporary;
} draft;
draft *draft_open(pool *memory, const char *path);
bool draft_write(draft *file, const void *bytes, size_t size);
bool draft_commit(draft *file);
bool file_replace(const char *path, const void *bytes, size_t size);
bool file_write_json(const char *path, const json_t *json);

#endif
