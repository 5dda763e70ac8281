/* Range analysis of attention callbacks. On a GPU, 64-bit arithmetic and index checks for every
 * score would cost more than the attention itself. */
#include "inductor/attention/callback.h"

#include "core/build.h"

#include <math.h>

enum { MOST_ROUGH_CAP = 256 };

/* In doubles, so that products cannot overflow. Only ranges within 32 bits are relied on. */
typedef struct {
    double least, most;
} range;

static const range any_i32 = {INT32_MIN, INT32_MAX};
static const range unbounded = {-INFINITY, INFINITY};

static bool within(range inner, range outer)
{
    return inner.least >= outer.least && inner.most <= outer.most;
}

static range hull(range a, range b)
{
    return (range){fmin(a.least, b.least), fmax(a.most, b.most)};
}

static range times(range a, double factor)
{
    return (range){fmin(a.least * factor, a.most * factor),
                   fmax(a.least * factor, a.most * factor)};
}

static range below(size limit)
{
    return (range){0, fmax((double)size_most(limit) - 1, 0)};
}

static range argument_range(const node *attention, int number)
{
    if (number == ARGUMENT_KEY)
        return below(attention->in[1]->shape->sizes[2]);
    if (number >= ARGUMENT_BATCH && number <= ARGUMENT_QUERY)
        return below(attention->in[0]->shape->sizes[number - ARGUMENT_BATCH]);
    return unbounded;
}

static range arithmetic_range(op_kind op, range a, range b)
{
    if (!within(a, any_i32) || !within(b, any_i32))
        return unbounded;
    switch (op) {
    case OP_NEG:
        return times(a, -1);
    case OP_ABS:
        return (range){0, fmax(-a.least, a.most)};
    case OP_ADD:
        return (range){a.least + b.least, a.most + b.most};
    case OP_SUB:
        return (range){a.least - b.most, a.most - b.least};
    case OP_MUL:
        return hull(times(a, b.least), times(a, b.most));
    case OP_DIV:
        if (b.least < 1)
            return unbounded;
        return hull((range){floor(a.least / b.least), floor(a.most / b.least)},
                    (range){floor(a.least / b.most), floor(a.most / b.most)});
    case OP_REMAINDER:
        return b.least < 1 ? unbounded : (range){0, b.most - 1};
    default:
        return unbounded;
    }
}

/* `known` has the ranges of the earlier nodes, by id. */
static range range_of(const node *op, const range *known, const node *attention)
{
    range a = op->in_count > 0 ? known[op->in[0]->id] : unbounded;
    range b = op->in_count > 1 ? known[op->in[1]->id] : a;
    switch (op->op) {
    case OP_ARGUMENT:
        return argument_range(attention, op->is.number);
    case OP_CONSTANT:
        return (range){(double)op->is.constant.value.integer,
                       (double)op->is.constant.value.integer};
    case OP_SIZE:
        return (range){(double)size_least(op->is.size), (double)size_most(op->is.size)};
    case OP_CHECK:
        return below(op->is.check.limit);
    case OP_CAST:
    case OP_GATHER:
        return a;
    case OP_WHERE:
        return hull(b, known[op->in[2]->id]);
    case OP_MAXIMUM:
        return (range){fmax(a.least, b.least), fmax(a.most, b.most)};
    case OP_MINIMUM:
        return (range){fmin(a.least, b.least), fmin(a.most, b.most)};
    default:
        return arithmetic_range(op->op, a, b);
    }
}

/* A result that may leave its dtype wraps, and could be anything in it. */
static range typed_range(const node *op, const range *known, const node *attention)
{
    if (dtype_is_real(op->dtype))
        return unbounded;
    const range any = {dtype_least(op->dtype), dtype_largest(op->dtype)};
    range found = op->dtype == REEL_BOOL ? any : range_of(op, known, attention);
    return op->dtype == REEL_I64 || within(found, any) ? found : any;
}

/* The emitter prints C, where operands of mixed widths need no casts; so none are added. */
static node *add_like(const node *old, op_kind op, reel_dtype dtype, node **inputs, int count)
{
    node description = {.op = op, .dtype = dtype, .shape = old->shape, .in = inputs};
    description.in_count = count;
    return graph_add(inputs[0]->graph, &description);
}

static node *guard_index(const node *check, node *index, reel_dtype dtype, node **in_range)
{
    graph *into = index->graph;
    node *zero = node_constant(into, REEL_I32, check->shape, (scalar){.integer = 0});
    node *limit = node_size(into, check->is.check.limit);
    if (size_most(check->is.check.limit) <= INT32_MAX)
        limit->dtype = REEL_I32;
    node *sides[] = {add_like(check, OP_LESS_EQUAL, REEL_BOOL, (node *[]){zero, index}, 2),
                     add_like(check, OP_LESS, REEL_BOOL, (node *[]){index, limit}, 2)};
    *in_range = add_like(check, OP_AND, REEL_BOOL, sides, 2);
    return add_like(check, OP_WHERE, dtype, (node *[]){*in_range, index, zero}, 3);
}

/* The difference is one rounding of an f32 on its way to 16 bits, and a division is ten times the
 * work. */
static bool may_use_reciprocal(const node *op, const node *attention)
{
    if (op->op != OP_DIV || op->dtype != REEL_F32 || !dtype_is_half(attention->in[0]->dtype) ||
        op->in[1]->op != OP_CONSTANT)
        return false;
    double divisor = fabs(op->in[1]->is.constant.value.real);
    return divisor > 1e-30 && divisor < 1e30;
}

static node *times_reciprocal(const node *division, node *dividend)
{
    scalar factor = {.real = 1 / division->in[1]->is.constant.value.real};
    node *inputs[] = {dividend, node_constant(dividend->graph, REEL_F32, division->shape, factor)};
    return add_like(division, OP_MUL, REEL_F32, inputs, 2);
}

callback callback_prepare(const graph *recorded, const node *attention)
{
    graph *body = graph_like(recorded);
    callback prepared = {.body = body};
    range *known = NEW_ARRAY(body->memory, range, recorded->nodes.count);
    node **renamed = NEW_ARRAY(body->memory, node *, recorded->nodes.count);
    LIST(node *) reported = {0};
    for (int id = 0; id < recorded->nodes.count; id++) {
        const node *old = recorded->nodes.items[id];
        known[id] = typed_range(old, known, attention);
        bool in_memory = old->op == OP_GATHER ||
                         (old->op == OP_ARGUMENT && old->is.number >= ARGUMENT_FIRST_CAPTURE);
        bool narrows = old->dtype == REEL_I64 && !in_memory && within(known[id], any_i32);
        reel_dtype dtype = narrows ? REEL_I32 : old->dtype;
        if (old->op == OP_CHECK) {
            node *index = renamed[old->in[0]->id];
            range valid = {0, (double)size_least(old->is.check.limit) - 1};
            renamed[id] = index;
            if (within(known[old->in[0]->id], valid))
                continue;
            node *in_range;
            renamed[id] = guard_index(old, index, dtype, &in_range);
            LIST_PUSH(body->memory, prepared.checks, old);
            LIST_PUSH(body->memory, reported, index);
            LIST_PUSH(body->memory, reported, in_range);
        } else if (may_use_reciprocal(old, attention)) {
            renamed[id] = times_reciprocal(old, renamed[old->in[0]->id]);
        } else {
            renamed[id] = graph_copy_renamed(body, old, renamed);
            renamed[id]->dtype = dtype;
        }
    }
    graph_copy_outputs(body, recorded, renamed);
    FOR_EACH (value, reported)
        LIST_PUSH(body->memory, body->outputs, (graph_output){.value = *value});
    return prepared;
}

bool callback_value_reads(const node *value, int argument)
{
    bool *needed = NEW_ARRAY(value->graph->memory, bool, value->id + 1);
    needed[value->id] = true;
    for (int id = value->id; id >= 0; id--) {
        const node *op = value->graph->nodes.items[id];
        if (needed[id] && op->op == OP_ARGUMENT && op->is.number == argument)
            return true;
        for (int i = 0; needed[id] && i < op->in_count; i++)
            needed[op->in[i]->id] = true;
    }
    return false;
}

bool callback_reads(const graph *body, int argument)
{
    FOR_EACH (output, body->outputs)
        if (callback_value_reads(output->value, argument))
            return true;
    return false;
}

bool callback_loads_by_key(const graph *body)
{
    FOR_EACH (each, body->nodes)
        if ((*each)->op == OP_GATHER && callback_value_reads(*each, ARGUMENT_KEY))
            return true;
    return false;
}

typedef enum { EVEN, KEY_PLUS_EVEN, SAME_FOR_ALL_KEYS, IRREGULAR } index_form;

/* `known` has the forms of the earlier nodes, by id. */
static index_form form_of(const node *op, const index_form *known)
{
    if (op->op == OP_ARGUMENT)
        return op->is.number == ARGUMENT_KEY     ? KEY_PLUS_EVEN
               : op->is.number == ARGUMENT_SCORE ? IRREGULAR
                                                 : SAME_FOR_ALL_KEYS;
    if (op->op == OP_CONSTANT && !dtype_is_real(op->dtype))
        return op->is.constant.value.integer % 2 ? SAME_FOR_ALL_KEYS : EVEN;
    if (node_class(op) == CLASS_VIEW)
        return known[op->in[0]->id];
    int counts[IRREGULAR + 1] = {0};
    for (int i = 0; i < op->in_count; i++)
        counts[known[op->in[i]->id]]++;
    if (op->op == OP_ADD && counts[EVEN])
        return known[op->in[known[op->in[0]->id] == EVEN]->id];
    if (counts[KEY_PLUS_EVEN] || counts[IRREGULAR])
        return IRREGULAR;
    return op->op == OP_MUL && counts[EVEN] ? EVEN : SAME_FOR_ALL_KEYS;
}

bool callback_loads_in_pairs(const graph *body, int capture)
{
    index_form *known = NEW_ARRAY(body->memory, index_form, body->nodes.count);
    FOR_EACH (each, body->nodes) {
        const node *op = *each;
        known[op->id] = form_of(op, known);
        if (op->op == OP_GATHER && known[op->in[1]->id] != KEY_PLUS_EVEN &&
            callback_value_reads(op->in[0], ARGUMENT_FIRST_CAPTURE + capture))
            return false;
    }
    return true;
}

bool callback_is_soft_cap(const graph *body)
{
    const node *result = body->outputs.items[0].value;
    int tangents = 0;
    FOR_EACH (each, body->nodes)
        tangents += (*each)->op == OP_TANH;
    for (int i = 0; tangents == 1 && result->op == OP_MUL && i < 2; i++)
        if (result->in[i]->op == OP_TANH && result->in[1 - i]->op == OP_CONSTANT)
            return fabs(result->in[1 - i]->is.constant.value.real) <= MOST_ROUGH_CAP;
    return false;
}
