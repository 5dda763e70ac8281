/* The system's C compiler, and loading what it builds. */
#pragma once

#include <limits.h>

#include "core/text.h"
#include "device/cpu/levels.h"

typedef struct {
    char path[PATH_MAX]; /* empty if there is none */
    uint64_t identity;   /* of the program and the options that it is given */
    char machine[2][32]; /* the options that choose instructions and tuning */
    bool wide_vectors;   /* it is x86, where 512 bits are used only if asked for */
} c_compiler;

/* The program that REEL_CC names, else the first of cc, gcc and clang on the PATH. */
void c_compiler_find(c_compiler *out);
/* The same program, to build for a level instead of this processor. */
void c_compiler_find_for(c_compiler *out, const cpu_level *level, bool tuned_here);
bool c_compiler_absent(error_slot *error); /* says why there is none, and returns false */

/* A shared object. Errors go to the binary's arena. */
bool c_compiler_build(const c_compiler *compiler, const char *source, text *binary);

/* A handle for dlsym and dlclose. */
void *shared_object_load(const void *binary, size_t bytes, error_slot *error);
