/* What the passes of dist/ share. */
#pragma once

#include "core/build.h"
#include "dist/dist.h"

static inline node *flattened(node *x)
{
    return node_reshape(x, &(shape){1, {shape_elements(x->shape)}});
}

/* Whether it is a collective of the compiler's, which may therefore be moved and joined. */
static inline bool is_implied(const node *value)
{
    return node_class(value) == CLASS_COLLECTIVE && value->is.purpose != FOR_USER;
}

static inline bool averages_gradient(const node *value)
{
    return node_class(value) == CLASS_COLLECTIVE && value->is.purpose == FOR_GRADIENT;
}

static inline node *marked_as(node *collective, collective_purpose purpose)
{
    collective->is.purpose = purpose;
    return collective;
}

/* The variable that holds `length` elements of `whole`, from `first` on; it joins plan->shards. */
variable *declare_shard(dist_plan *plan, const graph *in, variable *whole, int64_t first,
                        int64_t length);

/* Whether one rank has all of its original, and the others nothing. */
bool is_kept_whole(const variable *shard);
