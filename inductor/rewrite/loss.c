/* Spares a softmax loss its pass over the logits.
 *
 * Away from a row's target, the gradient by the head's product is a exp(z - c) s, where z is the
 * logit, c is any reference that the row chooses, a is the row's scale, and s is the slope of what
 * lies between product and logit, such as a cap. So the head's epilogue stores exp(z - c) s in
 * bf16, which has the range of f32, and starts the rows' sums. The target's element is patched in
 * later, and the scales move across both gradient products.
 *
 * The reference comes from the target's logit, which is one dot product. If that leaves any row's
 * sum out of range, the product is made again in the same place, and each row takes its reference
 * from its largest logit. Otherwise those kernels have no rows.
 *
 * The recorded ops still give all values of a row. They run on the target's column, and on an
 * imagined one whose logit is c and whose slope is 1, where the gradient is a. Label smoothing adds
 * a floor to all of a row's gradient, which becomes a correction of rank 1 to each product. */
#include "core/evaluate.h"
#include "inductor/launch/provider.h"
#include "inductor/rewrite/loss_region.h"
#include "inductor/rewrite/rewrite.h"
#include "inductor/rewrite/rows.h"
#include "inductor/tune/costs.h"

#include <math.h>

/* The reference lies so far above the logit that it comes from, whose exponential is then exact in
 * bf16. A row's sum is at least 2^-58, and stays below the limit up to a loss of 84. That leaves a
 * factor of 2^60 either way to the other operands of the gradient products. */
static const double headroom = 58 * M_LN2, largest_sum = 0x1p64;
static const double largest_patch = 0x1p84; /* the sum's limit, with room for a slope */

/* The imagined column leaves out the floor, and FLOOR_COLUMN has nothing else. */
typedef enum { EVERY_COLUMN, TARGET_COLUMN, IMAGINED_COLUMN, FLOOR_COLUMN } column_kind;

/* The region's wide values in some of their columns. */
typedef struct {
    column_kind which;
    node **values; /* by id */
} columns;

typedef struct {
    const loss_region *in;
    graph *into;
    node **now;
    size rows, width, padded_width; /* the last is whole runs */
    node *targets;
    columns at_target, imagined, floor;
    /* For each row: c, the sum of exp(z - c) but for the target, and what stands in for the largest
     * logit. */
    node *reference, *others, *largest;
    node *logit_sums; /* if the loss has a use for them */
    node *exponentials;
    node *scales, *patched, *floors; /* the gradient is scales * patched, plus any floors */
} rewriting;

static node *widened(node *x)
{
    return dtype_is_real(x->dtype) ? node_convert(x, REEL_F32) : x;
}

static node *with_number(op_kind op, node *x, double number)
{
    return node_binary(op, x, node_real(x->graph, number));
}

static node *is_finite(node *x)
{
    return with_number(OP_LESS, node_unary(OP_ABS, x), INFINITY);
}

static node *padded(const rewriting *work, node *matrix)
{
    return size_equal(work->width, work->padded_width)
               ? matrix
               : node_stored(node_pad(matrix, 1, size_of(0), work->padded_width, 1, (scalar){0}));
}

static node *outside_operand(const rewriting *work, const columns *at, const node *op,
                             const node *operand)
{
    operand = without_expansion(operand);
    if (operand->op == OP_CONSTANT) {
        node scalar_constant = *operand;
        scalar_constant.shape = &no_axes;
        return graph_add(work->into, &scalar_constant);
    }
    node *whole = work->now[operand->id];
    if (size_is(shape_elements(operand->shape), 1))
        return node_reshape(whole, &no_axes);
    if (serves_all_columns(operand)) {
        shape column = *op->shape;
        column.sizes[column.rank - 1] = size_of(1);
        return as_matrix(node_expand(whole, &column), work->rows, size_of(1));
    }
    return at->which == EVERY_COLUMN
               ? padded(work, as_matrix(whole, size_of(1), work->width))
               : take_rows(as_matrix(whole, work->width, size_of(1)), work->targets);
}

static node *value_at(const rewriting *work, const columns *at, const node *op);

static node *operand_at(const rewriting *work, const columns *at, const node *op, int input)
{
    return is_wide_form(work->in->forms[op->in[input]->id])
               ? value_at(work, at, op->in[input])
               : outside_operand(work, at, op, op->in[input]);
}

/* These round as they were recorded, so the logits stay the same. */
static node *function_of_product(const rewriting *work, const columns *at, const node *op)
{
    node *inputs[3], made = *op;
    for (int i = 0; i < op->in_count; i++)
        inputs[i] = operand_at(work, at, op, i);
    made.in = inputs;
    made.shape = at->values[work->in->product->id]->shape;
    return graph_add(work->into, &made);
}

static node *wide_operand(const rewriting *work, const columns *at, const node *op, int input)
{
    const node *operand = without_expansion(op->in[input]);
    if (operand->op == OP_CONSTANT && dtype_is_real(operand->dtype))
        return node_full(work->into, REEL_F32, &no_axes, constant_operand(operand).real);
    if (at->which == IMAGINED_COLUMN && work->in->forms[operand->id] == FORM_OF_PRODUCT)
        return op->op == OP_MUL ? node_full(work->into, REEL_F32, &no_axes, 1) : work->reference;
    return widened(operand_at(work, at, op, input));
}

static bool is_floor(const rewriting *work, const node *op, int input)
{
    const bool is_term = op->op == OP_ADD || op->op == OP_SUB || (op->op == OP_WHERE && input > 0);
    return is_term && work->in->forms[op->id] == FORM_RAISED &&
           !is_wide_form(work->in->forms[op->in[input]->id]);
}

/* The ops that come after the logits run in f32. */
static node *function_of_row(const rewriting *work, const columns *at, const node *op)
{
    const loss_form form = work->in->forms[op->id];
    node *zero = node_full(work->into, REEL_F32, work->targets->shape, 0);
    if ((at->which == IMAGINED_COLUMN && form == FORM_ZERO) ||
        (at->which == FLOOR_COLUMN && form != FORM_RAISED))
        return zero;
    if (op->op == OP_CAST)
        return wide_operand(work, at, op, 0);
    if (op->op == OP_WHERE && !serves_all_columns(op->in[0]))
        return node_expand(wide_operand(work, at, op, at->which == TARGET_COLUMN ? 1 : 2),
                           zero->shape);
    node *inputs[3];
    for (int i = 0; i < op->in_count; i++)
        inputs[i] = at->which == IMAGINED_COLUMN && is_floor(work, op, i)
                        ? zero
                        : wide_operand(work, at, op, i);
    return node_make(work->into, (node){.op = op->op, .in = inputs, .in_count = op->in_count});
}

/* An epilogue computes the slope in forward, and anything else is made in its own phase. */
static node *value_at(const rewriting *work, const columns *at, const node *op)
{
    if (at->values[op->id])
        return at->values[op->id];
    const phase own = work->into->phase;
    work->into->phase = at->which == EVERY_COLUMN ? PHASE_FORWARD : op->phase;
    at->values[op->id] = op->op == OP_RESHAPE ? value_at(work, at, op->in[0])
                         : work->in->forms[op->id] == FORM_OF_PRODUCT
                             ? function_of_product(work, at, op)
                             : function_of_row(work, at, op);
    work->into->phase = own;
    return at->values[op->id];
}

static columns columns_of(const rewriting *work, column_kind which, node *product)
{
    const graph *old = work->in->product->graph;
    const columns made = {which, NEW_ARRAY(old->memory, node *, old->nodes.count)};
    made.values[work->in->product->id] = product;
    return made;
}

static node *column_numbers(const rewriting *work)
{
    return node_cast(node_iota(work->into, &(shape){2, {size_of(1), work->padded_width}}, 1),
                     REEL_I32);
}

/* NULL if there is no padding. */
static node *is_padding(const rewriting *work)
{
    if (size_equal(work->width, work->padded_width))
        return NULL;
    return node_binary(OP_LESS_EQUAL, node_integer(work->into, work->width.constant),
                       column_numbers(work));
}

/* `left_out` may be NULL. */
static node *logits_but(const rewriting *work, const columns *all, node *left_out, double fill)
{
    node *logits = widened(value_at(work, all, work->in->logits));
    return left_out ? node_where(left_out, node_real(work->into, fill), logits) : logits;
}

/* The target has a column of its own. */
static node *other_logits(const rewriting *work, const columns *all, node *targets)
{
    node *is_target = node_binary(OP_EQUAL, column_numbers(work), node_cast(targets, REEL_I32));
    node *padding = is_padding(work);
    return logits_but(work, all, padding ? node_binary(OP_OR, is_target, padding) : is_target,
                      -INFINITY);
}

/* An epilogue takes the first step. */
static node *sum_by_runs(const rewriting *work, node *x)
{
    const size run = size_of(SUMMED_RUN), runs = size_floor_div(work->padded_width, run);
    node *totals = node_reduce(OP_SUM, as_matrix(x, size_mul(work->rows, runs), run), 1U << 1);
    return node_reduce(OP_SUM, as_matrix(totals, work->rows, runs), 1U << 1);
}

static node *with_slope(const rewriting *work, const columns *all, node *x)
{
    for (const slope_factor *by = work->in->slopes[work->in->gradient->id]; by; by = by->next)
        x = node_binary(OP_MUL, x, widened(value_at(work, all, by->value)));
    return node_cast(x, REEL_BF16);
}

static node *own_logit(const rewriting *work)
{
    return widened(value_at(work, &work->at_target, work->in->logits));
}

static void make_from_target(rewriting *work, node *x, node *weights)
{
    work->reference = node_stored(with_number(OP_ADD, own_logit(work), headroom));
    const columns all = columns_of(work, EVERY_COLUMN, node_matmul(x, weights));
    node *powers = node_unary(
        OP_EXP, node_binary(OP_SUB, other_logits(work, &all, work->targets), work->reference));
    if (work->in->gradient)
        work->exponentials = with_slope(work, &all, powers);
    work->others = sum_by_runs(work, powers);
    if (work->in->sums_logits)
        work->logit_sums = sum_by_runs(work, logits_but(work, &all, is_padding(work), 0));
}

/* 1 if any row is out of range. */
static node *must_redo(const rewriting *work, int number)
{
    graph *into = work->into;
    node *fits = node_binary(OP_AND, with_number(OP_LESS_EQUAL, work->others, largest_sum),
                             is_finite(work->reference));
    node *flags = node_binary(OP_XOR, fits, node_full(into, REEL_BOOL, &no_axes, 1));
    const char *name = arena_printf(into->memory, "(redoes %d)", number);
    return node_make(into, (node){.op = OP_ANY_TO_DIM,
                                  .dtype = REEL_I64,
                                  .in = &flags,
                                  .in_count = 1,
                                  .is.number = size_own_dim(into->sizes, name, 1, true)});
}

/* All rows or none. Through `redoes`, whatever picks them waits for the dim. */
static node *rows_to_redo(const rewriting *work, node *redoes)
{
    const size rows = size_mul(size_of_dim(work->into->sizes, redoes->is.number), work->rows);
    return node_binary(OP_MUL, node_iota(work->into, &(shape){2, {rows, size_of(1)}}, 0), redoes);
}

static node *overlay(node *base, node *top)
{
    return node_make(base->graph,
                     (node){.op = OP_OVERLAY, .in = (node *[]){base, top}, .in_count = 2});
}

static node *latest_of(node *redoes, node *first, node *again)
{
    node *padded_rows = node_pad(again, 0, size_of(0), first->shape->sizes[0], 1, (scalar){0});
    return node_stored(node_where(node_cast(redoes, REEL_BOOL), padded_rows, first));
}

/* A row that is not finite spoils the gradients only through its scale, so not if it is ignored. */
static void redo_from_largest(rewriting *work, node *x, node *weights, node *redoes)
{
    node *picks = rows_to_redo(work, redoes), *zero = node_real(work->into, 0);
    const columns all = columns_of(work, EVERY_COLUMN, node_matmul(take_rows(x, picks), weights));
    node *logits = other_logits(work, &all, take_rows(work->targets, picks));
    node *largest = node_binary(OP_MAXIMUM, node_reduce(OP_MAX, logits, 1U << 1),
                                take_rows(own_logit(work), picks));
    node *reference = node_where(is_finite(largest), with_number(OP_ADD, largest, headroom), zero);
    node *powers = node_unary(OP_EXP, node_binary(OP_SUB, logits, reference));
    node *others = node_reduce(OP_SUM, powers, 1U << 1);
    reference = node_stored(reference);
    node *tame = node_where(with_number(OP_LESS_EQUAL, powers, 1), powers, zero);
    if (work->exponentials)
        work->exponentials = overlay(work->exponentials, with_slope(work, &all, tame));
    work->others = latest_of(redoes, work->others, others);
    work->reference = latest_of(redoes, work->reference, reference);
}

static void make_exponentials(rewriting *work, int number)
{
    const node *product = work->in->product;
    graph_stamp_like(work->into, product);
    node *x = work->now[product->in[0]->id], *weights = work->now[product->in[1]->id];
    work->targets = as_matrix(work->now[work->in->targets->id], work->rows, size_of(1));
    node *own_weights = take_rows(node_transpose(weights, 0, 1), work->targets);
    node *dot = node_reduce(OP_SUM, node_binary(OP_MUL, widened(x), widened(own_weights)), 1U << 1);
    work->at_target = columns_of(work, TARGET_COLUMN, node_cast(dot, product->dtype));
    work->imagined = columns_of(work, IMAGINED_COLUMN, NULL);
    work->floor = columns_of(work, FLOOR_COLUMN, NULL);

    weights = padded(work, weights);
    make_from_target(work, x, weights);
    redo_from_largest(work, x, weights, must_redo(work, number));
    /* It exceeds the largest logit by log(width) at most, and equals it in a confident row. */
    node *rest = node_binary(OP_ADD, work->reference, node_unary(OP_LOG, work->others));
    work->largest = node_binary(OP_MAXIMUM, own_logit(work), rest);
}

/* The target's element is usually a row's largest, so the scale takes up its rounding error. */
static void patch_targets(rewriting *work, node *own, node *scales)
{
    node *exact =
        node_where(with_number(OP_EQUAL, scales, 0), scales, node_binary(OP_DIV, own, scales));
    node *patch = node_cast(exact, REEL_BF16), *ratio = node_binary(OP_DIV, exact, widened(patch));
    node *is_normal =
        with_number(OP_LESS, node_unary(OP_ABS, with_number(OP_SUB, ratio, 1)), 0x1p-7);
    work->scales = node_stored(node_where(is_normal, node_binary(OP_MUL, scales, ratio), scales));
    work->patched = node_scatter(OP_SCATTER, work->exponentials, 1, work->targets, patch);
    if (!size_equal(work->width, work->padded_width))
        work->patched = node_slice(work->patched, 1, size_of(0), work->width, 1);
}

static void factor_gradient(rewriting *work)
{
    const node *gradient = work->in->gradient;
    graph_stamp_like(work->into, gradient);
    node *own = value_at(work, &work->at_target, gradient);
    if (work->in->forms[gradient->id] == FORM_RAISED) {
        work->floors = node_stored(value_at(work, &work->floor, gradient));
        own = node_binary(OP_SUB, own, work->floors);
    }
    /* Where the other columns have next to no gradient, the scale must still carry the target's. */
    node *scales = value_at(work, &work->imagined, gradient);
    node *least = with_number(OP_MUL, node_unary(OP_ABS, own), 1 / largest_patch);
    node *too_small = node_binary(OP_LESS, node_unary(OP_ABS, scales), least);
    patch_targets(work, own, node_where(too_small, least, scales));
}

static node *scaled(const rewriting *work, node *matrix)
{
    return node_binary(OP_MUL, widened(matrix), work->scales);
}

static node *column_sums(node *matrix)
{
    return node_reduce(OP_SUM, widened(matrix), 1U << 0);
}

static node *product_over_columns(const rewriting *work, const node *op)
{
    node *weights = work->now[op->in[1]->id];
    node *sums = scaled(work, node_matmul_as(work->patched, weights, op->dtype));
    if (!work->floors)
        return sums;
    return node_binary(OP_ADD, sums, node_binary(OP_MUL, work->floors, column_sums(weights)));
}

static node *product_over_rows(const rewriting *work, const node *op)
{
    const bool gradient_first = work->in->forms[op->in[0]->id] == FORM_TRANSPOSED;
    node *x =
        gradient_first ? work->now[op->in[1]->id] : node_transpose(work->now[op->in[0]->id], 0, 1);
    node *floors = work->floors ? column_sums(node_binary(OP_MUL, widened(x), work->floors)) : NULL;
    x = node_convert(scaled(work, x), REEL_BF16);
    node *sums = node_matmul_as(node_transpose(gradient_first ? work->patched : x, 0, 1),
                                gradient_first ? x : work->patched, op->dtype);
    if (!floors)
        return sums;
    return node_binary(OP_ADD, sums, gradient_first ? floors : node_transpose(floors, 0, 1));
}

static node *row_sum(const rewriting *work, const node *x)
{
    const loss_form form = work->in->forms[x->id];
    const double width = (double)work->width.constant;
    node *imagined = value_at(work, &work->imagined, x);
    if (form == FORM_SHIFTED) {
        node *shift = node_binary(OP_SUB, imagined, work->reference);
        return node_binary(OP_ADD, work->logit_sums, with_number(OP_MUL, shift, width));
    }
    node *sum = value_at(work, &work->at_target, x);
    if (form != FORM_ZERO)
        sum = node_binary(OP_ADD, sum, node_binary(OP_MUL, imagined, work->others));
    if (form == FORM_RAISED)
        sum = node_binary(OP_ADD, sum,
                          with_number(OP_MUL, value_at(work, &work->floor, x), width - 1));
    return sum;
}

static node *narrow_value(rewriting *work, const node *op)
{
    const loss_form form = work->in->forms[op->id];
    if (form >= FORM_COLUMN_SUM && !work->patched)
        factor_gradient(work);
    graph_stamp_like(work->into, op);
    switch (form) {
    case FORM_LARGEST:
        return work->largest;
    case FORM_PICKED:
        return value_at(work, &work->at_target, op->in[0]);
    case FORM_ROW_SUM:
        return row_sum(work, op->in[0]);
    case FORM_COLUMN_SUM: {
        node *sums = column_sums(scaled(work, work->patched));
        return work->floors ? node_binary(OP_ADD, sums, column_sums(work->floors)) : sums;
    }
    case FORM_PRODUCT_OVER_COLUMNS:
        return product_over_columns(work, op);
    default:
        return product_over_rows(work, op);
    }
}

static void rewrite_node(rewriting *work, const node *op)
{
    const loss_form form = work->in->forms[op->id];
    if (form == FORM_OUTSIDE) {
        work->now[op->id] = graph_copy_renamed(work->into, op, work->now);
    } else if (form >= FORM_LARGEST) {
        node *value = node_convert(narrow_value(work, op), op->dtype);
        work->now[op->id] =
            shape_equal(value->shape, op->shape) ? value : node_reshape(value, op->shape);
    }
}

static size whole_runs(size width)
{
    return size_mul(size_ceil_div(width, size_of(SUMMED_RUN)), size_of(SUMMED_RUN));
}

static graph *without_pass(const graph *old, const loss_region *in, int number)
{
    const size width = node_width(in->product);
    rewriting work = {.in = in,
                      .into = graph_like(old),
                      .now = NEW_ARRAY(old->memory, node *, old->nodes.count),
                      .rows = in->product->shape->sizes[0],
                      .width = width,
                      .padded_width = whole_runs(width)};
    FOR_EACH (at, old->nodes)
        if ((*at)->id < in->product->id || in->early[(*at)->id])
            rewrite_node(&work, *at);
    make_exponentials(&work, number);
    FOR_EACH (at, old->nodes)
        if ((*at)->id > in->product->id && !in->early[(*at)->id])
            rewrite_node(&work, *at);
    graph_copy_outputs(work.into, old, work.now);
    return graph_trim(work.into);
}

/* The pass reads and writes the logits. Against that stand some small kernels, four passes over the
 * narrow operand, and a copy of weights that need padding. */
static bool is_worth_trying(const node *op, const target *on)
{
    enum { PASS_OPS = 20, MORE_LAUNCHES = 16, LEAST_PAYOFF = 2 };
    if (!is_matrix_product(op) || op->phase != PHASE_FORWARD || op->dtype != REEL_BF16 ||
        !size_is_constant(node_width(op)) || size_most(op->shape->sizes[0]) > INT32_MAX ||
        node_width(op).constant > INT32_MAX - SUMMED_RUN ||
        !provider_of(op)->follows_device_dims(on, op))
        return false;
    const card_costs costs = costs_of_card(on);
    const double arithmetic = (double)node_elements(op) * PASS_OPS * costs.hopper.element_op_time;
    const double pass =
        fmax(2 * node_bytes(op) / costs.memory_byte_rate, arithmetic / on->processors);
    const bool pads = !size_equal(node_width(op), whole_runs(node_width(op)));
    const double bytes = 4 * node_bytes(op->in[0]) + (pads ? 2 * node_bytes(op->in[1]) : 0);
    return pass >=
           LEAST_PAYOFF * (MORE_LAUNCHES * costs.launch_time + bytes / costs.memory_byte_rate);
}

static const graph *rewrite_first_region(const graph *old, const target *on, int number)
{
    loss_region found = {0};
    FOR_EACH (at, old->nodes)
        if (is_worth_trying(*at, on) && find_loss_region(old, *at, &found))
            return without_pass(old, &found, number);
    return NULL;
}

const graph *fuse_head_losses(const graph *joint, const target *on)
{
    return rewrite_regions(joint, on, rewrite_first_region);
}
