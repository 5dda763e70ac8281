/* The identities of the ops that are not pointwise: chains of views, and work on nothing. */
#include "aot/simplify.h"
#include "core/evaluate.h"

/* Slices of a longer cat are left alone, which keeps the pass linear. */
enum { MOST_PARTS_SEARCHED = 64 };

static node *over(simplifier *state, node op, node *x)
{
    op.in = &x;
    return simplified(state, op);
}

static node *rewrite_permute(simplifier *state, const node *op)
{
    node *x = op->in[0];
    node joined = *op;
    bool moves = false;
    for (int axis = 0; axis < op->shape->rank; axis++) {
        moves |= op->is.order[axis] != axis;
        if (x->op == OP_PERMUTE)
            joined.is.order[axis] = x->is.order[op->is.order[axis]];
    }
    if (!moves)
        return x;
    return x->op == OP_PERMUTE ? over(state, joined, x->in[0]) : NULL;
}

/* Whether the window takes, or fills, the whole axis in order. */
static bool is_whole_window(const node *op)
{
    return shape_equal(op->shape, op->in[0]->shape) && size_is(op->is.window.start, 0) &&
           op->is.window.stride == 1;
}

static node *part_of_cat(const node *slice, const node *cat)
{
    size start = size_of(0);
    for (int i = 0; i < cat->in_count && i < MOST_PARTS_SEARCHED; i++) {
        if (size_equal(start, slice->is.window.start) &&
            shape_equal(cat->in[i]->shape, slice->shape))
            return cat->in[i];
        start = size_add(start, cat->in[i]->shape->sizes[cat->is.axis]);
    }
    return NULL;
}

static node *rewrite_slice(simplifier *state, const node *op)
{
    node *x = op->in[0];
    int axis = op->is.window.axis;
    if (is_whole_window(op))
        return x;
    if (x->op == OP_CAT && x->is.axis == axis && op->is.window.stride == 1)
        return part_of_cat(op, x);
    if ((x->op != OP_SLICE && x->op != OP_PAD) || x->is.window.axis != axis)
        return NULL;
    if (x->op == OP_PAD)
        return size_equal(x->is.window.start, op->is.window.start) &&
                       x->is.window.stride == op->is.window.stride &&
                       shape_equal(x->in[0]->shape, op->shape)
                   ? x->in[0]
                   : NULL;
    node joined = *op;
    if (__builtin_mul_overflow(op->is.window.stride, x->is.window.stride, &joined.is.window.stride))
        return NULL;
    joined.is.window.start =
        size_add(x->is.window.start, size_mul(op->is.window.start, size_of(x->is.window.stride)));
    return over(state, joined, x->in[0]);
}

/* Joining the parts in the permuted order spares a reshape of the whole its copy. Selecting q, k
 * and v from one permuted projection has such a gradient. */
static node *cat_of_permuted(simplifier *state, const node *permute)
{
    const node *cat = permute->in[0];
    node joined = *cat;
    joined.shape = permute->shape;
    joined.in = NEW_ARRAY(state->into->memory, node *, cat->in_count);
    for (int axis = 0; axis < joined.shape->rank; axis++)
        if (permute->is.order[axis] == cat->is.axis)
            joined.is.axis = axis;
    for (int i = 0; i < cat->in_count; i++) {
        shape extents = *permute->shape;
        extents.sizes[joined.is.axis] = cat->in[i]->shape->sizes[cat->is.axis];
        node part = *permute;
        part.shape = &extents;
        joined.in[i] = over(state, part, cat->in[i]);
    }
    return simplified(state, joined);
}

static node *rewrite_view(simplifier *state, const node *op)
{
    node *x = op->in[0];
    if (x->op == OP_CONSTANT)
        return simplified_constant(state, op->dtype, op->shape, constant_element(x));
    if (op->op == OP_PERMUTE)
        return rewrite_permute(state, op);
    if (op->op == OP_SLICE)
        return rewrite_slice(state, op);
    if (shape_equal(op->shape, x->shape))
        return x;
    if (op->op == OP_RESHAPE && x->op == OP_PERMUTE && x->in[0]->op == OP_CAT &&
        x->in[0]->in_count <= MOST_PARTS_SEARCHED)
        return over(state, *op, cat_of_permuted(state, x));
    return x->op == op->op ? over(state, *op, x->in[0]) : NULL;
}

static bool is_empty(const node *x)
{
    return size_is(shape_elements(x->shape), 0);
}

static node *rewrite_pad(simplifier *state, const node *op)
{
    node *x = op->in[0];
    scalar fill = op->is.window.fill;
    if (is_empty(x) || (x->op == OP_CONSTANT && constant_element(x).integer == fill.integer))
        return simplified_constant(state, op->dtype, op->shape, fill);
    return is_whole_window(op) ? x : NULL;
}

static node *rewrite_cat(simplifier *state, const node *op)
{
    node kept = *op;
    kept.in = NEW_ARRAY(state->into->memory, node *, op->in_count);
    kept.in_count = 0;
    for (int i = 0; i < op->in_count; i++)
        if (!size_is(op->in[i]->shape->sizes[op->is.axis], 0))
            kept.in[kept.in_count++] = op->in[i];
    if (kept.in_count == 1)
        return kept.in[0];
    return kept.in_count < op->in_count ? simplified(state, kept) : NULL;
}

static node *rewrite_reduction(simplifier *state, const node *op)
{
    if (is_empty(op->in[0]))
        return simplified_constant(state, op->dtype, op->shape, op_identity(op->op, op->dtype));
    return shape_equal(op->shape, op->in[0]->shape) ? op->in[0] : NULL;
}

node *rewrite_layout(simplifier *state, const node *op)
{
    if (node_class(op) == CLASS_VIEW)
        return rewrite_view(state, op);
    if (node_class(op) == CLASS_REDUCTION)
        return rewrite_reduction(state, op);
    switch (op->op) {
    case OP_SIZE:
        return size_is_constant(op->is.size)
                   ? simplified_constant(state, op->dtype, op->shape,
                                         (scalar){.integer = op->is.size.constant})
                   : NULL;
    case OP_PAD:
        return rewrite_pad(state, op);
    case OP_CAT:
        return rewrite_cat(state, op);
    case OP_SCATTER:
    case OP_SCATTER_ADD:
        return is_empty(op->in[1]) ? op->in[0] : NULL;
    case OP_GROUPED_MATMUL:
    case OP_GROUPED_OUTER:
        return is_empty(op->in[0]) ? simplified_constant(state, op->dtype, op->shape, (scalar){0})
                                   : NULL;
    case OP_MATMUL:
        if (!is_empty(op->in[0]))
            return NULL;
        return op->in_count == 3 ? op->in[2]
                                 : simplified_constant(state, op->dtype, op->shape, (scalar){0});
    default:
        return NULL;
    }
}
