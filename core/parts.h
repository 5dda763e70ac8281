/* Collectives divide and join axis 0. These views bring the parts of any other axis there. */
#pragma once

#include "core/build.h"

/* Along `axis`, runs of `run` positions go to each of `count` parts in turn. */
typedef struct {
    int axis, count;
    size run;
} axis_parts;

/* The shape of one part. */
shape part_shape(const shape *whole, axis_parts parts);

/* From a whole to [count, rounds, elements of a run], and from as many elements back to it. */
node *node_stack_parts(node *whole, axis_parts parts);
node *node_join_parts(node *stacked, const shape *whole, axis_parts parts);

/* Part number `which`. */
node *node_take_part(node *whole, axis_parts parts, int which);

/* The whole, from the part that each rank of the group has. */
node *node_gather_parts(node *part, const shape *whole, axis_parts parts, rank_group group,
                        collective_purpose purpose);
