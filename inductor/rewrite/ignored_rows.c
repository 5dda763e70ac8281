/* Spares a wide product, and all that follows from it, the rows whose results are masked: those of
 * a language model's head whose targets are ignored.
 *
 * A region grows from the product through the ops that treat each row by itself. Where a row's mask
 * sets it to zero, the row stays zero through the linear ops that follow. Only such values may
 * leave the region: as a sum or a product over the rows, to which masked rows add nothing, or by
 * being put back among zeros once they are narrow. If everything does, the region runs on the kept
 * rows alone. Their count is a dim that lives on the device. */
#include "core/evaluate.h"
#include "inductor/launch/provider.h"
#include "inductor/rewrite/rewrite.h"
#include "inductor/rewrite/rows.h"
#include "inductor/tune/costs.h"

#include <inttypes.h>
#include <string.h>

/* Rows are dropped in blocks, so that the count suits every tile and is whole steps along k. */
enum { ROW_BLOCK = 256 };
/* Where every row is kept, moving them costs the region at most one part in so many. */
enum { LEAST_PAYOFF = 24 };
enum { MOST_REMADE = 4 }; /* ops in a row, of an operand from outside */

typedef enum {
    OUTSIDE,
    INSIDE,
    TRANSPOSED, /* a value inside, on its way to a product over the rows */
    PUT_BACK,   /* made inside, and read outside */
    TOTAL,      /* over the rows */
} role;

typedef struct {
    role role;
    bool zero; /* in every masked row */
} node_facts;

typedef struct {
    const node *product, *mask;
    size rows;
    node_facts *facts; /* by id */
} region;

/* The length of the value's rows: its last axis, or 1. It is 0 if the value has other rows. */
static size width_of(const region *in, const node *value)
{
    const size elements = shape_elements(value->shape);
    if (size_equal(elements, in->rows))
        return size_of(1);
    return size_equal(elements, size_mul(in->rows, node_width(value))) ? node_width(value)
                                                                       : size_of(0);
}

static bool is_inside(const region *in, const node *value)
{
    return in->facts[value->id].role == INSIDE;
}

static bool is_zero(const region *in, const node *value)
{
    return in->facts[value->id].zero || node_is_constant(value, 0);
}

/* Whether broadcasting gives every row of `op` the same elements of the operand. */
static bool serves_all_rows(const region *in, const node *op, const node *operand)
{
    const size elements = shape_elements(operand->shape);
    return size_is(elements, 1) ||
           (!size_is(width_of(in, op), 1) && size_equal(elements, node_width(operand)));
}

/* Whether it gives each row of `op` one element. */
static bool is_one_a_row(const region *in, const node *op, const node *operand)
{
    return size_is(width_of(in, op), 1) || size_is(node_width(operand), 1);
}

static bool is_elementwise(const node *op)
{
    return op->op == OP_EXPAND || node_class(op) == CLASS_POINTWISE;
}

/* A wide operand from outside must be cheap to make again, as a comparison of the columns with each
 * row's target is. */
static bool broadcasts_by_rows(const region *in, const node *op, int depth)
{
    for (int i = 0; i < op->in_count; i++) {
        const node *operand = op->in[i];
        const bool inside = is_inside(in, operand);
        if (is_one_a_row(in, op, operand) || (!inside && serves_all_rows(in, op, operand)))
            continue;
        if (!shape_equal(operand->shape, op->shape) ||
            !(inside ||
              (depth > 0 && is_elementwise(operand) && broadcasts_by_rows(in, operand, depth - 1))))
            return false;
    }
    return true;
}

/* The first condition that zeroes whole rows becomes the region's mask. */
static bool applies_mask(region *in, const node *where)
{
    node *condition = where->in[0];
    if (!node_is_constant(where->in[1], 0) || is_inside(in, condition) ||
        !size_equal(shape_elements(condition->shape), in->rows) ||
        !is_one_a_row(in, where, condition) || condition->phase > in->product->phase)
        return false;
    if (!in->mask)
        in->mask = without_reshapes(condition);
    return in->mask == without_reshapes(condition);
}

static bool gives_zero(region *in, const node *op)
{
    switch (op->op) {
    case OP_WHERE:
        return applies_mask(in, op) || (is_zero(in, op->in[1]) && is_zero(in, op->in[2]));
    case OP_ADD:
    case OP_SUB:
        return is_zero(in, op->in[0]) && is_zero(in, op->in[1]);
    case OP_MUL:
        return is_zero(in, op->in[0]) || is_zero(in, op->in[1]);
    case OP_PAD:
        return is_zero(in, op->in[0]) && op->is.window.fill.integer == 0;
    case OP_CAST:
    case OP_NEG:
    case OP_DIV:
    case OP_SUM:
    case OP_RESHAPE:
    case OP_EXPAND:
    case OP_SLICE:
    case OP_MATMUL:
        return is_zero(in, op->in[0]);
    default:
        return false;
    }
}

static unsigned long_axes(const shape *extents)
{
    unsigned axes = 0;
    for (int axis = 0; axis < extents->rank; axis++)
        axes |= (unsigned)!size_is(extents->sizes[axis], 1) << axis;
    return axes;
}

static role role_of_reduction(const region *in, const node *op)
{
    const shape *from = op->in[0]->shape;
    const unsigned along_row = size_is(width_of(in, op->in[0]), 1) ? 0 : 1U << (from->rank - 1);
    const unsigned axes = op->is.axes & long_axes(from);
    if (axes == along_row)
        return INSIDE;
    return op->op == OP_SUM && is_zero(in, op->in[0]) && axes == (long_axes(from) & ~along_row)
               ? TOTAL
               : OUTSIDE;
}

static role role_of_product(const region *in, const node *op)
{
    if (!is_matrix_product(op))
        return OUTSIDE;
    const node_facts *a = &in->facts[op->in[0]->id], *b = &in->facts[op->in[1]->id];
    const bool a_outside = a->role != INSIDE && a->role != TRANSPOSED;
    if (a_outside)
        return b->role == INSIDE && b->zero && size_equal(op->in[1]->shape->sizes[0], in->rows)
                   ? TOTAL
                   : OUTSIDE;
    if (b->role == INSIDE || b->role == TRANSPOSED)
        return OUTSIDE;
    return a->role == TRANSPOSED                       ? TOTAL
           : size_equal(op->shape->sizes[0], in->rows) ? INSIDE
                                                       : OUTSIDE;
}

/* For an op that reads a value of the region. OUTSIDE means that it needs all rows. */
static role role_of(const region *in, const node *op)
{
    if (op->op == OP_MATMUL)
        return role_of_product(in, op);
    for (int i = 0; i < op->in_count; i++)
        if (in->facts[op->in[i]->id].role == TRANSPOSED)
            return OUTSIDE;
    if (node_class(op) == CLASS_REDUCTION)
        return role_of_reduction(in, op);
    const size width = width_of(in, op), given = width_of(in, op->in[0]);
    const int last = op->shape->rank - 1;
    if (op->op == OP_PERMUTE)
        return last == 1 && op->is.order[0] == 1 && !size_is(given, 1) && is_zero(in, op->in[0])
                   ? TRANSPOSED
                   : OUTSIDE;
    bool by_rows = false;
    if (op->op == OP_RESHAPE)
        by_rows = size_equal(width, given);
    else if (op->op == OP_GATHER)
        by_rows = op->is.axis == last && !size_is(given, 1) && size_is(width, 1) &&
                  is_inside(in, op->in[0]);
    else if (op->op == OP_SLICE || op->op == OP_PAD)
        by_rows = op->is.window.axis == last && !size_is(given, 1);
    else if (is_elementwise(op))
        by_rows = broadcasts_by_rows(in, op, MOST_REMADE);
    return by_rows && !size_is(width, 0) ? INSIDE : OUTSIDE;
}

static bool is_in_region(const region *in, const node *value)
{
    return is_inside(in, value) || in->facts[value->id].role == TRANSPOSED;
}

static bool grow(region *in, const graph *old)
{
    memset(in->facts, 0, (size_t)old->nodes.count * sizeof *in->facts);
    in->facts[in->product->id].role = INSIDE;
    for (int id = in->product->id + 1; id < old->nodes.count; id++) {
        const node *op = old->nodes.items[id];
        bool reads_region = false;
        for (int i = 0; i < op->in_count; i++)
            reads_region |= is_in_region(in, op->in[i]);
        if (!reads_region)
            continue;
        node_facts *its = &in->facts[id];
        its->role = role_of(in, op);
        if (its->role == OUTSIDE)
            return false;
        its->zero = its->role == INSIDE && gives_zero(in, op);
        if (its->zero && 2 * node_elements(op) <= node_elements(in->product))
            its->role = PUT_BACK;
    }
    FOR_EACH (output, old->outputs)
        if (is_in_region(in, output->value))
            return false;
    return in->mask != NULL;
}

/* The region is three products and four passes over their result. Against that, the narrow operand
 * and its gradient are each written and read once more. */
static bool is_worth_trying(const node *op, const target *on)
{
    if (!is_matrix_product(op) || op->phase != PHASE_FORWARD || !dtype_is_half(op->in[0]->dtype) ||
        !provider_of(op)->follows_device_dims(on, op) || size_is_on_device(op->shape->sizes[0]) ||
        size_most(op->shape->sizes[0]) <= ROW_BLOCK || size_most(op->shape->sizes[0]) > INT32_MAX)
        return false;
    const card_costs costs = costs_of_card(on);
    const double flops = 2 * (double)node_elements(op) * (double)size_most(node_width(op->in[0]));
    const double work = 3 * flops / costs.processor_flop_rate / on->processors +
                        4 * node_bytes(op) / costs.memory_byte_rate;
    const double moving =
        3 * costs.launch_time + 4 * node_bytes(op->in[0]) / costs.memory_byte_rate;
    return work >= LEAST_PAYOFF * moving;
}

typedef struct {
    const region *in;
    graph *into;
    /* By id: a value with all its rows, and as a matrix of the kept ones. */
    node **whole, **kept;
    node *picks, *places; /* columns: the row that each kept one is, and the other way */
} rewriting;

/* Otherwise the kernel that moves the rows would make them, and keep all that they need alive. */
static node *stored(node *x)
{
    return node_class(without_reshapes(x)) == CLASS_POINTWISE ? node_stored(x) : x;
}

/* It is made as early as it can be, since ops of any phase may share it. */
static node *kept_matrix(rewriting *work, const node *value)
{
    if (work->kept[value->id])
        return work->kept[value->id];
    const phase own = work->into->phase;
    work->into->phase = value->phase > work->picks->phase ? value->phase : work->picks->phase;
    node *whole = as_matrix(work->whole[value->id], work->in->rows, width_of(work->in, value));
    work->kept[value->id] =
        take_rows(size_is(whole->shape->sizes[1], 1) ? whole : stored(whole), work->picks);
    work->into->phase = own;
    return work->kept[value->id];
}

static node *on_kept_rows(rewriting *work, const node *op);

static node *kept_operand(rewriting *work, const node *op, const node *operand)
{
    const region *in = work->in;
    if (is_inside(in, operand))
        return work->kept[operand->id];
    node *whole = work->whole[operand->id];
    if (serves_all_rows(in, op, operand))
        return whole->shape->rank <= 2 ? whole : as_matrix(whole, size_of(1), node_width(whole));
    if (!is_one_a_row(in, op, operand))
        return on_kept_rows(work, operand);
    if (size_is(width_of(in, operand), 1))
        return kept_matrix(work, operand);
    shape column = *op->shape;
    if (!size_is(width_of(in, op), 1))
        column.sizes[column.rank - 1] = size_of(1);
    whole = as_matrix(node_expand(whole, &column), in->rows, size_of(1));
    return take_rows(whole, work->picks);
}

static node *product_over_rows(rewriting *work, const node *op)
{
    const node *a = op->in[0], *b = op->in[1];
    node *left = work->kept[a->id];
    if (work->in->facts[a->id].role != TRANSPOSED) {
        left = a->op == OP_PERMUTE && a->is.order[0] == 1
                   ? kept_matrix(work, a->in[0])
                   : take_rows(node_transpose(work->whole[a->id], 0, 1), work->picks);
        left = node_transpose(left, 0, 1);
    }
    return graph_copy(work->into, op, (node *[]){left, kept_matrix(work, b)});
}

static node *on_kept_rows(rewriting *work, const node *op)
{
    node *inputs[3] = {op == work->in->product ? kept_matrix(work, op->in[0])
                                               : work->kept[op->in[0]->id]};
    const shape matrix = {2, {work->picks->shape->sizes[0], width_of(work->in, op)}};
    node made = *op;
    made.shape = graph_shape(work->into, matrix);
    if (op->op == OP_RESHAPE)
        return inputs[0];
    if (op->op == OP_MATMUL)
        inputs[1] = work->whole[op->in[1]->id];
    else if (node_class(op) == CLASS_REDUCTION)
        made.is.axes = 1U << 1;
    else if (op->op == OP_SLICE || op->op == OP_PAD)
        made.is.window.axis = 1;
    else
        for (int i = 0; i < op->in_count; i++)
            inputs[i] = kept_operand(work, op, op->in[i]);
    if (op->op == OP_GATHER)
        made.is.axis = 1;
    made.in = inputs;
    return graph_add(work->into, &made);
}

static node *put_back(const rewriting *work, const node *op, node *kept)
{
    node *masked = as_matrix(work->whole[work->in->mask->id], work->in->rows, size_of(1));
    node *zero = node_full(work->into, op->dtype, &no_axes, 0);
    return node_reshape(node_where(masked, zero, take_rows(stored(kept), work->places)), op->shape);
}

static void rewrite_node(rewriting *work, const node *op)
{
    graph_stamp_like(work->into, op);
    switch (work->in->facts[op->id].role) {
    case OUTSIDE:
        work->whole[op->id] = graph_copy_renamed(work->into, op, work->whole);
        break;
    case INSIDE:
        work->kept[op->id] = on_kept_rows(work, op);
        break;
    case TRANSPOSED:
        work->kept[op->id] = node_transpose(work->kept[op->in[0]->id], 0, 1);
        break;
    case PUT_BACK:
        work->whole[op->id] = put_back(work, op, on_kept_rows(work, op));
        break;
    case TOTAL:
        work->whole[op->id] =
            op->op == OP_MATMUL
                ? product_over_rows(work, op)
                : node_reshape(node_reduce(OP_SUM, work->kept[op->in[0]->id], 1U << 0), op->shape);
        break;
    }
}

static void order_rows(rewriting *work, int number)
{
    const region *in = work->in;
    graph *into = work->into;
    const int64_t last_block = (size_most(in->rows) - 1) / ROW_BLOCK;
    const int dim = size_own_dim(
        into->sizes, arena_printf(into->memory, "(blocks %d, to %" PRId64 ")", number, last_block),
        last_block, true);
    const size blocks = size_add(size_of_dim(into->sizes, dim), size_of(1));
    const size count = size_min(in->rows, size_mul(blocks, size_of(ROW_BLOCK)));

    graph_stamp_like(into, in->product);
    node *mask = node_reshape(work->whole[in->mask->id], &(shape){1, {in->rows}});
    node *both = graph_add(into, &(node){.op = OP_COMPACT,
                                         .dtype = REEL_I64,
                                         .shape = &(shape){2, {size_of(2), in->rows}},
                                         .in = &mask,
                                         .in_count = 1,
                                         .is.compact = {dim, ROW_BLOCK}});
    node *order = node_slice(both, 0, size_of(0), size_of(1), 1);
    work->picks = as_matrix(node_slice(order, 1, size_of(0), count, 1), count, size_of(1));
    work->places = as_matrix(node_slice(both, 0, size_of(1), size_of(1), 1), in->rows, size_of(1));
}

/* NULL if the mask needs the product. Otherwise the mask is made before it. */
static graph *with_kept_rows(const graph *old, const region *in, int number)
{
    bool *early = NEW_ARRAY(old->memory, bool, old->nodes.count);
    early[in->mask->id] = true;
    graph_mark_ancestors(old, early);
    if (early[in->product->id])
        return NULL;
    node **now = NEW_ARRAY(old->memory, node *, 2 * old->nodes.count);
    rewriting work = {in, graph_like(old), now, .kept = now + old->nodes.count};
    FOR_EACH (at, old->nodes)
        if ((*at)->id < in->product->id || early[(*at)->id])
            rewrite_node(&work, *at);
    order_rows(&work, number);
    FOR_EACH (at, old->nodes)
        if ((*at)->id >= in->product->id && !early[(*at)->id])
            rewrite_node(&work, *at);
    graph_copy_outputs(work.into, old, work.whole);
    return graph_trim(work.into);
}

static const graph *rewrite_first_region(const graph *old, const target *on, int number)
{
    node_facts *facts = NEW_ARRAY(old->memory, node_facts, old->nodes.count);
    FOR_EACH (at, old->nodes) {
        if (!is_worth_trying(*at, on))
            continue;
        region found = {*at, NULL, (*at)->shape->sizes[0], facts};
        const graph *made = grow(&found, old) ? with_kept_rows(old, &found, number) : NULL;
        if (made)
            return made;
    }
    return NULL;
}

const graph *skip_ignored_rows(const graph *joint, const target *on)
{
    return rewrite_regions(joint, on, rewrite_first_region);
}
