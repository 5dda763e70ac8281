/* The system's C compiler, and loading what it builds. */
#pragma once

#include <limits.h>

#include "core/text.h"

typedef struct {
    char path[PATH_MAX]; /* empty if there is none */
    uint64_t identity;   /* of the program and the options that it is given */
} c_compiler;

/* The program that REEL_CC names, else the first of cc, gcc and clang on the PATH. */
void c_compiler_find(c_compiler *out);
const char *c_compiler_remedy(void); /* for when there is none */

/* A shared object for this processor. Errors go to the binary's arena. */
bool c_compiler_build(const c_compiler *compiler, const char *source, text *binary);

/* A handle for dlsym and dlclose. */
void *shared_object_load(const void *binary, size_t bytes, error_slot *error);
