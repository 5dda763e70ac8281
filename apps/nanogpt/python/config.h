/* Reads a Python config file as data: assignments of expressions over literals and earlier names.
 */
#pragma once

#include "formats/py_value.h"

#define CONFIG_MAX_BYTES (1 << 20)

typedef struct {
    const char *name;
    py_value *value;
    const char *origin; /* "file:line" or the flag that set it; NULL for a default */
    bool was_read;      /* by a later expression */
} config_binding;

/* The names that are set so far. Start one as {.memory = arena}. */
typedef struct {
    arena *memory;
    LIST(config_binding) bindings;
} config_names;

config_binding *config_find(const config_names *names, const char *name);
void config_set(config_names *names, const char *name, py_value *value, const char *origin);

/* Applies the file's assignments in order. A failure names `path` and the line. */
bool config_read(config_names *names, const char *path, const char *source);
/* One expression that uses no names, or NULL, with no error, if `source` is not one. */
py_value *config_literal(arena *memory, const char *source);
