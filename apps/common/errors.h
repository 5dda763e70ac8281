/* How the programs fail. The first cause is kept in the error slot of a handle, usually a pool;
 * callers return false or NULL; and whoever made the slot shows its message. */
#pragma once

#include "core/error.h"

#include <reel/reel.h>

/* Puts "PLACE: " before the kept message. */
void error_prefix(error_slot *error, const char *format, ...) PRINTF_LIKE(2, 3);
void error_clear(error_slot *error);

/* These are false where a static analyser can see it, for `return refuse(...)`. */
#define refuse(error, ...) (error_set(error, REEL_INVALID, __VA_ARGS__), refused())
#define refuse_within(error, ...) (error_prefix(error, __VA_ARGS__), refused())
static inline bool refused(void)
{
    return false;
}

/* Whether the context is free of errors. If it is not, its error goes into the slot. */
bool context_is_well(const reel_context *ctx, error_slot *error);
