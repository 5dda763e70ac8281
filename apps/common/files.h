/* Paths, folders, and files that are mapped for reading. */
#pragma once

#include "apps/common/pool.h"

#include <stdio.h>

typedef struct {
    const unsigned char *bytes;
    size_t size;
} span;

char *path_join(pool *memory, const char *folder, const char *name);
bool path_exists(const char *path);
bool path_is_folder(const char *path);
/* Creates the folder and its parents, and checks that it can be written. */
bool folder_make(pool *memory, const char *path);

/* The first run of characters that are not white space. NULL, with no error, if there is none or
 * the file cannot be read. */
const char *first_word(pool *memory, const char *string);
const char *file_first_word(pool *memory, const char *path);

/* The mapping lasts as long as the pool. A pipe is first copied to a temporary file. */
bool file_map(pool *memory, const char *path, span *contents);
bool stream_map(pool *memory, FILE *stream, const char *name, span *contents);
/* Gives back the pages around a part of a mapping that has been read. They stay readable. */
void file_release(span contents, size_t start, size_t stop);
