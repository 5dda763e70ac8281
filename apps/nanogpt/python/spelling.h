/* Python's str() and repr() for numbers and strings. Other values give their type. */
#pragma once

#include "formats/py_value.h"

const char *py_str(arena *memory, const py_value *value);
const char *py_repr(arena *memory, const py_value *value);
