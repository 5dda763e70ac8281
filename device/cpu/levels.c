/* The x86-64 levels are those of its ABI; each includes the ones before it. */
#include "device/cpu/levels.h"

#include <string.h>

#include "core/arena.h"

enum { X86_64, X86_64_V2, X86_64_V3, X86_64_V4, ARMV8 };

static const cpu_level levels[] = {
    [X86_64] = {"x86-64", true, 16},       [X86_64_V2] = {"x86-64-v2", true, 16},
    [X86_64_V3] = {"x86-64-v3", true, 32}, [X86_64_V4] = {"x86-64-v4", true, 64},
    [ARMV8] = {"armv8-a", false, 16},
};

const cpu_level *cpu_level_named(const char *name)
{
    for (int i = 0; i < COUNT_OF(levels); i++)
        if (strcmp(levels[i].name, name) == 0)
            return &levels[i];
    return NULL;
}

const cpu_level *cpu_level_here(void)
{
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
    if (!HAS("sse4.2") || !HAS("ssse3") || !HAS("popcnt"))
        return &levels[X86_64];
    if (!HAS("avx2") || !HAS("fma") || !HAS("bmi") || !HAS("bmi2"))
        return &levels[X86_64_V2];
    if (!HAS("avx512f") || !HAS("avx512bw") || !HAS("avx512cd") || !HAS("avx512dq") ||
        !HAS("avx512vl"))
        return &levels[X86_64_V3];
    return &levels[X86_64_V4];
#else
    return &levels[ARMV8];
#endif
}

bool cpu_level_runs_here(const cpu_level *level)
{
    return level->x86 == cpu_level_here()->x86 && level <= cpu_level_here();
}
