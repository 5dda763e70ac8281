/* What a config file may compute, with Python's results. A failure gives NULL. */
#pragma once

#include "formats/py_value.h"

bool py_truth(const py_value *value);
/* `symbol` is one of + - * / // % ** << == != < <= > >=. */
py_value *py_binary(arena *memory, const char *symbol, py_value *left, py_value *right);
/* The few pure functions that configs use, such as "str" and "time.time". */
py_value *py_call(arena *memory, const char *function, const py_value *arguments);
/* One field of an f-string; `specification` is what follows its colon. */
py_value *py_format(arena *memory, const py_value *value, const char *specification);
