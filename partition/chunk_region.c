/* Finds the widest layer, and grows from it the region that works row by row. */
#include "partition/chunk_region.h"

#include "partition/cut.h"

/* A layer is wide if it has this many times more outputs than inputs, and values with at most
 * NARROW elements a row are statistics of a row. */
enum { WIDENING = 4, NARROW = 8 };

int row_axes(const chunk_region *region, const shape *extents)
{
    size product = size_of(1);
    for (int axis = 0; axis < extents->rank; axis++) {
        product = size_mul(product, extents->sizes[axis]);
        if (size_equal(product, region->rows))
            return axis + 1;
    }
    return -1;
}

static int64_t row_width(const chunk_region *region, const node *x)
{
    return size_most(shape_product(x->shape, row_axes(region, x->shape), x->shape->rank));
}

static bool is_wide(const chunk_region *region, const node *x)
{
    return row_axes(region, x->shape) > 0 &&
           2 * row_width(region, x) > size_most(region->seed->shape->sizes[1]);
}

static bool has_role(const chunk_region *region, const node *x, chunk_role role)
{
    return region->roles[x->id] == role;
}

/* Whether a chunk of the op can be made from chunks of its inputs. */
static bool keeps_rows(const chunk_region *region, const node *op)
{
    int leading = row_axes(region, op->shape);
    if (leading < 0)
        return false;
    switch (op->op) {
    case OP_CONSTANT:
    case OP_EXPAND:
        return true;
    case OP_RESHAPE:
        return row_axes(region, op->in[0]->shape) > 0;
    case OP_IOTA:
    case OP_GATHER:
        return op->is.axis >= leading;
    case OP_SLICE:
    case OP_PAD:
        return op->is.window.axis >= leading;
    default:
        if (node_class(op) == CLASS_REDUCTION)
            return op->is.axes % (1U << leading) == 0;
        return node_class(op) == CLASS_POINTWISE;
    }
}

static chunk_role matmul_role(const chunk_region *region, const node *op)
{
    if (op->shape->rank != 2)
        return ROLE_OUTSIDE;
    if (has_role(region, op->in[0], ROLE_TRANSPOSED) ||
        (has_role(region, op->in[1], ROLE_ROWS) && row_axes(region, op->in[1]->shape) == 1))
        return ROLE_TOTAL;
    return has_role(region, op->in[0], ROLE_ROWS) && row_axes(region, op->shape) == 1
               ? ROLE_LAST
               : ROLE_OUTSIDE;
}

static chunk_role role_of(const chunk_region *region, const node *op)
{
    bool follows = false;
    for (int i = 0; i < op->in_count; i++)
        follows |= has_role(region, op->in[i], ROLE_ROWS);
    if (op->phase == PHASE_UPDATE)
        return ROLE_OUTSIDE;
    if (is_lone_product(op))
        return matmul_role(region, op);
    if (!follows)
        return ROLE_OUTSIDE;
    if (keeps_rows(region, op))
        return is_wide(region, op) || row_width(region, op) <= NARROW ? ROLE_ROWS : ROLE_OUTSIDE;
    const node *x = op->in[0];
    if (!has_role(region, x, ROLE_ROWS) || !is_wide(region, x))
        return ROLE_OUTSIDE;
    if (op->op == OP_PERMUTE && op->shape->rank == 2 && row_axes(region, x->shape) == 1)
        return ROLE_TRANSPOSED;
    bool reduces_rows = op->op == OP_SUM || op->op == OP_MAX;
    for (int axis = 0; axis < row_axes(region, x->shape); axis++)
        reduces_rows &= size_is(op->shape->sizes[axis], 1);
    return reduces_rows ? ROLE_TOTAL : ROLE_OUTSIDE;
}

static const node *widest_layer(const graph *joint)
{
    const node *widest = NULL;
    FOR_EACH (item, joint->nodes) {
        const node *op = *item;
        if (is_lone_product(op) && op->phase == PHASE_FORWARD && op->shape->rank == 2 &&
            size_most(op->shape->sizes[0]) > 1 &&
            size_most(op->shape->sizes[1]) > WIDENING * size_most(op->in[0]->shape->sizes[1]) &&
            (!widest || node_bytes(op) >= node_bytes(widest)))
            widest = op;
    }
    return widest;
}

static void add_descendants(const chunk_region *region, const graph *joint)
{
    for (int id = region->seed->id + 1; id < joint->nodes.count; id++)
        if (region->roles[id] == ROLE_OUTSIDE)
            region->roles[id] = role_of(region, joint->nodes.items[id]);
}

/* Those that do not come from the layer, such as one-hot targets. */
static void add_wide_operands(const chunk_region *region, const graph *joint)
{
    for (int id = joint->nodes.count - 1; id >= 0; id--) {
        const node *op = joint->nodes.items[id];
        if (!has_role(region, op, ROLE_ROWS) || op == region->seed)
            continue;
        for (int i = 0; i < op->in_count; i++)
            if (has_role(region, op->in[i], ROLE_OUTSIDE) && is_wide(region, op->in[i]) &&
                keeps_rows(region, op->in[i]))
                region->roles[op->in[i]->id] = ROLE_ROWS;
    }
}

chunk_region find_chunk_region(const graph *joint)
{
    chunk_region region = {.seed = widest_layer(joint)};
    if (!region.seed)
        return region;
    region.rows = region.seed->shape->sizes[0];
    region.roles = NEW_ARRAY(joint->memory, chunk_role, joint->nodes.count);
    region.roles[region.seed->id] = ROLE_ROWS;
    add_descendants(&region, joint);
    add_wide_operands(&region, joint);
    add_descendants(&region, joint);
    return region;
}
