/* The levels of instruction set for which kernels can be built, so that they run on other
 * processors than this one. */
#pragma once

#include <stdbool.h>

typedef struct cpu_level {
    const char *name; /* as the C compiler's -march takes it */
    bool x86;
    int vector_bytes;
} cpu_level;

const cpu_level *cpu_level_named(const char *name); /* NULL if there is none */
const cpu_level *cpu_level_here(void);              /* the highest that this processor has */
bool cpu_level_runs_here(const cpu_level *level);
