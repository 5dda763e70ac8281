/* Declares the variables that hold a rank's share of another. */
#include "dist/rewrite.h"

variable *declare_shard(dist_plan *plan, const graph *in, variable *whole, int64_t first,
                        int64_t length)
{
    const variable wanted = {.name = arena_printf(in->memory, "%s (shard %lld+%lld)", whole->name,
                                                  (long long)first, (long long)length),
                             .kind = VARIABLE_SHARD,
                             .dtype = whole->dtype,
                             .shape = {1, {length}},
                             .original = whole,
                             .first = first};
    variable *shard = variable_find(plan->variables, wanted.name);
    if (!shard)
        shard = variable_declare(plan->variables, &wanted);
    if (!shard || shard->original != whole)
        error_escape(in->memory->error, REEL_INVALID, "the variable name \"%s\" is taken",
                     wanted.name);
    LIST_PUSH(plan->memory, plan->shards, shard);
    return shard;
}

bool is_kept_whole(const variable *shard)
{
    shape whole = shape_of_constants(&shard->original->shape);
    return shard->shape.sizes[0] == 0 || size_is(shape_elements(&whole), shard->shape.sizes[0]);
}
