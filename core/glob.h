/* Choosing variables by name. */
#pragma once

#include "core/arena.h"

/* Shell patterns, with `|` between alternatives. */
typedef struct {
    LIST(const char *) alternatives;
} name_glob;

/* A NULL pattern matches every name. False if memory ran out. */
bool glob_parse(arena *memory, const char *pattern, name_glob *out);
bool glob_matches(const name_glob *glob, const char *name);
