/* What the passes of dist/ share. */
#pragma once

#include "core/build.h"
#include "dist/dist.h"

enum { ALIGNED_ELEMENTS = 8 }; /* keep what follows them fit for vector accesses */

static inline node *flattened(node *x)
{
    return node_reshape(x, &(shape){1, {shape_elements(x->shape)}});
}

static inline bool averages_gradient(const node *value)
{
    return node_class(value) == CLASS_COLLECTIVE && value->is.purpose == FOR_GRADIENT;
}

/* Whether it is a collective that dist_bucket may move and join. */
static inline bool is_implied(const node *value)
{
    return averages_gradient(value) ||
           (node_class(value) == CLASS_COLLECTIVE && value->is.purpose == FOR_UPDATE);
}

static inline bool is_parameter(const variable *which)
{
    return which && variable_whole(which)->kind == VARIABLE_PARAMETER;
}

/* This rank's number among those that it shares state with. */
static inline int sharer_place(const dist_plan *plan)
{
    return group_place(plan->sharers, plan->mesh.rank);
}

static inline size_t bucket_limit(const dist_plan *plan)
{
    return plan->bucket_bytes ? plan->bucket_bytes : (size_t)25 << 20;
}

/* Of each sharer's stretch of so many elements; 0 if that would leave one with nothing. */
int64_t stretch_length(const dist_plan *plan, int64_t elements);

/* What stands in a variable's place, or NULL. */
variable *shard_of(const dist_plan *plan, const variable *original);

/* These declare the variable that holds `length` elements of `original` from `first` on, or else
 * this rank's part of an axis. It joins the plan's shards. */
variable *declare_stretch(dist_plan *plan, variable *original, int64_t first, int64_t length);
variable *declare_part(dist_plan *plan, variable *original, int axis, int64_t run);

/* Whether one rank has all of its original, and the others nothing. */
bool is_kept_whole(const variable *shard);
