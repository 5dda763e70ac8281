/* The part of a graph that can run over a few rows at a time: a wide matmul, and what is done row
 * by row with its result in either direction. A member's leading axes multiply to the rows. */
#pragma once

#include "core/graph.h"

typedef enum {
    ROLE_OUTSIDE,
    ROLE_ROWS,       /* each of its rows comes from the same row of its inputs */
    ROLE_LAST,       /* likewise, but it leaves the region: a matmul back to few columns */
    ROLE_TRANSPOSED, /* a member with its rows as the last of two axes */
    ROLE_TOTAL,      /* a sum, maximum or matmul over the rows, to which each chunk adds */
} chunk_role;

typedef struct {
    const node *seed; /* NULL if the graph has no wide layer */
    size rows;
    chunk_role *roles; /* by id */
} chunk_region;

chunk_region find_chunk_region(const graph *joint);

/* How many leading axes of the shape make up the rows; -1 if none do. */
int row_axes(const chunk_region *region, const shape *extents);
