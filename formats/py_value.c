/* Building and reading Python values. */
#include "formats/py_value.h"

#include <string.h>

py_value *py_new(arena *memory, py_kind kind)
{
    py_value *value = NEW(memory, py_value);
    value->kind = kind;
    value->string = "";
    return value;
}

py_value *py_int(arena *memory, int64_t integer)
{
    py_value *value = py_new(memory, PY_INT);
    value->integer = integer;
    value->real = (double)integer;
    return value;
}

py_value *py_bool(arena *memory, bool truth)
{
    py_value *value = py_int(memory, truth);
    value->kind = PY_BOOL;
    return value;
}

py_value *py_float(arena *memory, double real)
{
    py_value *value = py_new(memory, PY_FLOAT);
    value->real = real;
    return value;
}

py_value *py_string(arena *memory, const char *bytes, size_t length)
{
    py_value *value = py_new(memory, PY_STRING);
    char *copy = NEW_ARRAY(memory, char, length + 1);
    value->string = length ? memcpy(copy, bytes, length) : copy;
    value->length = length;
    return value;
}

void py_append(arena *memory, py_value *container, py_value *item)
{
    LIST_PUSH(memory, *container, item);
}

bool py_is(const py_value *value, py_kind kind)
{
    return value && value->kind == kind;
}

bool py_is_number(const py_value *value)
{
    return py_is(value, PY_BOOL) || py_is(value, PY_INT) || py_is(value, PY_FLOAT);
}

py_value *py_item(const py_value *container, int64_t index)
{
    return container && index >= 0 && index < container->count ? container->items[index] : NULL;
}

py_value *py_get(const py_value *dict, const char *key)
{
    if (!py_is(dict, PY_DICT))
        return NULL;
    for (int end = dict->count; end >= 2; end -= 2) { /* the last assignment holds */
        const py_value *candidate = dict->items[end - 2];
        if (candidate->kind == PY_STRING && strcmp(candidate->string, key) == 0)
            return dict->items[end - 1];
    }
    return NULL;
}

const char *py_type_name(const py_value *value)
{
    static const char *const names[] = {
        [PY_NONE] = "None",      [PY_BOOL] = "a bool",       [PY_INT] = "an integer",
        [PY_FLOAT] = "a float",  [PY_STRING] = "a string",   [PY_BYTES] = "bytes",
        [PY_LIST] = "a list",    [PY_DICT] = "a dictionary", [PY_NAME] = "a class",
        [PY_CALL] = "an object",
    };
    return value ? names[value->kind] : "missing";
}
