/* Python's data, as config files and pickles describe it. A value is never code: a class is only
 * its name, and a call is only the name with its arguments. */
#ifndef NANOGPT_VALUE_H
#define NANOGPT_VALUE_H

#include "base/pool.h"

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
    size_t count, capacity;
} py_value;

py_value *py_new(pool *memory, py_kind kind);
py_value *py_bool(pool *memory, bool truth);
py_value *py_int(pool *memory, int64_t integer);
py_value *py_float(pool *memory, double real);
py_value *py_string(pool *memory, const char *bytes, size_t length);
void py_append(pool *memory, py_value *container, py_value *item);

/* These take NULL and values of any kind, so that a lookup can be chained and checked once. */
bool py_is(const py_value *value, py_kind kind);
bool py_is_number(const py_value *value);
py_value *py_item(const py_value *container, size_t index);
py_value *py_get(const py_value *dict, const char *key);

bool py_truth(const py_value *value);
const char *py_type_name(const py_value *value);
/* As Python's str() and repr() for numbers and strings; other values give their type. */
const char *py_str(pool *memory, const py_value *value);
const char *py_repr(pool *memory, const py_value *value);

#endif
