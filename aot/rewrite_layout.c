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

/* A view of a cat, as the cat along `axis` of the same view of each part. */
static node *cat_of_views(simplifier *state, const node *view, const node *cat, int axis)
{
    node joined = *cat;
    joined.shape = view->shape;
    joined.is.axis = axis;
    joined.in = NEW_ARRAY(state->into->memory, node *, cat->in_count);
    for (int i = 0; i < cat->in_count; i++) {
        shape extents = *view->shape;
        extents.sizes[axis] = cat->in[i]->shape->sizes[cat->is.axis];
        node part = *view;
        part.shape = &extents;
        joined.in[i] = over(state, part, cat->in[i]);
    }
    return simplified(state, joined);
}

static bool is_short_cat(const node *x)
{
    return x->op == OP_CAT && x->in_count <= MOST_PARTS_SEARCHED;
}

/* Whether the reshape changes only axes after the one along which its operand is joined. */
static bool reshapes_within_parts(const node *x)
{
    if (x->op != OP_RESHAPE || !is_short_cat(x->in[0]) || x->shape->rank <= x->in[0]->is.axis)
        return false;
    for (int axis = 0; axis <= x->in[0]->is.axis; axis++)
        if (!size_equal(x->shape->sizes[axis], x->in[0]->shape->sizes[axis]))
            return false;
    return true;
}

/* Joining the parts in the permuted order spares a reshape of the whole its copy. Selecting q, k
 * and v from one permuted projection has such a gradient. NULL if no cat is permuted. */
static node *cat_of_permuted(simplifier *state, const node *permute)
{
    const node *cat = permute->in[0];
    if (reshapes_within_parts(cat))
        cat = cat_of_views(state, cat, cat->in[0], cat->in[0]->is.axis);
    for (int axis = 0; is_short_cat(cat) && axis < permute->shape->rank; axis++)
        if (permute->is.order[axis] == cat->is.axis)
            return cat_of_views(state, permute, cat, axis);
    return NULL;
}

/* The permutation that moves the parts of `permute`'s axes as it moves the whole ones. `parts` are
 * the result's; it fills in the operand's. */
static node permute_of_parts(const node *permute, const shape *parts, shape *operand)
{
    const shape *whole = permute->shape;
    int owners[REEL_MAX_RANK];
    shape_find_owners(whole, parts, owners);
    node finer = *permute;
    finer.shape = parts;
    operand->rank = 0;
    for (int axis = 0; axis < whole->rank; axis++) {
        for (int part = 0; part < parts->rank; part++) {
            if (permute->is.order[owners[part]] == axis) {
                finer.is.order[part] = (int8_t)operand->rank;
                operand->sizes[operand->rank++] = parts->sizes[part];
            }
        }
    }
    return finer;
}

/* Axes that are merged, moved and split again are moved apart, since no strides may describe the
 * merged one. PyTorch's own attention layer does that with batch and heads. */
static node *without_merging(simplifier *state, const node *reshape)
{
    const node *permute = reshape->in[0], *merged = permute->in[0];
    shape parts, operand, before;
    if (merged->op != OP_RESHAPE || !shape_common_split(permute->shape, reshape->shape, &parts) ||
        parts.rank <= permute->shape->rank)
        return NULL;
    const node finer = permute_of_parts(permute, &parts, &operand);
    if (!shape_common_split(merged->in[0]->shape, merged->shape, &before) ||
        !shape_equal(&before, &operand))
        return NULL;
    node apart = *merged;
    apart.shape = &operand;
    return over(state, *reshape, over(state, finer, over(state, apart, merged->in[0])));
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
    if (op->op == OP_RESHAPE && x->op == OP_PERMUTE) {
        node *joined = cat_of_permuted(state, x);
        return joined ? over(state, *op, joined) : without_merging(state, op);
    }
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
