/* Choosing variables by name. */
#include "core/glob.h"

#include <fnmatch.h>
#include <string.h>

bool glob_parse(arena *memory, const char *pattern, name_glob *out)
{
    *out = (name_glob){0};
    char *rest = arena_string(memory, pattern ? pattern : "*");
    if (!rest)
        return false;
    while (rest) {
        const char *alternative = strsep(&rest, "|");
        if (!LIST_PUSH(memory, out->alternatives, alternative))
            return false;
    }
    return true;
}

bool glob_matches(const name_glob *glob, const char *name)
{
    FOR_EACH (each, glob->alternatives)
        if (fnmatch(*each, name, 0) == 0)
            return true;
    return false;
}
