/* Lowers graph nodes to loop values. */
#include "inductor/loops/lower.h"

#include "core/evaluate.h"

#include <math.h>

lowering start_lowering(const plan *self, arena *memory, size rows, size columns)
{
    loop *body = NEW(memory, loop);
    *body = (loop){.memory = memory,
                   .rows = rows,
                   .columns = columns,
                   .segments = 1,
                   .passes = 1,
                   .lanes = 1,
                   .interned_values = {.memory = memory},
                   .interned_indices = {.memory = memory}};
    body->row = loop_add(body, &(loop_value){.kind = VALUE_ROW, .dtype = REEL_I64, .extent = rows});
    body->column =
        loop_add(body, &(loop_value){.kind = VALUE_COLUMN, .dtype = REEL_I64, .extent = columns});
    return (lowering){.plan = self, .body = body, .known = {.memory = memory}};
}

int add_parameter(loop *to, loop_parameter wanted)
{
    FOR_EACH (known, to->parameters)
        if (known->kind == wanted.kind && known->buffer == wanted.buffer &&
            known->number == wanted.number && known->check == wanted.check &&
            known->written == wanted.written)
            return (int)(known - to->parameters.items);
    LIST_PUSH(to->memory, to->parameters, wanted);
    return to->parameters.count - 1;
}

static const loop_value *typed(loop *in, loop_value wanted, reel_dtype dtype)
{
    wanted.dtype = computed_dtype(dtype);
    wanted.fits = dtype;
    return loop_add(in, &wanted);
}

/* A weak constant of 16 bits may be more precise than its dtype. */
static const loop_value *constant(loop *in, reel_dtype dtype, scalar value)
{
    bool exact = !dtype_is_narrow(dtype) || scalar_cast(value, REEL_F64, dtype).real == value.real;
    return typed(in, (loop_value){.kind = VALUE_CONSTANT, .constant = value},
                 exact ? dtype : REEL_F32);
}

static const loop_value *converted(loop *in, const loop_value *x, reel_dtype to)
{
    if (x->dtype != computed_dtype(to))
        x = typed(in, (loop_value){.kind = VALUE_CAST, .in = {x}}, computed_dtype(to));
    if (!dtype_is_narrow(to) || x->fits == to)
        return x;
    return typed(in, (loop_value){.kind = VALUE_ROUND, .in = {x}}, to);
}

/* Whether the op's result is, up to sign, one of its operands, so that it needs no rounding. */
static bool only_selects(op_kind op)
{
    return op == OP_WHERE || op == OP_NEG || op == OP_ABS || op == OP_MAXIMUM || op == OP_MINIMUM;
}

static const loop_value *apply(loop *in, op_kind op, reel_dtype dtype, const loop_value *a,
                               const loop_value *b, const loop_value *c)
{
    loop_value wanted = {.kind = VALUE_OP, .op = op, .in = {a, b, c}};
    bool exact = only_selects(op);
    for (int i = op == OP_WHERE; i < 3; i++)
        exact &= !wanted.in[i] || wanted.in[i]->fits == dtype;
    return converted(in, typed(in, wanted, exact ? dtype : computed_dtype(dtype)), dtype);
}

/* Masks are NULL where they always hold. */
static const loop_value *both(loop *in, const loop_value *a, const loop_value *b)
{
    return a && b ? apply(in, OP_AND, REEL_BOOL, a, b, NULL) : a ? a : b;
}

static const loop_value *within(loop *in, const loop_index *at, size extent)
{
    if (index_is_within(at, extent))
        return NULL;
    return typed(in, (loop_value){.kind = VALUE_WITHIN, .at = at, .extent = extent}, REEL_BOOL);
}

const loop_value *lower_position(loop *in, const loop_index *at)
{
    return typed(in, (loop_value){.kind = VALUE_POSITION, .at = at}, REEL_I64);
}

const loop_value *lower_check(loop *in, const node *check, const loop_value *index,
                              const loop_value *mask)
{
    int record = add_parameter(in, (loop_parameter){.kind = PARAMETER_FAULT, .check = check});
    loop_value wanted = {.kind = VALUE_CHECK,
                         .in = {index, mask},
                         .extent = check->is.check.limit,
                         .parameter = record};
    return typed(in, wanted, REEL_I64);
}

const loop_index *lower_offset(loop *in, const loop_value *index, size extent)
{
    return index_of(
        in,
        typed(in, (loop_value){.kind = VALUE_OFFSET, .in = {index}, .extent = extent}, REEL_I64));
}

static const loop_index *coordinate(loop *in, const loop_index *at, const shape *extents, int axis)
{
    view along = {.shape = *extents};
    along.strides[axis] = size_of(1);
    return index_through(in, at, &along);
}

/* The position in `source` that has the coordinates of `at` in `dimensions`, but for `along` on one
 * axis.
 */
static const loop_index *moved(loop *in, const loop_index *at, const shape *extents,
                               const node *source, int axis, const loop_index *along)
{
    view others = view_dense(NULL, source->dtype, source->shape);
    size stride = others.strides[axis];
    others.shape = *extents;
    others.strides[axis] = size_of(0);
    return index_add(in, index_through(in, at, &others), along, stride);
}

/* The element of `source` placed at start, start + stride, ... of the axis, else `otherwise`. */
static const loop_value *placed(lowering *self, const node *op, const loop_index *at,
                                const loop_value *mask, const node *source, int axis, size start,
                                int64_t stride, const loop_value *otherwise)
{
    loop *in = self->body;
    size span = size_mul(source->shape->sizes[axis], size_of(stride));
    if (size_most(span) == 0)
        return otherwise;
    const loop_index *shifted =
        index_add(in, coordinate(in, at, op->shape, axis), index_constant(in, start), size_of(-1));
    if (index_is_outside(shifted, span))
        return otherwise;
    const loop_value *inside = within(in, shifted, span);
    shifted = index_assume(in, shifted, span);
    inside = both(in, inside, within(in, index_modulo(in, shifted, size_of(stride)), size_of(1)));
    const loop_index *from =
        moved(in, at, op->shape, source, axis, index_divide(in, shifted, size_of(stride)));
    const loop_value *element = lower_element(self, source, from, both(in, mask, inside));
    element = converted(in, element, op->dtype);
    return inside && otherwise ? apply(in, OP_WHERE, op->dtype, inside, element, otherwise)
                               : element;
}

static const loop_value *lower_cat(lowering *self, const node *cat, const loop_index *at,
                                   const loop_value *mask)
{
    const loop_value *result = NULL;
    size start = size_of(0);
    for (int i = 0; i < cat->in_count; i++) {
        result = placed(self, cat, at, mask, cat->in[i], cat->is.axis, start, 1, result);
        start = size_add(start, cat->in[i]->shape->sizes[cat->is.axis]);
    }
    return result ? result : constant(self->body, cat->dtype, (scalar){0});
}

static const loop_value *lower_gather(lowering *self, const node *gather, const loop_index *at,
                                      const loop_value *mask)
{
    loop *in = self->body;
    const node *base = gather->in[0];
    size length = base->shape->sizes[gather->is.axis];
    const loop_value *index = lower_element(self, gather->in[1], at, mask);
    const loop_index *along = lower_offset(in, index, length);
    if (!along->count &&
        index->kind == VALUE_CHECK) /* the only index is 0, but it is still checked */
        mask = both(in, mask, apply(in, OP_EQUAL, REEL_BOOL, index, index, NULL));
    if (size_most(length) == 0)
        return converted(in, index, gather->dtype);
    const loop_index *from = moved(in, at, gather->shape, base, gather->is.axis, along);
    return converted(in, lower_element(self, base, from, mask), gather->dtype);
}

static const loop_value *lower_random(lowering *self, const node *random, const loop_index *at)
{
    loop *in = self->body;
    /* As an argument, the stream does not keep the layers of a model from sharing a kernel. */
    int stream = add_parameter(
        in, (loop_parameter){.kind = PARAMETER_NUMBER, .number = (int64_t)random->is.stream});
    const loop_value *key =
        lower_element(self, random->in[0], index_constant(in, size_of(0)), NULL);
    const loop_value *seed =
        typed(in, (loop_value){.kind = VALUE_SEED, .in = {key}, .parameter = stream}, REEL_I64);
    return typed(in, (loop_value){.kind = VALUE_RANDOM, .in = {seed}, .at = at}, REEL_F32);
}

static bool is_one(const node *op)
{
    return op->op == OP_CONSTANT && constant_operand(op).real == 1;
}

static bool adds_to_one(const node *user, const node *op)
{
    return (user->op == OP_ADD || user->op == OP_SUB) && is_one(user->in[user->in[0] == op]);
}

/* Whether the value is added to 1, which rounds away its low bits wherever it is small, and is used
 * for nothing else but 1 less its square. */
static bool is_only_added_to_one(const plan *in, const node *op)
{
    bool added = false;
    FOR_EACH (each, in->values[op->id].users) {
        const node *user = *each;
        const bool squares = user->op == OP_MUL && user->in[0] == user->in[1];
        if (squares ? !is_only_added_to_one(in, user) : !adds_to_one(user, op))
            return false;
        added |= !squares;
    }
    return added && !in->values[op->id].shares_storage;
}

/* An operand of 16 bits has moved GELU and its slope by far more than their rough forms do. */
static bool may_be_rough(const plan *in, const node *op)
{
    if (op->op == OP_ERF || (op->op == OP_TANH && in->options->target.cuda))
        return is_only_added_to_one(in, op);
    if (op->op != OP_NORMAL_CDF && op->op != OP_GELU_SLOPE)
        return false;
    const node *operand = view_base(op->in[0]);
    return operand->op == OP_CAST && dtype_is_half(operand->in[0]->dtype);
}

static const loop_value *bits_of_draw(loop *in, const loop_value *draw)
{
    const loop_value bits = {.kind = VALUE_RANDOM, .in = {draw->in[0]}, .at = draw->at};
    return typed(in, bits, REEL_I32);
}

/* Dropout compares a draw with a constant, which its bits can do as they are. */
static const loop_value *draw_is_below(loop *in, const loop_value *draw, double bound)
{
    const scalar count = {.integer = (int64_t)ceil(fmin(fmax((float)bound, 0), 1) * 0x1p24)};
    return apply(in, OP_LESS, REEL_BOOL, bits_of_draw(in, draw), constant(in, REEL_I32, count),
                 NULL);
}

/* Stochastic rounding takes the whole part of a draw times a power of two: its leading bits. */
static const loop_value *lower_cast(loop *in, const loop_value *x, reel_dtype to)
{
    int exponent = 0;
    if (to != REEL_I32 || x->kind != VALUE_OP || x->op != OP_MUL || x->dtype != REEL_F32 ||
        x->in[0]->kind != VALUE_RANDOM || x->in[1]->kind != VALUE_CONSTANT ||
        frexp(x->in[1]->constant.real, &exponent) != 0.5 || exponent < 1 || exponent > 25)
        return converted(in, x, to);
    const loop_value *dropped = constant(in, REEL_I32, (scalar){.integer = 25 - exponent});
    return apply(in, OP_SHIFT_RIGHT, REEL_I32, bits_of_draw(in, x->in[0]), dropped, NULL);
}

/* The fast tanh is off by an eighth of a bf16's last place at most. The fast root rounds to the
 * same bf16, except for a subnormal, where a square has lost its digits anyway. */
static bool may_be_fast(const node *op)
{
    if (op->dtype != REEL_BF16 || op->op != OP_SQRT)
        return op->dtype == REEL_BF16 && op->op == OP_TANH;
    const node *operand = view_base(op->in[0]);
    operand = operand->op == OP_CAST ? view_base(operand->in[0]) : operand;
    return operand->op == OP_MUL && operand->in[0] == operand->in[1];
}

/* Near 0, where the rough form has few digits, x itself has all those of an f16. */
static const loop_value *tanh_for_f16(loop *in, const loop_value *x)
{
    const reel_dtype dtype = REEL_F16;
    const loop_value *far =
        typed(in, (loop_value){.kind = VALUE_ROUGH, .op = OP_TANH, .in = {x}}, REEL_F32);
    const loop_value *near = apply(in, OP_LESS, REEL_BOOL, apply(in, OP_ABS, dtype, x, NULL, NULL),
                                   constant(in, dtype, (scalar){.real = 0x1p-7}), NULL);
    return apply(in, OP_WHERE, dtype, near, x, far);
}

/* The 16-bit dtype to which the value is rounded before anything reads it, or else its own. */
static reel_dtype dtype_as_read(const plan *in, const node *op)
{
    const value_plan *its = &in->values[op->id];
    if (op->dtype != REEL_F32 || its->users.count != 1 || its->shares_storage)
        return op->dtype;
    const node *user = its->users.items[0];
    return user->op == OP_CAST && dtype_is_half(user->dtype) ? user->dtype : op->dtype;
}

/* Whether every 16-bit number rounds alike when it is multiplied by the inverse instead, which
 * takes a tenth of the instructions. The exponent has no say, short of the ends of the range. */
static bool inverse_serves(const plan *in, const node *division, const loop_value *dividend)
{
    if (division->op != OP_DIV || division->in[1]->op != OP_CONSTANT)
        return false;
    const reel_dtype dtype = dtype_as_read(in, division);
    if (!dtype_is_half(dtype) || (dtype != division->dtype && dividend->fits != dtype))
        return false;
    const float divisor = (float)constant_operand(division->in[1]).real, inverse = 1 / divisor;
    const int fractions = dtype == REEL_BF16 ? 1 << 7 : 1 << 10;
    bool alike = isnormal(divisor) && isnormal(inverse);
    for (int i = fractions; alike && i < 2 * fractions; i++) {
        const float x = (float)i / (float)fractions;
        alike = scalar_cast((scalar){.real = x / divisor}, REEL_F64, dtype).real ==
                scalar_cast((scalar){.real = x * inverse}, REEL_F64, dtype).real;
    }
    return alike;
}

/* A softmax's row needs only one division. Its exponentials are rougher than a second rounding, and
 * their sum is never so small that it has no inverse. */
static bool divides_by_exponentials(const node *op)
{
    if (op->op != OP_DIV || op->dtype != REEL_F32 || op->in[0]->op != OP_EXP)
        return false;
    const node *sum = view_base(op->in[1]);
    return sum->op == OP_SUM && view_base(sum->in[0])->op == OP_EXP;
}

static const loop_value *lower_pointwise(lowering *self, const node *op, const loop_index *at,
                                         const loop_value *mask)
{
    loop *in = self->body;
    const loop_value *operands[3] = {NULL};
    for (int i = 0; i < op->in_count; i++) {
        const node *input = op->in[i];
        view spread = view_dense(NULL, input->dtype, input->shape);
        view_expand(&spread, op->shape);
        operands[i] = input->op == OP_CONSTANT
                          ? constant(in, input->dtype, constant_operand(input))
                          : lower_element(self, input, index_through(in, at, &spread), mask);
    }
    if (op->dtype == REEL_F32 && self->plan->options->target.cuda && node_is_logistic(op))
        return typed(in, (loop_value){.kind = VALUE_INVERSE, .in = {operands[1]}}, REEL_F32);
    if (self->plan->options->target.cuda && inverse_serves(self->plan, op, operands[0])) {
        const scalar inverse = {.real = 1 / (float)constant_operand(op->in[1]).real};
        return apply(in, OP_MUL, op->dtype, operands[0], constant(in, op->dtype, inverse), NULL);
    }
    if (self->plan->options->target.cuda && may_be_fast(op)) {
        const loop_value fast = {.kind = VALUE_FAST, .op = op->op, .in = {operands[0]}};
        return converted(in, typed(in, fast, REEL_F32), op->dtype);
    }
    if (op->op == OP_TANH && op->dtype == REEL_F16 && self->plan->options->target.cuda)
        return tanh_for_f16(in, operands[0]);
    if (self->plan->options->target.cuda && divides_by_exponentials(op)) {
        const loop_value *one = constant(in, REEL_F32, (scalar){.real = 1});
        return apply(in, OP_MUL, REEL_F32, operands[0],
                     apply(in, OP_DIV, REEL_F32, one, operands[1], NULL), NULL);
    }
    if (op->dtype == REEL_F32 && may_be_rough(self->plan, op))
        return typed(in, (loop_value){.kind = VALUE_ROUGH, .op = op->op, .in = {operands[0]}},
                     REEL_F32);
    if (op->op == OP_LESS && op->in_count == 2 && operands[0]->kind == VALUE_RANDOM &&
        op->in[1]->op == OP_CONSTANT)
        return draw_is_below(in, operands[0], constant_operand(op->in[1]).real);
    return apply(in, op->op, op->dtype, operands[0], operands[1], operands[2]);
}

static const loop_value *compute(lowering *self, const node *op, const loop_index *at,
                                 const loop_value *mask)
{
    loop *in = self->body;
    in->uses_op[op->op] = true;
    switch (op->op) {
    case OP_CONSTANT:
        return constant(in, op->dtype, constant_element(op));
    case OP_SIZE:
        return converted(in, lower_position(in, index_constant(in, op->is.size)), op->dtype);
    case OP_IOTA:
        return lower_position(in, coordinate(in, at, op->shape, op->is.axis));
    case OP_RANDOM:
        return lower_random(self, op, at);
    case OP_CAST:
        return lower_cast(in, lower_element(self, op->in[0], at, mask), op->dtype);
    case OP_BITCAST: {
        loop_value same = {.kind = VALUE_BITCAST, .from = op->in[0]->dtype};
        same.in[0] = lower_element(self, op->in[0], at, mask);
        return typed(in, same, op->dtype);
    }
    case OP_CHECK:
        return lower_check(in, op, lower_element(self, op->in[0], at, mask), mask);
    case OP_PAD:
        return placed(self, op, at, mask, op->in[0], op->is.window.axis, op->is.window.start,
                      op->is.window.stride, constant(in, op->dtype, op->is.window.fill));
    case OP_CAT:
        return lower_cat(self, op, at, mask);
    case OP_GATHER:
        return lower_gather(self, op, at, mask);
    default:
        return lower_pointwise(self, op, at, mask);
    }
}

const loop_value *lower_definition(lowering *self, const node *op, const loop_index *at)
{
    return compute(self, op, at, NULL);
}

const loop_value *lower_inline(lowering *self, const node *op, const loop_index *at,
                               const loop_value *mask)
{
    const void *key[] = {op, at, mask};
    const loop_value *value = map_find(&self->known, (const void *)key, sizeof key);
    if (!value) {
        value = compute(self, op, at, mask);
        map_set(&self->known, (const void *)key, sizeof key, (void *)value);
    }
    return value;
}

/* Follows as many views as one set of strides can express, and returns the node that they lead to.
 */
static const node *follow_views(const node *op, view *layout)
{
    if (node_class(op) == CLASS_VIEW) {
        const node *base = follow_views(op->in[0], layout);
        if (view_apply(layout, op))
            return base;
    }
    /* Here `op` is no view, or a reshape, which keeps each element's flat position. */
    *layout = view_dense(NULL, op->dtype, op->shape);
    return node_class(op) == CLASS_VIEW ? op->in[0] : op;
}

const loop_value *lower_element(lowering *self, const node *op, const loop_index *at,
                                const loop_value *mask)
{
    while (node_class(op) == CLASS_VIEW) {
        view layout;
        const node *base = follow_views(op, &layout);
        at = index_through(self->body, at, &layout);
        op = base;
    }
    bool free = node_class(op) == CLASS_GENERATOR && op->op != OP_RANDOM;
    if (self->plan->values[op->id].stored && !free)
        return self->read(self, op, at, mask);
    return lower_inline(self, op, at, mask);
}
