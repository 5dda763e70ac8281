/* The first error of a context, and the guard that turns an error into an early return. */
#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>

static void keep_first(error_slot *error, reel_status status, const char *format, va_list values)
{
    if (!error_ok(error))
        return;
    error->status = status;
    (void)vsnprintf(error->message, sizeof error->message, format, values);
}

bool error_set(error_slot *error, reel_status status, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    keep_first(error, status, format, values);
    va_end(values);
    return false;
}

bool error_out_of_memory(error_slot *error)
{
    return error_set(error, REEL_OUT_OF_MEMORY, "out of host memory");
}

bool error_guard(error_slot *error, void (*work)(void *data), void *data)
{
    jmp_buf here;
    jmp_buf *outer = error->escape;
    error->escape = &here;
    if (!setjmp(here))
        work(data);
    error->escape = outer;
    return error_ok(error);
}

void error_unwind(error_slot *error)
{
    if (error->escape)
        longjmp(*error->escape, 1);
}

_Noreturn void error_escape(error_slot *error, reel_status status, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    keep_first(error, status, format, values);
    va_end(values);
    longjmp(*error->escape, 1);
}
