/* What the files of aot_simplify share. */
#pragma once

#include "core/build.h"

typedef struct {
    graph *into;
    map known;
    LIST(int64_t) key;
    bool routes; /* rewrite_routing applies too */
} simplifier;

/* The simplest node that equals a complete description, whose inputs are simplified already. It is
 * added only if the graph has nothing equal. */
node *simplified(simplifier *state, node description);

node *simplified_constant(simplifier *state, reel_dtype dtype, const shape *extents, scalar value);
node *simplified_expand(simplifier *state, node *x, const shape *to);

/* Each gives a simpler node with the very same elements, or NULL if it knows none. */
node *rewrite_pointwise(simplifier *state, const node *op);
node *rewrite_layout(simplifier *state, const node *op); /* views, moves, reductions and the rest */

/* Likewise, except that it may reorder the terms of a scattered sum. */
node *rewrite_routing(simplifier *state, const node *op);
