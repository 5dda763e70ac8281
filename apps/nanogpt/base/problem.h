/* How the program fails: the first cause is kept, callers return false, and main prints it. */
#ifndef NANOGPT_PROBLEM_H
#define NANOGPT_PROBLEM_H

#include <stdbool.h>

#define FORMAT(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

FORMAT(1) void problem_set(const char *format, ...);
/* Puts "CONTEXT: " before the kept message. */
FORMAT(1) void problem_prefix(const char *format, ...);
const char *problem_message(void); /* NULL while all is well */
void problem_clear(void);

/* The same as expressions that are false, for `return refuse(...)`. */
#define refuse(...) (problem_set(__VA_ARGS__), problem_outcome())
#define refuse_within(...) (problem_prefix(__VA_ARGS__), problem_outcome())
static inline bool problem_outcome(void)
{
    return false;
}

/* One line on standard error about something that does not stop the run. */
FORMAT(1) void notice(const char *format, ...);

#endif
