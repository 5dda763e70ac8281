/* Python's operators and a few of its pure functions, on numbers and strings. */
#include "apps/nanogpt/python/operators.h"

#include "apps/common/errors.h"
#include "apps/nanogpt/python/spelling.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static bool is(const char *symbol, const char *candidate)
{
    return strcmp(symbol, candidate) == 0;
}

static py_value *failure(arena *memory, const char *reason)
{
    refuse(memory->error, "%s", reason);
    return NULL;
}

bool py_truth(const py_value *value)
{
    return value->real != 0 || value->length || value->count;
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent > 0; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result))
            return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            return true;
    }
    return false;
}

static py_value *integer_arithmetic(arena *memory, const char *symbol, int64_t a, int64_t b)
{
    int64_t result = 0;
    bool overflow = false;
    if (is(symbol, "+")) {
        overflow = __builtin_add_overflow(a, b, &result);
    } else if (is(symbol, "-")) {
        overflow = __builtin_sub_overflow(a, b, &result);
    } else if (is(symbol, "*")) {
        overflow = __builtin_mul_overflow(a, b, &result);
    } else if (is(symbol, "**")) {
        overflow = power_overflows(a, b, &result);
    } else if (is(symbol, "<<")) {
        overflow =
            b < 0 || power_overflows(2, b, &result) || __builtin_mul_overflow(a, result, &result);
    } else if (b == 0) {
        return failure(memory, "division by zero");
    } else if (a == INT64_MIN && b == -1) {
        overflow = true;
    } else {
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        result = is(symbol, "//") ? a / b - rounded_up : a % b + (rounded_up ? b : 0);
    }
    return overflow ? failure(memory, "the result does not fit in 64 bits")
                    : py_int(memory, result);
}

static py_value *float_arithmetic(arena *memory, const char *symbol, double a, double b)
{
    if (is(symbol, "+") || is(symbol, "-"))
        return py_float(memory, is(symbol, "+") ? a + b : a - b);
    if (is(symbol, "*") || is(symbol, "**"))
        return py_float(memory, is(symbol, "*") ? a * b : pow(a, b));
    if (is(symbol, "<<"))
        return failure(memory, "<< takes integers");
    if (b == 0)
        return failure(memory, "division by zero");
    if (is(symbol, "/"))
        return py_float(memory, a / b);
    double remainder = fmod(a, b);
    if (remainder != 0 && (remainder < 0) != (b < 0))
        remainder += b;
    return py_float(memory, is(symbol, "%") ? remainder : round((a - remainder) / b));
}

static py_value *comparison(arena *memory, const char *symbol, int order)
{
    if (is(symbol, "!="))
        return py_bool(memory, order != 0);
    return py_bool(memory, strchr(symbol, "<=>"[(order > 0) - (order < 0) + 1]) != NULL);
}

py_value *py_binary(arena *memory, const char *symbol, py_value *left, py_value *right)
{
    bool numbers = py_is_number(left) && py_is_number(right);
    bool strings = left->kind == PY_STRING && right->kind == PY_STRING;
    bool compares = strchr("<=>!", symbol[0]) && !is(symbol, "<<");
    if (compares && numbers)
        return comparison(memory, symbol, (left->real > right->real) - (left->real < right->real));
    if (compares && strings)
        return comparison(memory, symbol, strcmp(left->string, right->string));
    if ((is(symbol, "==") || is(symbol, "!=")) &&
        (left->kind != right->kind || left->kind == PY_NONE))
        return comparison(memory, symbol, left->kind != right->kind);
    if (strings && is(symbol, "+"))
        return py_string(memory, arena_printf(memory, "%s%s", left->string, right->string),
                         strlen(left->string) + strlen(right->string));
    if (!numbers) {
        refuse(memory->error, "cannot apply %s to %s and %s", symbol, py_type_name(left),
               py_type_name(right));
        return NULL;
    }
    if (left->kind == PY_FLOAT || right->kind == PY_FLOAT || is(symbol, "/") ||
        (is(symbol, "**") && right->integer < 0))
        return float_arithmetic(memory, symbol, left->real, right->real);
    return integer_arithmetic(memory, symbol, left->integer, right->integer);
}

static py_value *as_float(arena *memory, const py_value *value)
{
    char *end = NULL;
    double real = value->kind == PY_STRING ? strtod(value->string, &end) : value->real;
    if (py_is_number(value) || (end && end != value->string && *end == '\0'))
        return py_float(memory, real);
    refuse(memory->error, "%s is not a number", py_repr(memory, value));
    return NULL;
}

static py_value *as_integer(arena *memory, py_value *value, double (*rounding)(double))
{
    if (value->kind == PY_INT)
        return value;
    const py_value *number = as_float(memory, value);
    if (number && !(fabs(number->real) < 0x1p63))
        return failure(memory, "the result does not fit in 64 bits");
    return number ? py_int(memory, (int64_t)rounding(number->real)) : NULL;
}

static py_value *from_c_string(arena *memory, const char *string)
{
    return py_string(memory, string, strlen(string));
}

static py_value *formatted_time(arena *memory, const char *format)
{
    char spelt[256] = "";
    struct tm local;
    time_t now = time(NULL);
    size_t length = localtime_r(&now, &local) ? strftime(spelt, sizeof spelt, format, &local) : 0;
    return py_string(memory, spelt, length);
}

/* NULL without an error if there is no such function of one argument. */
static py_value *call_with_one(arena *memory, const char *function, py_value *argument)
{
    static const struct {
        const char *name;
        double (*rounding)(double);
    } roundings[] = {
        {"int", trunc}, {"round", nearbyint}, {"math.floor", floor}, {"math.ceil", ceil}};
    for (int i = 0; i < COUNT_OF(roundings); i++)
        if (is(function, roundings[i].name))
            return as_integer(memory, argument, roundings[i].rounding);
    if (is(function, "str") && argument->kind <= PY_STRING)
        return from_c_string(memory, py_str(memory, argument));
    if (is(function, "float"))
        return as_float(memory, argument);
    if (is(function, "math.sqrt"))
        return py_binary(memory, "**", argument, py_float(memory, 0.5));
    if (is(function, "time.strftime") && argument->kind == PY_STRING)
        return formatted_time(memory, argument->string);
    return NULL;
}

static py_value *extreme(arena *memory, const char *better, const py_value *candidates)
{
    py_value *best = candidates->items[0];
    for (int i = 1; i < candidates->count; i++) {
        const py_value *wins = py_binary(memory, better, candidates->items[i], best);
        if (!wins)
            return NULL;
        best = wins->integer ? candidates->items[i] : best;
    }
    return best;
}

/* Through decimal digits, as Python rounds. */
static py_value *round_to_places(arena *memory, const py_value *number, const py_value *places)
{
    if (!py_is_number(number) || places->kind != PY_INT || places->integer < 0)
        return failure(memory, "round() takes a number, and places from 0 up");
    if (number->kind != PY_FLOAT)
        return py_int(memory, number->integer);
    int digits = (int)fmin((double)places->integer, 340);
    return py_float(memory, strtod(arena_printf(memory, "%.*f", digits, number->real), NULL));
}

py_value *py_call(arena *memory, const char *function, const py_value *arguments)
{
    if (is(function, "time.time") && arguments->count == 0) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        return py_float(memory, (double)now.tv_sec + (double)now.tv_nsec * 1e-9);
    }
    if ((is(function, "min") || is(function, "max")) && arguments->count >= 2)
        return extreme(memory, is(function, "min") ? "<" : ">", arguments);
    if (is(function, "round") && arguments->count == 2)
        return round_to_places(memory, arguments->items[0], arguments->items[1]);
    if (is(function, "print")) /* the whole file is printed anyway */
        return py_new(memory, PY_NONE);
    py_value *result =
        arguments->count == 1 ? call_with_one(memory, function, arguments->items[0]) : NULL;
    if (!result)
        refuse(memory->error, "cannot call %s(): a config is read as data, never run", function);
    return result;
}

static const char *formatted(arena *memory, const py_value *value, const char *specification)
{
    if (!specification[0] && value->kind <= PY_STRING)
        return py_str(memory, value);
    char *rest = (char *)specification;
    bool padded = *rest == '0';
    long width = padded ? strtol(rest, &rest, 10) : 0;
    long precision = *rest == '.' ? strtol(rest + 1, &rest, 10) : 6;
    if (py_is_number(value) && width <= 64 && precision >= 0 && precision <= 64) {
        if (value->kind != PY_FLOAT && (is(rest, "d") || (padded && is(rest, ""))))
            return arena_printf(memory, "%0*" PRId64, (int)width, value->integer);
        if (is(rest, "f"))
            return arena_printf(memory, "%0*.*f", (int)width, (int)precision, value->real);
        if (is(rest, "e"))
            return arena_printf(memory, "%0*.*e", (int)width, (int)precision, value->real);
        if (is(rest, "g"))
            return arena_printf(memory, "%0*.*g", (int)width, (int)precision, value->real);
    }
    refuse(memory->error, "cannot format %s with ':%s'", py_type_name(value), specification);
    return NULL;
}

py_value *py_format(arena *memory, const py_value *value, const char *specification)
{
    const char *spelt = formatted(memory, value, specification);
    return spelt ? from_c_string(memory, spelt) : NULL;
}
