/* The compiled half of a step. */
#include "runtime/step/compiled.h"

#include <string.h>

int compiled_find_variant(const compiled_step *compiled, const cycle_place *places)
{
    size_t bytes = (size_t)compiled->cycles.count * sizeof *places;
    for (int i = 0; i < compiled->variants.count; i++)
        if (memcmp(compiled->variants.items[i]->places, places, bytes) == 0)
            return i;
    return -1;
}

void compiled_release(compiled_step *compiled)
{
    FOR_EACH (each, compiled->variables)
        (*each)->holders--;
    size_table_release(compiled->sizes);
    arena_release(&compiled->memory);
}
