/* Python's str() and repr(). */
#include "apps/nanogpt/python/spelling.h"

#include "core/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The fewest digits that read back as the same number, in the notation that Python picks. */
static const char *float_text(arena *memory, double real)
{
    if (!isfinite(real))
        return isnan(real) ? "nan" : arena_printf(memory, "%sinf", real < 0 ? "-" : "");
    char scientific[32];
    int decimals = -1;
    do
        snprintf(scientific, sizeof scientific, "%.*e", ++decimals, real);
    while (decimals < 16 && strtod(scientific, NULL) != real);
    int exponent = (int)strtol(scientific + strcspn(scientific, "e") + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        return arena_printf(memory, "%s", scientific);
    return arena_printf(memory, "%.*f", decimals > exponent ? decimals - exponent : 1, real);
}

const char *py_str(arena *memory, const py_value *value)
{
    switch (value->kind) {
    case PY_BOOL:
        return value->integer ? "True" : "False";
    case PY_INT:
        return arena_printf(memory, "%" PRId64, value->integer);
    case PY_FLOAT:
        return float_text(memory, value->real);
    case PY_STRING:
        return value->string;
    default:
        return py_type_name(value);
    }
}

const char *py_repr(arena *memory, const py_value *value)
{
    if (value->kind != PY_STRING)
        return py_str(memory, value);
    text quoted = {.memory = memory};
    for (size_t i = 0; i < value->length; i++) {
        unsigned char byte = (unsigned char)value->string[i];
        if (byte == '\n')
            text_printf(&quoted, "\\n");
        else if (byte < ' ' || byte == 0x7f)
            text_printf(&quoted, "\\x%02x", byte);
        else
            text_printf(&quoted, "%s%c", byte == '\\' || byte == '\'' ? "\\" : "", byte);
    }
    return arena_printf(memory, "'%s'", text_string(&quoted));
}
