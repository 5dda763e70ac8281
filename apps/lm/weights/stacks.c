/* Names the matrices of a stack. */
#include "apps/lm/weights/stacks.h"

#include <inttypes.h>
#include <string.h>

tensor_list stack_parts(pool *memory, reel_tensor_info parameter)
{
    tensor_list parts = {0};
    const char *kind = strrchr(parameter.name, '.');
    if (parameter.shape.rank != 3 || !kind) {
        LIST_PUSH(&memory->arena, parts, parameter);
        return parts;
    }
    const char *layers[] = {".gate_proj", ".up_proj"};
    int64_t count = strcmp(kind, ".gate_up_proj") == 0 ? 2 : 1;
    const int64_t *sizes = parameter.shape.sizes;
    reel_tensor_info part = parameter;
    part.shape = REEL_SHAPE(sizes[1] / count, sizes[2]);
    part.bytes /= (size_t)(sizes[0] * count);
    for (int64_t i = 0; i < sizes[0] * count; i++) {
        part.name = pool_format(memory, "%.*s.%" PRId64 "%s.weight", (int)(kind - parameter.name),
                                parameter.name, i / count, count == 2 ? layers[i % 2] : kind);
        LIST_PUSH(&memory->arena, parts, part);
    }
    return parts;
}
