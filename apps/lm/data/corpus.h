/* The files that data is read from: texts, and JSON records. */
#pragma once

#include "apps/common/json.h"

typedef struct {
    const char *name; /* as it was given */
    LIST(const char *) paths;
    span first;    /* stays mapped, since it may be a pipe and is read more than once */
    bool is_plain; /* its one file is a text, though named as records */
} corpus;

/* Each name is a file, or a folder, which stands for the texts and records anywhere below it. Given
 * `val`, a folder's records that are named for validation go there, and those for testing are left
 * out. Either corpus may come back without files. */
bool corpus_open(pool *memory, const char *const *names, int count, corpus *train, corpus *val);

/* Refuses one without files. */
bool corpus_check(const corpus *files, error_slot *error);

/* Files hold records by their names, so that any text can still be learnt as a text. */
bool corpus_file_has_records(const corpus *files, int index);
bool corpus_has_records(const corpus *files);
static inline bool corpus_is_one_text(const corpus *files)
{
    return files->paths.count == 1 && !corpus_has_records(files);
}
