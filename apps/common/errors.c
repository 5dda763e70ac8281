/* Adds to, clears and passes on the message of an error slot. */
#include "apps/common/errors.h"

#include <stdarg.h>
#include <stdio.h>

void error_prefix(error_slot *error, const char *format, ...)
{
    char place[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(place, sizeof place, format, arguments);
    va_end(arguments);
    error_slot cause = *error;
    error_clear(error);
    error_set(error, cause.status, "%s: %s", place, cause.message);
}

void error_clear(error_slot *error)
{
    error->status = REEL_OK;
    error->message[0] = '\0';
}

bool context_is_well(const reel_context *ctx, error_slot *error)
{
    if (!reel_error(ctx))
        return true;
    if (reel_rank_count(ctx) > 1)
        return error_set(error, reel_error_status(ctx), "rank %d: %s", reel_rank(ctx),
                         reel_error(ctx));
    return error_set(error, reel_error_status(ctx), "%s", reel_error(ctx));
}
