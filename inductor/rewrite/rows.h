/* What the rewrites of a head share. They see each value as a matrix of its rows. */
#pragma once

#include "core/build.h"
#include "device/target.h"

static inline node *as_matrix(node *x, size rows, size width)
{
    return node_reshape(x, &(shape){2, {rows, width}});
}

/* `index` is a column. */
static inline node *take_rows(node *matrix, node *index)
{
    const shape taken = {2, {index->shape->sizes[0], node_width(matrix)}};
    return node_gather(matrix, 0, node_expand(index, &taken));
}

/* Gives NULL if it finds no region. `number` tells the regions of one graph apart, since a step's
 * variants share their dims. */
typedef const graph *region_rewrite(const graph *old, const target *on, int number);

static inline const graph *rewrite_regions(const graph *old, const target *on,
                                           region_rewrite *rewrite_first)
{
    const graph *next = old;
    for (int number = 0; next; number++) {
        old = next;
        next = rewrite_first(old, on, number);
    }
    return old;
}
