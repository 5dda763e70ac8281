/* The identities that make routing by sort and gather fast.
 *
 * The order that a sort gives is a permutation. So a scatter by that order, or by the order divided
 * by k, reaches each place exactly k times, and is a sum of k gathers through the inverse: with no
 * atomics and no kernel of its own. The gradient of a gather is such a scatter. A gather that feeds
 * a grouped product becomes part of that product's loads. */
#include "aot/simplify.h"
#include "core/evaluate.h"

enum { MOST_GATHERS = 16, LONGEST_DERIVATION = 8 };

/* For the one node that a call of the builder has just added. */
static node *settle(simplifier *state, const node *built)
{
    return simplified(state, *built);
}

static node *converted(simplifier *state, node *x, reel_dtype dtype)
{
    return x->dtype == dtype ? x : settle(state, node_cast(x, dtype));
}

static node *as_vector(simplifier *state, node *x)
{
    return settle(state, node_reshape(x, &(shape){1, {shape_elements(x->shape)}}));
}

static bool is_index(const node *x)
{
    return x->dtype == REEL_I64 || x->dtype == REEL_I32;
}

/* Whether x replaces the negative elements of its last input, as Python's indices need. */
static bool wraps_negatives(const node *x)
{
    return x->op == OP_WHERE && x->in[0]->op == OP_LESS && x->in[0]->in[0] == x->in[2] &&
           node_is_constant(x->in[0]->in[1], 0) && shape_equal(x->shape, x->in[2]->shape);
}

/* Looks through the ops that change no element, if all are from 0 to limit - 1. */
static node *origin_of(node *x, size limit)
{
    while (x->op == OP_RESHAPE || wraps_negatives(x) ||
           (x->op == OP_CHECK && size_at_most(limit, x->is.check.limit)) ||
           (x->op == OP_CAST && is_index(x) && is_index(x->in[0]) && size_most(limit) <= INT32_MAX))
        x = x->in[x->op == OP_WHERE ? 2 : 0];
    return x;
}

static bool lies_along(const node *x, int axis)
{
    return axis >= 0 && size_equal(x->shape->sizes[axis], shape_elements(x->shape));
}

/* The positions that an index repeats along its other axes, or NULL if they vary there. */
static node *positions_of(node *index, int axis)
{
    node *x = index->op == OP_EXPAND ? index->in[0] : index;
    return lies_along(x, axis - (index->shape->rank - x->shape->rank)) &&
                   size_equal(shape_elements(x->shape), index->shape->sizes[axis])
               ? x
               : NULL;
}

static node *take(simplifier *state, node *x, int axis, node *positions)
{
    shape line = *x->shape, whole = *x->shape;
    for (int other = 0; other < line.rank; other++)
        line.sizes[other] = size_of(1);
    line.sizes[axis] = whole.sizes[axis] = shape_elements(positions->shape);
    node *index = simplified_expand(state, settle(state, node_reshape(positions, &line)), &whole);
    return settle(state, node_gather(x, axis, index));
}

static bool is_size(const node *x, size value)
{
    if (x->op == OP_SIZE)
        return size_equal(x->is.size, value);
    return x->op == OP_CONSTANT && is_index(x) && size_is(value, constant_element(x).integer);
}

/* Whether x is 0, 1, 2, ... */
static bool counts_up(node *x)
{
    x = origin_of(x, shape_elements(x->shape));
    return x->op == OP_IOTA && lies_along(x, x->is.axis);
}

/* The form that `inverse` builds: each position's number, added to zeros at the place it names. */
static bool has_form_of_inverse(const node *x)
{
    return x->op == OP_SCATTER_ADD && x->shape->rank == 1 && node_is_constant(x->in[0], 0) &&
           x->in[2]->op == OP_IOTA && shape_equal(x->shape, x->in[1]->shape);
}

/* Whether x holds each number below its count of elements. A descending sort flips and subtracts.
 */
static bool is_permutation(node *x, int steps_left)
{
    const size count = shape_elements(x->shape);
    x = origin_of(x, count);
    if (x->op == OP_ARGSORT)
        return lies_along(x, x->is.axis);
    node *from = NULL;
    if (has_form_of_inverse(x) ||
        (x->op == OP_SUB && is_size(x->in[0], size_sub(count, size_of(1)))))
        from = x->in[1];
    else if (x->op == OP_SLICE)
        from = x->in[0];
    return from && steps_left > 0 && size_equal(shape_elements(from->shape), count) &&
           is_permutation(from, steps_left - 1);
}

/* An integer sum is the one scatter that a GPU does without sorting, and still repeats exactly. */
static node *inverse(simplifier *state, node *order)
{
    order = origin_of(order, shape_elements(order->shape));
    if (has_form_of_inverse(order))
        return order->in[1];
    order = as_vector(state, converted(state, order, REEL_I64));
    node *zeros = simplified_constant(state, REEL_I64, order->shape, (scalar){0});
    node *numbers = settle(state, node_iota(state->into, order->shape, 0));
    return settle(state, node_scatter(OP_SCATTER_ADD, zeros, 0, order, numbers));
}

/* The permutation that gives the scatter's positions when it is divided by *each, or NULL. */
static node *scattering_order(const node *op, int64_t *each)
{
    const size places = op->shape->sizes[op->is.axis];
    node *order = positions_of(op->in[1], op->is.axis);
    size ratio;
    if (!order || size_is(places, 0) ||
        !size_divides(places, shape_elements(order->shape), &ratio) || !size_is_constant(ratio) ||
        ratio.constant > (op->op == OP_SCATTER_ADD ? MOST_GATHERS : 1))
        return NULL;
    *each = ratio.constant;
    const size count = shape_elements(order->shape);
    order = origin_of(order, places);
    if (*each > 1)
        order = order->op == OP_DIV && is_size(order->in[1], ratio) ? order->in[0] : NULL;
    return order && size_equal(shape_elements(order->shape), count) &&
                   is_permutation(order, LONGEST_DERIVATION)
               ? order
               : NULL;
}

static node *rewrite_scatter(simplifier *state, const node *op)
{
    int64_t each;
    node *order = scattering_order(op, &each);
    if (!order || op->dtype == REEL_BOOL)
        return NULL;
    if (has_form_of_inverse(op) && !has_form_of_inverse(order))
        return NULL;
    const int axis = op->is.axis;
    node *sources = inverse(state, order);
    if (op->op == OP_SCATTER)
        return take(state, op->in[2], axis, sources);
    const reel_dtype wide = dtype_is_real(op->dtype) ? dtype_computed(op->dtype) : op->dtype;
    node *sum = converted(state, op->in[0], wide);
    for (int64_t i = 0; i < each; i++) {
        node *own = settle(state, node_slice(sources, 0, size_of(i), op->shape->sizes[axis], each));
        node *term = converted(state, take(state, op->in[2], axis, own), wide);
        sum = settle(state, node_binary(OP_ADD, sum, term));
    }
    return converted(state, sum, op->dtype);
}

/* If each row of x is a repeat of one of fewer rows: those rows, in any shape. */
static node *repeated_rows(const node *x, size *repeats)
{
    if (x->op != OP_RESHAPE || x->in[0]->op != OP_EXPAND)
        return NULL;
    node *rows = x->in[0]->in[0];
    shape once = *x->in[0]->shape;
    if (once.rank < 2 || !size_equal(shape_product(&once, 0, 2), x->shape->sizes[0]))
        return NULL;
    *repeats = once.sizes[1];
    once.sizes[1] = size_of(1);
    return size_is_constant(*repeats) && shape_equal(rows->shape, &once) ? rows : NULL;
}

/* Two other ways to say which token a sorted choice belongs to. */
static node *rewrite_gather(simplifier *state, const node *op)
{
    node *base = op->in[0], *positions = positions_of(op->in[1], op->is.axis);
    if (!positions || op->is.axis != 0)
        return NULL;
    if (op->shape->rank == 1 && counts_up(base))
        return converted(state, op->in[1], op->dtype);
    size repeats;
    node *rows = repeated_rows(base, &repeats);
    if (!rows)
        return NULL;
    shape fewer = *base->shape;
    fewer.sizes[0] = rows->shape->sizes[0];
    node *divisor =
        simplified_constant(state, REEL_I64, &(shape){0}, (scalar){.integer = repeats.constant});
    return take(state, settle(state, node_reshape(rows, &fewer)), 0,
                settle(state, node_binary(OP_DIV, positions, divisor)));
}

/* A cast between the two moves before the gather, unless it would have more to do there. */
static node *gather_while_loading(simplifier *state, const node *op, int operand)
{
    const node *given = op->in[operand], *gather = given->op == OP_CAST ? given->in[0] : given;
    node *picks =
        gather->op == OP_GATHER && gather->is.axis == 0 ? positions_of(gather->in[1], 0) : NULL;
    if (!picks || op->in_count > GROUPED_PICKS ||
        (given != gather && node_elements(gather->in[0]) > node_elements(gather)))
        return NULL;
    node *in[] = {op->in[0], op->in[1], op->in[GROUPED_ENDS], as_vector(state, picks)};
    in[operand] = gather->in[0];
    if (given != gather) {
        node cast = *given;
        cast.in = gather->in;
        cast.shape = gather->in[0]->shape;
        in[operand] = simplified(state, cast);
    }
    node product = *op;
    product.in = in;
    product.in_count = COUNT_OF(in);
    product.is.gathered = operand;
    return simplified(state, product);
}

node *rewrite_routing(simplifier *state, const node *op)
{
    switch (op->op) {
    case OP_ARGSORT:
        return op->shape->rank == 1 && is_permutation(op->in[0], LONGEST_DERIVATION)
                   ? inverse(state, op->in[0])
                   : NULL;
    case OP_GATHER:
        return rewrite_gather(state, op);
    case OP_SCATTER:
    case OP_SCATTER_ADD:
        return rewrite_scatter(state, op);
    case OP_GROUPED_MATMUL:
        return gather_while_loading(state, op, 0);
    case OP_GROUPED_OUTER: {
        node *first = gather_while_loading(state, op, 0);
        return first ? first : gather_while_loading(state, op, 1);
    }
    default:
        return NULL;
    }
}
