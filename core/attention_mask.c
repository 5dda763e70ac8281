/* A mask is usually built by cheap ops from positions and a few vectors. Recording those ops again,
 * for one element, lets the kernel compute the mask where it needs it, so that it is never stored.
 * What cannot be followed, such as a learned bias, is read from memory.
 *
 * The element is then taken apart: what hides keys lets the kernel skip them, and "key <= query"
 * becomes the causal flag. */
#include "core/attention_mask.h"

#include "core/build.h"

#include <math.h>

/* Following more ops than this would cost the kernel more than reading their result. */
enum { MOST_OPS = 48, MOST_VECTOR_OPS = 4, MOST_VISITS = 1024 };
enum { BY_QUERY = 1, BY_KEY = 2, BY_BOTH = 3, QUERY = 2, KEY = 3, POSITION_COUNT = 4 };

typedef struct {
    node *value; /* an i64 scalar; NULL for 0 */
    unsigned varies;
} coordinate;

typedef struct {
    coordinate along[REEL_MAX_RANK];
} place;

typedef struct {
    node *mask;
    node *const *position;
    graph *graph;
    int ops, visits;
    mask_terms terms;
    map *bypassed; /* NULL where no gradient comes */
} inlining;

static coordinate moved(const inlining *work, coordinate at, op_kind op, size by)
{
    if (size_is(by, op == OP_ADD ? 0 : 1) && op != OP_REMAINDER)
        return at;
    node *number =
        size_is_constant(by) ? node_integer(work->graph, by.constant) : node_size(work->graph, by);
    if (!at.value)
        return (coordinate){op == OP_ADD ? number : NULL, 0};
    return (coordinate){node_binary(op, at.value, number), at.varies};
}

/* The row-major index over the axes first <= axis < end. */
static coordinate flattened(const inlining *work, const shape *sizes, const place *at, int first,
                            int end)
{
    coordinate flat = {0};
    for (int axis = first; axis < end; axis++) {
        coordinate next = at->along[axis];
        flat = moved(work, flat, OP_MUL, sizes->sizes[axis]);
        if (next.value)
            flat.value = flat.value ? node_binary(OP_ADD, flat.value, next.value) : next.value;
        flat.varies |= next.varies;
    }
    return flat;
}

static node *value_of(const inlining *work, coordinate at)
{
    return at.value ? node_convert(at.value, REEL_I64)
                    : node_full(work->graph, REEL_I64, &no_axes, 0);
}

static unsigned variation(const node *x, const place *at)
{
    unsigned varies = 0;
    for (int axis = 0; axis < x->shape->rank; axis++)
        varies |= at->along[axis].varies;
    return varies;
}

/* A bias that was looked up in a table has its heads innermost. The kernel takes one head at a
 * time, so it reads a copy in which that head's elements lie together. */
static node *with_scores_innermost(node *x, place *at)
{
    int innermost = x->shape->rank - 1;
    while (innermost > 0 && size_is(x->shape->sizes[innermost], 1))
        innermost--;
    if (variation(x, at) != BY_BOTH || at->along[innermost].varies)
        return x;
    const place given = *at;
    int8_t order[REEL_MAX_RANK];
    int count = 0;
    for (unsigned varies = 0; varies <= BY_BOTH; varies++) {
        for (int axis = 0; axis < x->shape->rank; axis++) {
            if (given.along[axis].varies == varies) {
                at->along[count] = given.along[axis];
                order[count++] = (int8_t)axis;
            }
        }
    }
    return node_permute(x, order);
}

static node *read_element(const inlining *work, node *x, place at)
{
    x = with_scores_innermost(x, &at);
    node *index = value_of(work, flattened(work, x->shape, &at, 0, x->shape->rank));
    node *flat = node_reshape(x, &(shape){1, {shape_elements(x->shape)}});
    return node_reshape(node_gather(flat, 0, node_reshape(index, &(shape){1, {size_of(1)}})),
                        &no_axes);
}

static place broadcast_from(const node *operand, const place *at, int rank)
{
    place inner = {0};
    for (int axis = 0; axis < operand->shape->rank; axis++)
        if (!size_is(operand->shape->sizes[axis], 1))
            inner.along[axis] = at->along[rank - operand->shape->rank + axis];
    return inner;
}

/* Each shortest run of axes with as many elements on both sides is reshaped on its own. */
static place reshaped_from(const inlining *work, const node *x, const place *at)
{
    const shape *to = x->shape;
    const shape *from = x->in[0]->shape;
    place inner = {0};
    for (int first = 0, inner_first = 0; inner_first < from->rank;) {
        int end = to->rank;
        int inner_end = from->rank;
        for (int i = from->rank; i > inner_first; i--) {
            for (int j = to->rank; j >= first; j--) {
                if (size_equal(shape_product(from, inner_first, i), shape_product(to, first, j))) {
                    inner_end = i;
                    end = j;
                }
            }
        }
        coordinate flat = flattened(work, to, at, first, end);
        for (int axis = inner_end - 1; axis > inner_first; axis--) {
            inner.along[axis] = moved(work, flat, OP_REMAINDER, from->sizes[axis]);
            flat = moved(work, flat, OP_DIV, from->sizes[axis]);
        }
        inner.along[inner_first] = flat;
        first = end;
        inner_first = inner_end;
    }
    return broadcast_from(x->in[0], &inner, from->rank);
}

static place viewed_from(const inlining *work, const node *x, const place *at)
{
    place inner = *at;
    if (x->op == OP_RESHAPE)
        return reshaped_from(work, x, at);
    if (x->op == OP_EXPAND)
        return broadcast_from(x->in[0], at, x->shape->rank);
    for (int axis = 0; x->op == OP_PERMUTE && axis < x->shape->rank; axis++)
        inner.along[x->is.order[axis]] = at->along[axis];
    if (x->op == OP_SLICE) {
        coordinate *along = &inner.along[x->is.window.axis];
        *along = moved(work, *along, OP_MUL, size_of(x->is.window.stride));
        *along = moved(work, *along, OP_ADD, x->is.window.start);
    }
    return inner;
}

/* How many of an op's inputs its value comes from, or -1 if it is not one to follow. */
static int followed_inputs(const node *x)
{
    static const op_kind cheap[] = {
        OP_CONSTANT, OP_SIZE,  OP_IOTA,      OP_NEG,     OP_ABS,        OP_ADD,     OP_SUB,
        OP_MUL,      OP_DIV,   OP_REMAINDER, OP_MAXIMUM, OP_AND,        OP_MINIMUM, OP_OR,
        OP_XOR,      OP_EQUAL, OP_LESS,      OP_WHERE,   OP_LESS_EQUAL, OP_CAST,    OP_DETACH};
    if (x->op == OP_CAST_LIKE || node_class(x) == CLASS_VIEW)
        return 1;
    for (int i = 0; i < COUNT_OF(cheap); i++)
        if (x->op == cheap[i])
            return x->in_count;
    return -1;
}

/* Whether it is made of positions and numbers alone, within a few ops. Views cost nothing. */
static bool needs_no_memory(const node *x, int *budget)
{
    while (node_class(x) == CLASS_VIEW || x->op == OP_CAST || x->op == OP_DETACH)
        x = x->in[0];
    int count = followed_inputs(x);
    bool computed = count == 0 || (count > 0 && --*budget >= 0);
    for (int i = 0; computed && i < count; i++)
        computed = needs_no_memory(x->in[i], budget);
    return computed;
}

static bool is_worth_following(inlining *work, const node *x, const place *at)
{
    int budget = MOST_VECTOR_OPS;
    return followed_inputs(x) >= 0 && work->ops < MOST_OPS && ++work->visits < MOST_VISITS &&
           (variation(x, at) == BY_BOTH || needs_no_memory(x, &budget));
}

static node *element(inlining *work, node *x, const place *at);

static node *computed_element(inlining *work, node *x, const place *at)
{
    if (x->op == OP_CONSTANT)
        return x->shape->rank ? node_constant(work->graph, x->dtype, &no_axes, x->is.constant.value)
                              : x;
    if (x->op == OP_SIZE)
        return x;
    if (x->op == OP_IOTA)
        return value_of(work, at->along[x->is.axis]);
    if (node_class(x) == CLASS_VIEW) {
        place inner = viewed_from(work, x, at);
        return element(work, x->in[0], &inner);
    }
    node *inputs[3] = {0};
    int i = 0;
    do { /* all ops that are left have an input */
        place inner = broadcast_from(x->in[i], at, x->shape->rank);
        inputs[i] = element(work, x->in[i], &inner);
    } while (++i < followed_inputs(x));
    if (x->op == OP_DETACH)
        return inputs[0]->op == OP_CONSTANT ? inputs[0] : node_detach(inputs[0]);
    bool casts = x->op == OP_CAST || x->op == OP_CAST_LIKE;
    if (casts && inputs[0]->op == OP_CONSTANT)
        return node_constant(work->graph, x->dtype, &no_axes,
                             scalar_cast(inputs[0]->is.constant.value, inputs[0]->dtype, x->dtype));
    if (casts)
        return node_convert(inputs[0], x->dtype);
    work->ops++;
    return node_make(work->graph, (node){.op = x->op, .in = inputs, .in_count = x->in_count});
}

static node *element(inlining *work, node *x, const place *at)
{
    if (x->op != OP_CONSTANT && !is_worth_following(work, x, at))
        return read_element(work, x, *at);
    map *bypassed = work->bypassed;
    if (bypassed && dtype_is_real(x->dtype))
        map_set(bypassed, &x->id, sizeof x->id, x);
    if (!dtype_is_real(x->dtype) || x->op == OP_DETACH)
        work->bypassed = NULL;
    node *computed = computed_element(work, x, at);
    work->bypassed = bypassed;
    return computed;
}

static bool is_number(const node *x, double value)
{
    return x->op == OP_CONSTANT &&
           scalar_cast(x->is.constant.value, x->dtype, REEL_F64).real == value;
}

/* Adds `sign` times x to the sum {queries, keys, ones}, if it is such a sum. */
static bool add_linear(const inlining *work, const node *x, int sign, double sum[3])
{
    if (x->op == OP_ADD || x->op == OP_SUB)
        return add_linear(work, x->in[0], sign, sum) &&
               add_linear(work, x->in[1], x->op == OP_ADD ? sign : -sign, sum);
    if (x->op == OP_CONSTANT)
        sum[2] += sign * (double)x->is.constant.value.integer;
    else if (x == work->position[QUERY] || x == work->position[KEY])
        sum[x == work->position[KEY]] += sign;
    else
        return false;
    return true;
}

/* Writes the condition that the test holds, or that it does not, as sum <= 0, if it has that form.
 */
static bool as_inequality(const inlining *work, const node *test, bool holds, double sum[3])
{
    if ((test->op != OP_LESS && test->op != OP_LESS_EQUAL) || test->in[0]->dtype != REEL_I64)
        return false;
    /* a < b means a - b + 1 <= 0, and not a <= b means b < a. */
    sum[0] = sum[1] = 0;
    sum[2] = (test->op == OP_LESS) == holds;
    return add_linear(work, test->in[!holds], 1, sum) && add_linear(work, test->in[holds], -1, sum);
}

static bool is_causal(const inlining *work, const node *test, bool holds)
{
    double sum[3];
    return as_inequality(work, test, holds, sum) && sum[0] == -1 && sum[1] == 1 && sum[2] == 0;
}

/* transformers spells a mask that shows everything as "query >= 0". */
static bool is_certain(const inlining *work, const node *test, bool holds)
{
    double sum[3];
    return is_number(test, holds) ||
           (as_inequality(work, test, holds, sum) && sum[0] <= 0 && sum[1] <= 0 && sum[2] <= 0);
}

/* Keeps the keys for which the test holds, or those for which it does not. */
static void require(inlining *work, node *test, bool holds)
{
    if (test->op == (holds ? OP_AND : OP_OR)) {
        require(work, test->in[0], holds);
        require(work, test->in[1], holds);
    } else if (test->op == OP_XOR && is_number(test->in[1], 1)) {
        require(work, test->in[0], !holds);
    } else if (test->op == OP_WHERE && is_number(test->in[1], !holds)) {
        require(work, test->in[0], false);
        require(work, test->in[2], holds);
    } else if (test->op == OP_WHERE && is_number(test->in[2], !holds)) {
        require(work, test->in[0], true);
        require(work, test->in[1], holds);
    } else if (is_causal(work, test, holds)) {
        work->terms.causal = true;
    } else if (!is_certain(work, test, holds)) {
        if (!holds)
            test = node_binary(OP_XOR, test, node_full(work->graph, REEL_BOOL, &no_axes, 1));
        node **visible = &work->terms.visible;
        *visible = *visible ? node_binary(OP_AND, *visible, test) : test;
    }
}

/* Only minus infinity hides a key. A row of merely very low scores still attends to them all. */
static void add_bias(inlining *work, node *bias)
{
    if (bias->op == OP_WHERE &&
        (is_number(bias->in[1], -INFINITY) || is_number(bias->in[2], -INFINITY))) {
        bool shown_if = !is_number(bias->in[1], -INFINITY);
        require(work, bias->in[0], shown_if);
        add_bias(work, bias->in[shown_if ? 1 : 2]);
    } else if (bias->op == OP_ADD && !dtype_is_narrow(bias->dtype)) {
        add_bias(work, bias->in[0]);
        add_bias(work, bias->in[1]);
    } else if (!is_number(bias, 0)) {
        node **sum = &work->terms.bias;
        *sum = *sum ? node_binary(OP_ADD, *sum, bias) : bias;
    }
}

static node *element_at(node *mask, node *const *position, map *bypassed)
{
    inlining work = {.position = position, .graph = mask->graph, .bypassed = bypassed};
    place scores = {0};
    for (int axis = 0; axis < POSITION_COUNT; axis++)
        scores.along[axis].value = position[axis];
    scores.along[QUERY].varies = BY_QUERY;
    scores.along[KEY].varies = BY_KEY;
    place at = broadcast_from(mask, &scores, POSITION_COUNT);
    return element(&work, mask, &at);
}

node *mask_element(node *mask, node *const *position)
{
    return element_at(mask, position, NULL);
}

mask_terms mask_take_apart(node *value, node *const *position)
{
    inlining work = {.position = position, .graph = value->graph};
    if (value->dtype == REEL_BOOL)
        require(&work, value, true);
    else
        add_bias(&work, value);
    return work.terms;
}

static void inline_mask(void *data)
{
    inlining *work = data;
    node *value = element_at(work->mask, work->position, work->bypassed);
    work->terms = mask_take_apart(value, work->position);
}

mask_terms mask_at(node *mask, node *const *position, map *bypassed)
{
    inlining work = {.mask = mask, .position = position, .bypassed = bypassed};
    return error_guard(mask->graph->memory->error, inline_mask, &work) ? work.terms
                                                                       : (mask_terms){0};
}
