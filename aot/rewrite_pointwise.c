/* Constant folding and the identities of pointwise ops. Each holds for NaN, infinities and signed
 * zeros too, which is why x * 0 and x + 0 stay as they are for reals. */
#include "aot/simplify.h"
#include "core/evaluate.h"

#include <math.h>

static node *fold(simplifier *state, const node *op)
{
    scalar operands[3];
    for (int i = 0; i < op->in_count; i++) {
        if (op->in[i]->op != OP_CONSTANT)
            return NULL;
        operands[i] = constant_operand(op->in[i]);
    }
    reel_dtype from = op->in[op->in_count - 1]->dtype;
    scalar value = operands[0];
    if (op->op == OP_CAST)
        value = scalar_cast(value, from, op->dtype);
    else if (op->op == OP_BITCAST)
        value = scalar_bitcast(value, from, op->dtype);
    else if (op->op != OP_CHECK)
        value = op_evaluate(op->op, from, operands);
    else if (value.integer < 0 || value.integer >= size_least(op->is.check.limit))
        return NULL;
    return simplified_constant(state, op->dtype, op->shape, value);
}

/* Computes on the operands as they were before they were expanded, and expands the result. */
static node *shrink(simplifier *state, const node *op)
{
    node *in[3];
    node smaller = *op;
    smaller.in = in;
    shape extents = {0};
    smaller.shape = &extents;
    bool changed = false;
    for (int i = 0; i < op->in_count; i++) {
        in[i] = op->in[i];
        if (in[i]->op == OP_EXPAND)
            in[i] = in[i]->in[0];
        else if (in[i]->op == OP_CONSTANT && in[i]->shape->rank > 0)
            in[i] = simplified_constant(state, in[i]->dtype, &(shape){0}, constant_element(in[i]));
        changed |= in[i] != op->in[i];
        shape_broadcast(&extents, in[i]->shape, &extents);
    }
    /* A check of no elements must not see the one that was expanded to none. */
    if (!changed || (op->op == OP_CHECK && size_least(shape_elements(op->shape)) <= 0))
        return NULL;
    return simplified_expand(state, simplified(state, smaller), op->shape);
}

static bool loses_nothing(reel_dtype from, reel_dtype to)
{
    return from == REEL_BOOL || (from == REEL_I32 && to == REEL_I64) ||
           (dtype_is_real(from) && dtype_is_real(to) && dtype_bytes(to) > dtype_bytes(from));
}

static node *rewrite_cast(simplifier *state, const node *op)
{
    node *x = op->in[0];
    if (x->dtype == op->dtype)
        return x;
    node earlier = *op;
    earlier.in = x->in;
    if (x->op == OP_CAST && loses_nothing(x->in[0]->dtype, x->dtype))
        return simplified(state, earlier);
    /* Under the view, a cast joins its producer's kernel, or is a whole weight's. */
    if (op->is.cast != CAST_AUTOCAST || (x->op != OP_RESHAPE && x->op != OP_PERMUTE) ||
        (node_class(x->in[0]) == CLASS_VIEW && node_class(x->in[0]->in[0]) == CLASS_VIEW))
        return NULL;
    earlier.shape = x->in[0]->shape;
    node view = *x;
    view.dtype = op->dtype;
    view.in = (node *[]){simplified(state, earlier)};
    return simplified(state, view);
}

static node *apply(simplifier *state, op_kind kind, node *a, node *b)
{
    shape both = {0};
    shape_broadcast(a->shape, b ? b->shape : a->shape, &both);
    node op = {.op = kind,
               .dtype = a->dtype,
               .shape = &both,
               .in = (node *[]){a, b},
               .in_count = b ? 2 : 1};
    return simplified(state, op);
}

static node *number(simplifier *state, reel_dtype dtype, double value)
{
    return simplified_constant(state, dtype, &(shape){0},
                               scalar_cast((scalar){.real = value}, REEL_F64, dtype));
}

/* The exponents that PyTorch computes in these ways too. */
static node *rewrite_power(simplifier *state, node *x, const node *exponent)
{
    if (node_is_constant(exponent, 0))
        return number(state, x->dtype, 1);
    if (node_is_constant(exponent, 1))
        return x;
    if (node_is_constant(exponent, 2))
        return apply(state, OP_MUL, x, x);
    if (!dtype_is_real(x->dtype))
        return NULL;
    if (node_is_constant(exponent, 3) && !dtype_is_narrow(x->dtype))
        return apply(state, OP_MUL, apply(state, OP_MUL, x, x), x);
    if (node_is_constant(exponent, 0.5) || node_is_constant(exponent, -0.5))
        return apply(state, node_is_constant(exponent, 0.5) ? OP_SQRT : OP_RSQRT, x, NULL);
    return node_is_constant(exponent, -1) ? apply(state, OP_DIV, number(state, x->dtype, 1), x)
                                          : NULL;
}

/* Dividing by a power of two is multiplying by its inverse, if the dtype has that. */
static node *rewrite_division(simplifier *state, node *x, const node *divisor)
{
    if (node_is_constant(divisor, 1))
        return x;
    if (divisor->op != OP_CONSTANT || !dtype_is_real(x->dtype))
        return NULL;
    int exponent;
    double value = constant_operand(divisor).real;
    if (fabs(frexp(value, &exponent)) != 0.5)
        return NULL;
    node *inverse = number(state, x->dtype, 1 / value);
    return isfinite(1 / value) && node_is_constant(inverse, 1 / value)
               ? apply(state, OP_MUL, x, inverse)
               : NULL;
}

/* What a commutative op gives for x and the constant `other`. */
static node *with_constant(op_kind kind, node *x, node *other)
{
    bool zero = node_is_constant(other, 0);
    bool all_bits =
        node_is_constant(other, dtype_least(x->dtype) == 0 ? dtype_largest(x->dtype) : -1);
    switch (kind) {
    case OP_ADD:
        return node_is_constant(other, dtype_is_real(x->dtype) ? -0.0 : 0) ? x : NULL;
    case OP_MUL:
        return node_is_constant(other, 1) ? x : NULL;
    case OP_AND:
        return zero ? other : all_bits ? x : NULL;
    case OP_OR:
        return zero ? x : all_bits ? other : NULL;
    case OP_XOR:
        return zero ? x : NULL;
    default:
        return NULL;
    }
}

/* The result may still have to be expanded. */
static node *identity(simplifier *state, const node *op)
{
    node *a = op->in[0];
    node *b = op->in[op->in_count - 1];
    switch (op->op) {
    case OP_CAST:
        return rewrite_cast(state, op);
    case OP_NEG:
        return a->op == OP_NEG ? a->in[0] : NULL;
    case OP_SUB:
        return node_is_constant(b, 0) ? a : NULL;
    case OP_DIV:
        return rewrite_division(state, a, b);
    case OP_POW:
        return rewrite_power(state, a, b);
    case OP_WHERE:
        if (a->op == OP_CONSTANT)
            return op->in[node_is_constant(a, 0) ? 2 : 1];
        return op->in[1] == b ? b : NULL;
    default: {
        node *simpler = with_constant(op->op, a, b);
        return simpler ? simpler : with_constant(op->op, b, a);
    }
    }
}

node *rewrite_pointwise(simplifier *state, const node *op)
{
    node *simpler = fold(state, op);
    if (!simpler)
        simpler = shrink(state, op);
    if (simpler)
        return simpler;
    simpler = identity(state, op);
    return simpler ? simplified_expand(state, simpler, op->shape) : NULL;
}
