/* Python's data, as config files and pickles describe it. A value is never code: a class is only
 * its name, and a call is only the name with its arguments. */
#pragma once

#include "core/arena.h"

typedef enum {
    PY_NONE,
    PY_BOOL,
    PY_INT,
    PY_FLOAT,
    PY_STRING,
    PY_BYTES,
    PY_LIST, /* also tuples and sets */
    PY_DICT, /* items: key, value, key, value, ... */
    PY_NAME, /* string: "module.name" */
    PY_CALL, /* items: what is called, then its arguments as one value */
} py_kind;

typedef struct py_value {
    py_kind kind;
    int64_t integer; /* also a bool */
    double real;     /* set for every number */
    const char *string;
    size_t length;
    struct py_value **items;
    int count, capacity;
} py_value;

/* These check no allocation, and so run under error_guard. */
py_value *py_new(arena *memory, py_kind kind);
py_value *py_bool(arena *memory, bool truth);
py_value *py_int(arena *memory, int64_t integer);
py_value *py_float(arena *memory, double real);
py_value *py_string(arena *memory, const char *bytes, size_t length);
void py_append(arena *memory, py_value *container, py_value *item);

/* These take NULL and values of any kind, so that a lookup can be chained and checked once. */
bool py_is(const py_value *value, py_kind kind);
bool py_is_number(const py_value *value);
py_value *py_item(const py_value *container, int64_t index);
py_value *py_get(const py_value *dict, const char *key);
const char *py_type_name(const py_value *value);
