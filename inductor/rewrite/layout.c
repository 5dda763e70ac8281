/* Chooses the order in which each value's axes lie in memory.
 *
 * A permutation is not applied but carried along: pointwise ops, reductions and slices work on the
 * stored order of their operands. It reappears, as a view, only where an op needs logical axes.
 * Where a reshape merges axes that lie apart in memory, pointwise ops and reductions go on working
 * with the unmerged axes. */
#include "core/build.h"
#include "inductor/plan/view.h"
#include "inductor/rewrite/rewrite.h"

#include <string.h>

/* Everything that follows a chain of views recurses along it. */
enum { LONGEST_VIEW_CHAIN = 32 };

typedef struct {
    int8_t axes[REEL_MAX_RANK];
} axis_order;

static const axis_order NATURAL = {{0, 1, 2, 3, 4, 5, 6, 7}};
static const axis_order SWAPPED = {{1, 0, 2, 3, 4, 5, 6, 7}};

/* Axis i of the old node is axis order.axes[i] of `stored`. */
typedef struct arranged {
    node *stored;
    axis_order order;
    bool indifferent;    /* no memory lies behind it, so any order suits it */
    node *channels_last; /* made once for all the convolutions that read it */
    /* The same value with some axes split, if only so can it be walked in memory order. */
    const struct arranged *finer;
} arranged;

typedef struct {
    graph *into;
    arranged *now;
    map sources;
} layout_pass;

static bool same_order(const axis_order *a, const axis_order *b)
{
    return !memcmp(a, b, sizeof *a);
}

node *copy_of(node *x)
{
    return graph_add(
        x->graph,
        &(node){.op = OP_CAST, .dtype = x->dtype, .shape = x->shape, .in = &x, .in_count = 1});
}

static node *permuted(node *x, axis_order by)
{
    if (x->op == OP_PERMUTE) {
        for (int axis = 0; axis < x->shape->rank; axis++)
            by.axes[axis] = x->is.order[by.axes[axis]];
        x = x->in[0];
    }
    return same_order(&by, &NATURAL) ? x : node_permute(x, by.axes);
}

/* The value with its axes as they would be stored under `order`. */
static node *in_order(const arranged *value, const axis_order *order)
{
    axis_order by = NATURAL;
    for (int axis = 0; axis < value->stored->shape->rank; axis++)
        by.axes[order->axes[axis]] = value->order.axes[axis];
    return permuted(value->stored, by);
}

static node *logical(const layout_pass *pass, const node *old)
{
    return in_order(&pass->now[old->id], &NATURAL);
}

static shape stored_shape(const shape *extents, const axis_order *order)
{
    shape stored = {.rank = extents->rank};
    for (int axis = 0; axis < extents->rank; axis++)
        stored.sizes[order->axes[axis]] = extents->sizes[axis];
    return stored;
}

static shape logical_shape(const arranged *value)
{
    shape extents = *value->stored->shape;
    for (int axis = 0; axis < extents.rank; axis++)
        extents.sizes[axis] = value->stored->shape->sizes[value->order.axes[axis]];
    return extents;
}

/* An order that moves only axes of size 1 is the natural one. */
static arranged arrange(node *stored, const axis_order *order, const shape *extents)
{
    int previous = -1;
    for (int axis = 0; axis < extents->rank; axis++) {
        if (size_is(extents->sizes[axis], 1))
            continue;
        if (order->axes[axis] < previous)
            return (arranged){.stored = stored, .order = *order};
        previous = (unsigned char)order->axes[axis];
    }
    bool same = shape_equal(stored->shape, extents);
    return (arranged){.stored = same ? stored : node_reshape(stored, extents), .order = NATURAL};
}

/* The operands that are as large as the result decide; if they disagree, the natural order wins.
 * But a gradient follows its mask, which lies as its value does. NULL if none of them cares. */
static const axis_order *shared_order(const node *op, const arranged *operands)
{
    const axis_order *order = NULL;
    for (int i = 0; i < op->in_count; i++) {
        const shape extents = logical_shape(&operands[i]);
        bool smaller = node_class(op) == CLASS_POINTWISE && !shape_equal(&extents, op->shape);
        if (operands[i].indifferent || smaller)
            continue;
        if (i == 0 && op->op == OP_WHERE && op->phase == PHASE_BACKWARD)
            return &operands[i].order;
        if (!order || same_order(&operands[i].order, &NATURAL))
            order = &operands[i].order;
    }
    return order;
}

static shape raised(const shape *extents, int rank)
{
    shape out = {.rank = rank};
    int added = rank - extents->rank;
    for (int axis = 0; axis < rank; axis++)
        out.sizes[axis] = axis < added ? size_of(1) : extents->sizes[axis - added];
    return out;
}

static node *operand_in_order(const arranged *operand, int rank, const axis_order *order)
{
    if (operand->stored->shape->rank == rank)
        return in_order(operand, order);
    node *natural = in_order(operand, &NATURAL);
    if (same_order(order, &NATURAL) || size_is(shape_elements(natural->shape), 1))
        return natural;
    const shape extents = raised(natural->shape, rank);
    return in_order(&(arranged){.stored = node_reshape(natural, &extents), .order = NATURAL},
                    order);
}

static void renumber_axes(node *description, const axis_order *order)
{
    attributes *is = &description->is;
    if (node_class(description) == CLASS_REDUCTION) {
        unsigned axes = 0;
        for (int axis = 0; axis < description->shape->rank; axis++)
            axes |= (is->axes >> axis & 1U) << order->axes[axis];
        is->axes = axes;
    } else if (description->op == OP_SLICE || description->op == OP_PAD) {
        is->window.axis = (unsigned char)order->axes[is->window.axis];
    } else if (node_attributes(description) == ATTRIBUTES_AXIS) {
        is->axis = (unsigned char)order->axes[is->axis];
    }
}

/* The parts of a stack do not say where its new axis lies. If all later axes are in their natural
 * places, it takes its own. */
static axis_order stacking_order(const node *cat, axis_order order)
{
    const int axis = cat->is.axis;
    if (!size_is(cat->shape->sizes[axis], cat->in_count) || axis == cat->shape->rank - 1 ||
        memcmp(order.axes + axis + 1, NATURAL.axes + axis + 1, REEL_MAX_RANK - axis - 1) != 0)
        return order;
    for (int other = 0; other < axis; other++)
        if (order.axes[other] > order.axes[axis])
            order.axes[other]--;
    order.axes[axis] = (int8_t)axis;
    return order;
}

/* For the ops that work in any order of axes. */
static arranged follow_operands(layout_pass *pass, const node *op, const arranged *operands)
{
    const axis_order *shared = shared_order(op, operands), *order = shared ? shared : &NATURAL;
    if (op->op == OP_CAT) {
        const axis_order stacked = stacking_order(op, *order);
        order = arena_copy(pass->into->memory, &stacked, sizeof stacked);
    }
    node description = *op;
    description.in = NEW_ARRAY(pass->into->memory, node *, op->in_count);
    for (int i = 0; i < op->in_count; i++)
        description.in[i] = operand_in_order(&operands[i], op->shape->rank, order);
    description.shape = graph_shape(pass->into, stored_shape(op->shape, order));
    renumber_axes(&description, order);
    arranged result = arrange(graph_add(pass->into, &description), order, op->shape);
    result.indifferent = !shared && node_class(op) != CLASS_REDUCTION;
    return result;
}

/* A reshape keeps the stored order if strides could express it. */
static bool reshape_in_place(const arranged *value, const shape *to, arranged *out)
{
    view layout = view_dense(NULL, value->stored->dtype, value->stored->shape);
    view_permute(&layout, value->order.axes);
    if (same_order(&value->order, &NATURAL) || !view_reshape(&layout, to))
        return false;
    axis_order order = NATURAL;
    for (int axis = 0; axis < to->rank; axis++) {
        order.axes[axis] = 0;
        for (int other = 0; other < to->rank; other++) {
            int64_t mine = size_most(layout.strides[axis]), its = size_most(layout.strides[other]);
            order.axes[axis] =
                (int8_t)(order.axes[axis] + (its > mine || (its == mine && other < axis)));
        }
    }
    shape stored = stored_shape(to, &order);
    *out = arrange(node_reshape(value->stored, &stored), &order, to);
    return true;
}

static int last_long_axis(const shape *extents)
{
    int axis = extents->rank - 1;
    while (axis >= 0 && size_is(extents->sizes[axis], 1))
        axis--;
    return axis;
}

/* Whether a walk in logical order would jump through memory at every step. */
static bool is_transposed(const arranged *value)
{
    const shape extents = logical_shape(value);
    const int last = last_long_axis(&extents);
    return !value->indifferent && last >= 0 &&
           value->order.axes[last] != last_long_axis(value->stored->shape);
}

/* Whether it would jump at least every few steps, as in a pixel shuffle. No axis has size 1. */
static bool has_short_runs(const arranged *value)
{
    enum { SHORTEST_RUN = 8 };
    const shape extents = logical_shape(value);
    int axis = extents.rank - 1;
    while (axis >= 0 && value->order.axes[axis] == axis)
        axis--;
    return axis >= 0 && size_most(shape_product(&extents, axis + 1, extents.rank)) < SHORTEST_RUN;
}

/* Whether the matrix's rows are the value's first two axes, which lie the other way round, as
 * length and batch do in PyTorch's own attention layer. */
static bool swaps_rows(const arranged *value, const shape *matrix)
{
    const shape extents = logical_shape(value);
    return matrix->rank == 2 && same_order(&value->order, &SWAPPED) &&
           size_equal(shape_product(&extents, 0, 2), matrix->sizes[0]);
}

static arranged reshaped(layout_pass *pass, const arranged *value, const shape *to)
{
    const arranged *source = value->finer ? value->finer : value;
    arranged result, finer;
    if (reshape_in_place(source, to, &result))
        return result;
    result = (arranged){node_reshape(in_order(source, &NATURAL), to), NATURAL,
                        .indifferent = value->indifferent};
    const shape from = logical_shape(source);
    shape split;
    if (!source->indifferent && shape_common_split(&from, to, &split) &&
        reshape_in_place(source, &split, &finer) &&
        (has_short_runs(&finer) || swaps_rows(&finer, to)))
        result.finer = arena_copy(pass->into->memory, &finer, sizeof finer);
    return result;
}

/* A shape that broadcasts to `whole`, as one that broadcasts to `fine`. */
static shape split_alike(const shape *extents, const shape *whole, const shape *fine,
                         const int *owners)
{
    const shape full_rank = raised(extents, whole->rank);
    shape split = *fine;
    for (int axis = 0; axis < fine->rank; axis++)
        if (size_is(full_rank.sizes[owners[axis]], 1))
            split.sizes[axis] = size_of(1);
    return split;
}

/* Runs a pointwise op or a reduction over the split axes of its operand `leader`. */
static arranged follow_finer(layout_pass *pass, const node *old, arranged *operands, int leader)
{
    const shape *whole = old->in[leader]->shape, fine = logical_shape(operands[leader].finer);
    int owners[REEL_MAX_RANK] = {0};
    shape_find_owners(whole, &fine, owners);
    for (int i = 0; i < old->in_count; i++) {
        const shape split = split_alike(old->in[i]->shape, whole, &fine, owners);
        if (old->in[i]->shape->rank > 0)
            operands[i] = reshaped(pass, &operands[i], &split);
    }
    node op = *old;
    op.shape = graph_shape(pass->into, split_alike(old->shape, whole, &fine, owners));
    if (node_class(old) == CLASS_REDUCTION) {
        op.is.axes = 0;
        for (int axis = 0; axis < fine.rank; axis++)
            op.is.axes |= (old->is.axes >> owners[axis] & 1U) << axis;
    }
    const arranged result = follow_operands(pass, &op, operands);
    return reshaped(pass, &result, old->shape);
}

static arranged follow(layout_pass *pass, const node *old)
{
    arranged *operands = NEW_ARRAY(pass->into->memory, arranged, old->in_count);
    for (int i = 0; i < old->in_count; i++)
        operands[i] = pass->now[old->in[i]->id];
    for (int i = 0; i < old->in_count; i++) {
        bool leads =
            node_class(old) == CLASS_REDUCTION ||
            (node_class(old) == CLASS_POINTWISE && shape_equal(old->in[i]->shape, old->shape));
        if (leads && operands[i].finer)
            return follow_finer(pass, old, operands, i);
    }
    return follow_operands(pass, old, operands);
}

static arranged follow_permute(layout_pass *pass, const node *old)
{
    const arranged *operand = &pass->now[old->in[0]->id];
    axis_order order = NATURAL;
    for (int axis = 0; axis < old->shape->rank; axis++)
        order.axes[axis] = operand->order.axes[old->is.order[axis]];
    arranged result = arrange(operand->stored, &order, old->shape);
    result.indifferent = operand->indifferent;
    return result;
}

static const axis_order *channels_last_order(const node *image)
{
    static const axis_order of_planes = {{0, 3, 1, 2, 4, 5, 6, 7}};
    static const axis_order of_volumes = {{0, 4, 1, 2, 3, 5, 6, 7}};
    return image->shape->rank == 4 ? &of_planes : &of_volumes;
}

static node *channels_last(layout_pass *pass, const node *old)
{
    arranged *value = &pass->now[old->id];
    if (!value->channels_last) {
        node *stored = in_order(value, channels_last_order(old));
        bool moves = !size_is(old->shape->sizes[1], 1) &&
                     !size_is(shape_product(old->shape, 2, old->shape->rank), 1);
        view layout;
        bool dense = view_over_dense_base(&layout, stored) && view_is_dense(&layout);
        if (!dense || (moves && !same_order(&value->order, channels_last_order(old))))
            stored = copy_of(stored);
        value->channels_last = stored;
    }
    return value->channels_last;
}

static arranged convolve_channels_last(layout_pass *pass, const node *old)
{
    convolution_attributes is = *old->is.convolution;
    is.channels_last = 1;
    node description = *old;
    description.is.convolution = arena_copy(pass->into->memory, &is, sizeof is);
    description.in = (node *[]){channels_last(pass, old->in[0]), channels_last(pass, old->in[1])};
    description.shape = graph_shape(old->graph, stored_shape(old->shape, channels_last_order(old)));
    return arrange(graph_add(pass->into, &description), channels_last_order(old), old->shape);
}

/* The order in which an opaque op should write. The storage plan reads it off the permutation that
 * follows the op. */
static const axis_order *result_order(const layout_pass *pass, const node *old)
{
    if (old->op != OP_RESULT)
        return &NATURAL;
    const node *op = old->in[0];
    int like_operands = op->op == OP_ATTENTION ? 1 : op->op == OP_ATTENTION_BACKWARD ? 3 : 0;
    if (old->is.number >= like_operands)
        return &NATURAL;
    const axis_order *order = &pass->now[op->in[old->is.number]->id].order;
    return order->axes[3] == 3 ? order : &NATURAL;
}

static node *opaque_operand(layout_pass *pass, const node *old)
{
    if (old->op != OP_CONSTANT || !size_is(shape_elements(old->shape), 1))
        return logical(pass, old);
    scalar element = {0}; /* as data it needs no launch */
    scalar_store(&element, old->dtype, 0, old->is.constant.value);
    return node_data(pass->into, old->dtype, old->shape, &element);
}

/* For the ops whose axes have fixed meanings. */
static arranged keep_logical(layout_pass *pass, const node *old)
{
    node **inputs = NEW_ARRAY(pass->into->memory, node *, old->in_count);
    bool opaque = node_class(old) == CLASS_OPAQUE;
    for (int i = 0; i < old->in_count; i++)
        inputs[i] = opaque ? opaque_operand(pass, old->in[i]) : logical(pass, old->in[i]);
    arranged result = {.stored = graph_copy(pass->into, old, inputs), .order = NATURAL};
    result.indifferent = node_class(old) == CLASS_GENERATOR || old->op == OP_EXPAND;
    const axis_order *order = result_order(pass, old);
    if (same_order(order, &NATURAL))
        return result;
    return arrange(in_order(&result, order), order, old->shape);
}

/* The matrix with its rows as they are stored, if they are swapped. Otherwise NULL. */
static node *swapped_rows(const layout_pass *pass, const node *matrix)
{
    const arranged *finer = pass->now[matrix->id].finer;
    return finer && swaps_rows(finer, matrix->shape) ? finer->stored : NULL;
}

/* A product takes its rows in any order, and its terms in any that both operands share. */
static arranged multiply(layout_pass *pass, const node *old)
{
    const node *a = old->in[0], *b = old->in[1];
    node *rows = swapped_rows(pass, a), *terms = swapped_rows(pass, b);
    if (rows) {
        node *operands[] = {node_reshape(rows, a->shape), logical(pass, b)};
        const shape split = {3, {rows->shape->sizes[0], rows->shape->sizes[1], node_width(old)}};
        node *product = node_reshape(graph_copy(pass->into, old, operands), &split);
        return reshaped(pass, &(arranged){.stored = product, .order = SWAPPED}, old->shape);
    }
    node *turned = a->op == OP_PERMUTE ? swapped_rows(pass, a->in[0]) : NULL;
    if (!terms || !turned || !size_equal(turned->shape->sizes[0], terms->shape->sizes[0]))
        return keep_logical(pass, old);
    node *operands[] = {node_transpose(node_reshape(turned, a->in[0]->shape), 0, 1),
                        node_reshape(terms, b->shape)};
    return (arranged){.stored = graph_copy(pass->into, old, operands), .order = NATURAL};
}

/* Two nodes for one variable, input or result would be two names for the same storage. */
static arranged once(layout_pass *pass, const node *old, const void *key, size_t key_bytes)
{
    const arranged *earlier = map_find(&pass->sources, key, key_bytes);
    if (earlier)
        return *earlier;
    map_set(&pass->sources, key, key_bytes, &pass->now[old->id]);
    return keep_logical(pass, old);
}

/* Whether a gather of a transposed base, as of an image's rows with its channels last, leaves the
 * axis that is contiguous in memory alone. */
static bool picks_whole_runs(const layout_pass *pass, const node *gather)
{
    const arranged *base = &pass->now[gather->in[0]->id];
    return is_transposed(base) && pass->now[gather->in[1]->id].indifferent &&
           base->order.axes[gather->is.axis] != last_long_axis(base->stored->shape);
}

static arranged arrange_node(layout_pass *pass, const node *old)
{
    if (node_elements(old) == 0 && !node_is_tuple(old))
        return (arranged){.stored = node_constant(pass->into, old->dtype, old->shape, (scalar){0}),
                          .order = NATURAL,
                          .indifferent = true};
    switch (old->op) {
    case OP_VARIABLE:
        return once(pass, old, &old->is.variable, sizeof(variable *));
    case OP_INPUT:
        return once(pass, old, old->is.name, strlen(old->is.name) + 1);
    case OP_RESULT:
        return once(pass, old, (int[]){old->in[0]->id, old->is.number, 0}, 3 * sizeof(int));
    case OP_PERMUTE:
        return follow_permute(pass, old);
    case OP_RESHAPE:
        return reshaped(pass, &pass->now[old->in[0]->id], old->shape);
    case OP_SLICE:
    case OP_PAD:
    case OP_CAT:
        return follow(pass, old);
    case OP_GATHER:
        return picks_whole_runs(pass, old) ? follow(pass, old) : keep_logical(pass, old);
    case OP_MATMUL:
        return is_matrix_product(old) ? multiply(pass, old) : keep_logical(pass, old);
    case OP_CONVOLUTION:
    case OP_CONVOLUTION_TO_INPUT:
    case OP_CONVOLUTION_TO_WEIGHT:
        return convolve_channels_last(pass, old);
    default:
        if (is_copy(old) && old->is.cast != CAST_STORES)
            return pass->now[old->in[0]->id];
        if (node_class(old) == CLASS_POINTWISE || node_class(old) == CLASS_REDUCTION)
            return follow(pass, old);
        return keep_logical(pass, old);
    }
}

static void visit(layout_pass *pass, const node *old)
{
    graph_stamp_like(pass->into, old);
    arranged result = arrange_node(pass, old);
    if (node_class(old) == CLASS_SOURCE)
        result.stored->phase = PHASE_FORWARD;
    int chain = 0;
    for (const node *at = result.stored; node_class(at) == CLASS_VIEW; at = at->in[0])
        chain++;
    if (chain > LONGEST_VIEW_CHAIN)
        result =
            (arranged){copy_of(result.stored), result.order, .indifferent = result.indifferent};
    pass->now[old->id] = result;
}

graph *choose_layouts(const graph *old, const inductor_options *options)
{
    layout_pass pass = {.into = graph_like(old),
                        .now = NEW_ARRAY(old->memory, arranged, old->nodes.count),
                        .sources = {.memory = old->memory}};
    FOR_EACH (at, old->nodes)
        if (node_class(*at) == CLASS_SOURCE)
            visit(&pass, *at);
    for (phase last = options->separate_phases ? 0 : PHASE_COUNT - 1; last < PHASE_COUNT; last++)
        FOR_EACH (at, old->nodes)
            if ((*at)->phase <= last && !pass.now[(*at)->id].stored)
                visit(&pass, *at);
    FOR_EACH (output, old->outputs) {
        pass.into->phase = output->value->phase;
        graph_output moved = *output;
        moved.value = logical(&pass, output->value);
        LIST_PUSH(old->memory, pass.into->outputs, moved);
    }
    return graph_trim(pass.into);
}
