/* The compiled half of a step. */
#include "runtime/step/compiled.h"

#include <string.h>

int machine_code_find(const machine_code *code, const char *kernel_name)
{
    const kernel_binary *found = map_find(&code->by_kernel, kernel_name, strlen(kernel_name));
    return (int)(found - code->binaries.items);
}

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
