/* What reel adds to a safetensors file's metadata; docs/checkpoints.md describes it. */
#pragma once

#include "runtime/step/step.h"

#include <string.h>

#define CHECKPOINT_VERSION "1"
#define RESERVED_PREFIX "reel."
#define VERSION_KEY "reel.version"
/* One letter for each tensor, in the byte order of their names: p for a parameter, s for state. */
#define KINDS_KEY "reel.kinds"

/* A NULL prefix is an empty one. */
static inline bool has_prefix(const char *name, const char *prefix)
{
    return !prefix || strncmp(name, prefix, strlen(prefix)) == 0;
}

/* The name under another prefix. It must have the old one. */
static inline const char *name_moved(arena *memory, const char *name, const char *old_prefix,
                                     const char *new_prefix)
{
    const char *rest = name + (old_prefix ? strlen(old_prefix) : 0);
    return new_prefix ? arena_printf(memory, "%s%s", new_prefix, rest) : rest;
}

/* Fails if the step has a parameter that a file loaded before any recording should have had. */
bool keep_load_promises(reel_step *step);
