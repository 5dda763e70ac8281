/* Declares the variables that hold a rank's share of another. */
#include "dist/rewrite.h"

#include "core/integers.h"

#include <inttypes.h>

int64_t stretch_length(const dist_plan *plan, int64_t elements)
{
    int64_t ranks = plan->sharers.count, least = divide_up(elements, ranks);
    int64_t aligned = round_up(least, ALIGNED_ELEMENTS);
    if (aligned * (ranks - 1) < elements)
        return aligned;
    return least * (ranks - 1) < elements ? least : 0;
}

variable *shard_of(const dist_plan *plan, const variable *original)
{
    return map_find(&plan->shard_for, (const void *)&original, sizeof original);
}

void dist_adopt_shard(dist_plan *plan, variable *shard)
{
    for (; shard->kind == VARIABLE_SHARD && shard_of(plan, shard->original) != shard;
         shard = shard->original) {
        map_set(&plan->shard_for, (const void *)&shard->original, sizeof(variable *), shard);
        LIST_PUSH(plan->memory, plan->shards, shard);
    }
}

static variable *declare_shard(dist_plan *plan, variable wanted)
{
    wanted.kind = VARIABLE_SHARD;
    wanted.dtype = wanted.original->dtype;
    wanted.position = wanted.original->position;
    variable *shard = variable_find(plan->variables, wanted.name);
    if (!shard)
        shard = variable_declare(plan->variables, &wanted);
    if (!shard || shard->original != wanted.original)
        error_escape(plan->memory->error, REEL_INVALID, "the variable name \"%s\" is taken",
                     wanted.name);
    dist_adopt_shard(plan, shard);
    return shard;
}

variable *declare_stretch(dist_plan *plan, variable *original, int64_t first, int64_t length)
{
    rank_mesh mesh = plan->mesh;
    bool is_spare = group_place(mesh_replica_group(mesh, plan->sharers), mesh.rank) > 0 ||
                    (!original->placement.run && group_place(mesh_tensor_group(mesh), mesh.rank));
    const char *name = arena_printf(plan->memory, "%s (shard %" PRId64 "+%" PRId64 " among %d)",
                                    original->name, first, length, plan->sharers.count);
    return declare_shard(plan, (variable){.name = name,
                                          .shape = {1, {length}},
                                          .original = original,
                                          .first = first,
                                          .placement.is_spare = is_spare});
}

variable *declare_part(dist_plan *plan, variable *original, int axis, int64_t run)
{
    rank_mesh mesh = plan->mesh;
    int part = group_place(mesh_tensor_group(mesh), mesh.rank);
    variable wanted = {
        .name = arena_printf(plan->memory, "%s (part %d of axis %d in runs of %" PRId64 ")",
                             original->name, part, axis, run),
        .shape = original->shape,
        .original = original,
        .placement = {run, axis, part, mesh.tensor_ranks,
                      .is_spare = group_place(mesh_data_group(mesh), mesh.rank) > 0}};
    wanted.shape.sizes[axis] /= mesh.tensor_ranks;
    return declare_shard(plan, wanted);
}

bool is_kept_whole(const variable *shard)
{
    shape whole = shape_of_constants(&shard->original->shape);
    return shard->shape.sizes[0] == 0 || size_is(shape_elements(&whole), shard->shape.sizes[0]);
}
