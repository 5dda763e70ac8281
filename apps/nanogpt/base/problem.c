/* The first failure's message. Only the main thread reports failures. */
#include "base/problem.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static char message[4096];

void problem_set(const char *format, ...)
{
    if (message[0])
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
}

void problem_prefix(const char *format, ...)
{
    char context[1024];
    char cause[sizeof message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    memcpy(cause, message, sizeof cause);
    problem_clear();
    problem_set("%s: %s", context, cause);
}

const char *problem_message(void)
{
    return message[0] ? message : NULL;
}

void problem_clear(void)
{
    message[0] = '\0';
}

void notice(const char *format, ...)
{
    fflush(stdout);
    fputs("nanogpt: ", stderr);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
}
