/* What a config file may compute, with Python's results. NULL passes through; a new failure is
 * reported and gives NULL. */
#ifndef NANOGPT_OPERATORS_H
#define NANOGPT_OPERATORS_H

#include "python/value.h"

/* `symbol` is one of + - * / // % ** << == != < <= > >= and or. */
py_value *py_binary(pool *memory, const char *symbol, py_value *left, py_value *right);
/* The few pure functions that configs use, such as "str" and "time.time". */
py_value *py_call(pool *memory, const char *function, const py_value *arguments);
/* One field of an f-string; `specification` is what follows its colon. */
const char *py_format(pool *memory, const py_value *value, const char *specification);

#endif
