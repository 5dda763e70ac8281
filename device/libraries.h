/* Finds and opens the libraries that reel can do without. */
#pragma once

#include <limits.h>

#include "core/error.h"

typedef struct {
    const char *title;    /* "cuDNN" */
    const char *variable; /* names a file or a folder to use and no other, or says "none" */
    const char *files[4]; /* versioned names, the preferred first */
    const char *package;  /* its folder among pip's nvidia packages */
    const char *remedy;
} library_description;

extern const library_description nccl_description; /* for dist/, and for reel_doctor */

typedef struct {
    const char *name;
    size_t offset; /* of its pointer in the caller's table */
} library_symbol;

/* For a table whose fields are named after the functions. */
#define LIBRARY_FIELD(name) __typeof__(name) *(name);
#define LIBRARY_SYMBOL(table, name) {#name, offsetof(table, name)},

typedef struct {
    void *handle; /* never closed: these libraries keep threads and exit handlers */
    char path[PATH_MAX];
} library;

/* False in a statically linked program, where dlopen would bring in a second C library and crash.
 */
bool can_load_code(void);
bool refuse_loading_code(error_slot *error); /* says so, and returns false */

/* Tries the loader's own path, then the toolkit, conda and pip, and fills `table` from `symbols`,
 * which end with a NULL name. The error says what is missing and what to do about it. */
bool library_open(library *out, const library_description *wanted, const library_symbol *symbols,
                  void *table, error_slot *error);

/* Opens the files beside `opened` that match a pattern, for a library that will ask the loader for
 * them by name. */
void library_open_beside(const library *opened, const char *pattern);
