/* Waiting for other ranks, and saying for what. */
#include "core/clock.h"
#include "dist/transport.h"

#include <sched.h>
#include <stdarg.h>
#include <stdio.h>

deadline deadline_begin(const launcher *started, error_slot *error, const char *purpose)
{
    return (deadline){started, error, purpose, clock_seconds()};
}

bool deadline_fail(const deadline *wait, const char *format, ...)
{
    char reason[sizeof wait->error->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    return error_set(wait->error, REEL_RANK_ERROR, "rank %d of %d, while waiting for %s: %s",
                     wait->started->rank, wait->started->rank_count, wait->purpose, reason);
}

bool deadline_allows(const deadline *wait, double seconds_waited)
{
    return seconds_waited < wait->started->timeout_seconds ||
           deadline_fail(wait,
                         "no answer in %g s; another rank has died, never started or is at "
                         "another call (REEL_RANK_TIMEOUT sets the seconds)",
                         wait->started->timeout_seconds);
}

bool deadline_pause(const deadline *wait)
{
    double waited = clock_seconds() - wait->since;
    if (waited < 0.1)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
    return deadline_allows(wait, waited);
}
