/* Prepares the bodies of scans, which the code generator compiles as programs of their own. */
#include "core/attributes.h"
#include "core/scan.h"
#include "inductor/rewrite/rewrite.h"
#include "inductor/scan/resident.h"

#include <inttypes.h>

typedef struct {
    body_passes *passes;
    const inductor_options *options;
    int depth; /* of the scans in the graph at hand */
} shaping;

/* Every kernel is passed every dim, so scans share one unless they lie within each other. */
static int dim_for_steps(const graph *within, int depth, size length)
{
    const int64_t last = size_most(length) > 0 ? size_most(length) - 1 : 0;
    const char *name = arena_printf(within->memory, "(step %d, to %" PRId64 ")", depth, last);
    return size_own_dim(within->sizes, name, last, false);
}

static const graph *shape_body(const graph *body, void *how);

static const graph *shape_all(const graph *old, const shaping *how)
{
    if (!graph_has_op(old, OP_SCAN))
        return old;
    graph *own = graph_prune(old);
    shaping within = {how->passes, how->options, how->depth + 1};
    FOR_EACH (each, own->nodes) {
        node *op = *each;
        if (op->op != OP_SCAN || scan_is_resident(op, how->options))
            continue;
        scan_attributes is = *op->is.scan;
        is.step_dim = dim_for_steps(own, how->depth, is.length);
        op->is.scan = &is;
        attributes_replace_bodies(op, own->memory, shape_body, &within);
    }
    return own;
}

static const graph *shape_body(const graph *body, void *how)
{
    const shaping *own = how;
    return shape_all(own->passes(body, own->options), own);
}

const graph *shape_scan_bodies(const graph *old, body_passes *passes,
                               const inductor_options *options)
{
    return shape_all(old, &(shaping){passes, options, 0});
}
