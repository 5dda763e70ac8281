/* Building, reading and printing Python values. */
#include "python/value.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

py_value *py_new(pool *memory, py_kind kind)
{
    py_value *value = POOL_NEW(memory, py_value, 1);
    value->kind = kind;
    value->string = "";
    return value;
}

py_value *py_int(pool *memory, int64_t integer)
{
    py_value *value = py_new(memory, PY_INT);
    value->integer = integer;
    value->real = (double)integer;
    return value;
}

py_value *py_bool(pool *memory, bool truth)
{
    py_value *value = py_int(memory, truth);
    value->kind = PY_BOOL;
    return value;
}

py_value *py_float(pool *memory, double real)
{
    py_value *value = py_new(memory, PY_FLOAT);
    value->real = real;
    return value;
}

py_value *py_string(pool *memory, const char *bytes, size_t length)
{
    py_value *value = py_new(memory, PY_STRING);
    value->string = pool_string(memory, bytes, length);
    value->length = length;
    return value;
}

void py_append(pool *memory, py_value *container, py_value *item)
{
    container->items =
        (py_value **)pool_reserve(memory, (void *)container->items, &container->capacity,
                                  container->count + 1, sizeof(py_value *));
    container->items[container->count++] = item;
}

bool py_is(const py_value *value, py_kind kind)
{
    return value && value->kind == kind;
}

bool py_is_number(const py_value *value)
{
    return py_is(value, PY_BOOL) || py_is(value, PY_INT) || py_is(value, PY_FLOAT);
}

py_value *py_item(const py_value *container, size_t index)
{
    return container && index < container->count ? container->items[index] : NULL;
}

py_value *py_get(const py_value *dict, const char *key)
{
    if (!py_is(dict, PY_DICT))
        return NULL;
    for (size_t end = dict->count; end >= 2; end -= 2) { /* the last assignment holds */
        const py_value *candidate = dict->items[end - 2];
        if (candidate->kind == PY_STRING && strcmp(candidate->string, key) == 0)
            return dict->items[end - 1];
    }
    return NULL;
}

bool py_truth(const py_value *value)
{
    return value->real != 0 || value->length || value->count;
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

/* The fewest digits that read back as the same number, in the notation that Python picks. */
static const char *float_text(pool *memory, double real)
{
    if (!isfinite(real))
        return isnan(real) ? "nan" : pool_format(memory, "%sinf", real < 0 ? "-" : "");
    char scientific[32];
    int decimals = -1;
    do
        snprintf(scientific, sizeof scientific, "%.*e", ++decimals, real);
    while (decimals < 16 && strtod(scientific, NULL) != real);
    int exponent = (int)strtol(scientific + strcspn(scientific, "e") + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        return pool_format(memory, "%s", scientific);
    return pool_format(memory, "%.*f", decimals > exponent ? decimals - exponent : 1, real);
}

const char *py_str(pool *memory, const py_value *value)
{
    switch (value->kind) {
    case PY_BOOL:
        return value->integer ? "True" : "False";
    case PY_INT:
        return pool_format(memory, "%" PRId64, value->integer);
    case PY_FLOAT:
        return float_text(memory, value->real);
    case PY_STRING:
        return value->string;
    default:
        return py_type_name(value);
    }
}

const char *py_repr(pool *memory, const py_value *value)
{
    if (value->kind != PY_STRING)
        return py_str(memory, value);
    buffer quoted = {.memory = memory};
    buffer_add_byte(&quoted, '\'');
    for (size_t i = 0; i < value->length; i++) {
        unsigned char byte = (unsigned char)value->string[i];
        if (byte == '\n') {
            buffer_add(&quoted, "\\n", 2);
        } else if (byte < ' ' || byte == 0x7f) {
            buffer_add(&quoted, pool_format(memory, "\\x%02x", byte), 4);
        } else {
            buffer_add(&quoted, "\\", byte == '\\' || byte == '\'');
            buffer_add_byte(&quoted, byte);
        }
    }
    buffer_add_byte(&quoted, '\'');
    return quoted.bytes;
}
