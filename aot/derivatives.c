/* The derivative of each primitive, written with primitives. Edge cases follow PyTorch. */
#include "aot/backward.h"
#include "core/evaluate.h"

#include <math.h>

static node *add(node *a, node *b)
{
    return node_binary(OP_ADD, a, b);
}

static node *multiply(node *a, node *b)
{
    return node_binary(OP_MUL, a, b);
}

static node *divide(node *a, node *b)
{
    return node_binary(OP_DIV, a, b);
}

static node *negate(node *a)
{
    return node_unary(OP_NEG, a);
}

static node *number(const node *beside, double value)
{
    return node_real(beside->graph, value);
}

static node *equals(node *a, double value)
{
    return node_binary(OP_EQUAL, a, number(a, value));
}

static node *only_where(node *condition, node *value)
{
    return node_where(condition, value, number(value, 0));
}

static node *except_where(node *condition, node *value)
{
    return node_where(condition, number(value, 0), value);
}

/* A rule of several steps works in f32, so that a 16-bit gradient rounds once. */
static node *wide(node *x)
{
    return node_convert(x, dtype_computed(x->dtype));
}

static node *normal_density(node *x)
{
    return multiply(number(x, M_2_SQRTPI * M_SQRT1_2 / 2),
                    node_unary(OP_EXP, multiply(multiply(x, x), number(x, -0.5))));
}

static node *of_unary(op_kind op, node *x, node *y, node *g)
{
    switch (op) {
    case OP_ABS:
        return node_where(node_binary(OP_LESS, x, number(x, 0)), negate(g),
                          except_where(equals(x, 0), g));
    case OP_EXP:
        return multiply(g, y);
    case OP_EXPM1:
        return multiply(g, add(y, number(y, 1)));
    case OP_LOG:
        return divide(g, x);
    case OP_LOG1P:
        return divide(g, add(x, number(x, 1)));
    case OP_SQRT:
        return divide(g, add(y, y));
    case OP_RSQRT:
        return multiply(multiply(g, number(g, -0.5)), multiply(multiply(y, y), y));
    case OP_SIN:
        return multiply(g, node_unary(OP_COS, x));
    case OP_COS:
        return multiply(g, negate(node_unary(OP_SIN, x)));
    case OP_TANH:
        return multiply(g, node_binary(OP_SUB, number(y, 1), multiply(y, y)));
    case OP_ERF:
        return multiply(multiply(g, number(g, M_2_SQRTPI)),
                        node_unary(OP_EXP, negate(multiply(x, x))));
    case OP_NORMAL_CDF:
        return multiply(g, normal_density(x));
    case OP_GELU_SLOPE:
        return multiply(multiply(g, normal_density(x)),
                        node_binary(OP_SUB, number(x, 2), multiply(x, x)));
    default:
        return NULL; /* floor and round are flat */
    }
}

/* What a mask discards is computed from harmless operands, or its own derivative would be NaN. */
static node *of_power(int input, node *base, node *exponent, node *y, node *g)
{
    if (input == 1) {
        node *flat = node_binary(OP_AND, equals(base, 0),
                                 node_binary(OP_LESS_EQUAL, number(g, 0), exponent));
        node *log = node_unary(OP_LOG, node_where(flat, number(g, 1), base));
        return multiply(g, except_where(flat, multiply(y, log)));
    }
    if (node_is_constant(exponent, 0))
        return NULL;
    node *flat = equals(exponent, 0);
    node *less = node_binary(OP_SUB, exponent, number(g, 1));
    node *lower =
        node_binary(OP_POW, base, less->op == OP_CONSTANT ? less : except_where(flat, less));
    return except_where(flat, multiply(g, multiply(exponent, lower)));
}

/* The quotient that the remainder y belongs to, which a rounded a / b can miss by one. */
static node *whole_quotient(node *a, node *b, node *y)
{
    node *exact = node_unary(OP_ROUND, divide(node_binary(OP_SUB, a, y), b));
    return node_where(equals(node_unary(OP_ABS, y), INFINITY), number(y, -1), exact);
}

/* It is flat at the origin. */
static node *of_angle(node *along, node *a, node *b, node *g)
{
    node *square = add(multiply(a, a), multiply(b, b));
    node *origin = equals(square, 0);
    return except_where(origin,
                        divide(multiply(g, along), node_where(origin, number(g, 1), square)));
}

static node *of_binary(op_kind op, int input, node *a, node *b, node *y, node *g)
{
    switch (op) {
    case OP_DIV:
        return input == 0 ? divide(g, b) : negate(multiply(divide(g, b), y));
    case OP_REMAINDER:
        return input == 0 ? g : negate(multiply(g, whole_quotient(a, b, y)));
    case OP_POW:
        return of_power(input, a, b, y, g);
    default: /* atan2 */
        return of_angle(input == 0 ? b : negate(a), a, b, g);
    }
}

/* A tie gives half to each side. */
static node *of_choice(const node *op, int input, node *g)
{
    node *own = op->in[input];
    node *other = op->in[1 - input];
    node *loses =
        op->op == OP_MAXIMUM ? node_binary(OP_LESS, own, other) : node_binary(OP_LESS, other, own);
    return node_where(node_binary(OP_EQUAL, own, other), multiply(g, number(g, 0.5)),
                      except_where(loses, g));
}

static node *of_pointwise(node *op, int input, node *g)
{
    switch (op->op) {
    case OP_CAST:
    case OP_ADD:
        return g;
    case OP_NEG:
        return negate(g);
    case OP_SUB:
        return input == 0 ? g : negate(g);
    case OP_MUL:
        return multiply(g, op->in[1 - input]);
    case OP_WHERE:
        return input == 1 ? only_where(op->in[0], g) : except_where(op->in[0], g);
    case OP_MAXIMUM:
    case OP_MINIMUM:
        break;
    default: {
        node *a = wide(op->in[0]);
        node *y = wide(op);
        g = wide(g);
        return op->in_count == 1 ? of_unary(op->op, a, y, g)
                                 : of_binary(op->op, input, a, wide(op->in[1]), y, g);
    }
    }
    return of_choice(op, input, g);
}

static node *count_true(node *mask, const node *reduction)
{
    return node_reduce(OP_SUM, node_convert(mask, dtype_computed(reduction->dtype)),
                       reduction->is.axes);
}

/* The product of the other elements, without dividing by a zero. A single zero among them stays a
 * factor, since the second derivative goes through it. */
static node *of_product(const node *op, node *g)
{
    node *x = wide(op->in[0]);
    node *zero = equals(x, 0);
    node *safe = node_where(zero, number(x, 1), x);
    node *others = divide(node_reduce(OP_PRODUCT, safe, op->is.axes), safe);
    node *other_zeros = node_binary(OP_SUB, count_true(zero, op), node_convert(zero, x->dtype));
    node *zeros = only_where(zero, x);
    node *other_zero = node_binary(OP_SUB, node_reduce(OP_SUM, zeros, op->is.axes), zeros);
    node *factor = node_where(equals(other_zeros, 0), number(x, 1), other_zero);
    node *vanishes = node_binary(OP_LESS, number(x, 1), other_zeros);
    return multiply(wide(g), multiply(except_where(vanishes, others), factor));
}

/* Ties share the gradient evenly. A NaN equals nothing, and so gives NaN to all. */
static node *of_extreme(node *op, node *g)
{
    node *chosen = node_binary(OP_EQUAL, op->in[0], op);
    return multiply(divide(wide(g), count_true(chosen, op)), chosen);
}

static node *flip(node *x, int axis)
{
    size length = x->shape->sizes[axis];
    return node_slice(x, axis, size_sub(length, size_of(1)), length, -1);
}

static node *of_slice(const node *op, node *g)
{
    int axis = op->is.window.axis;
    size start = op->is.window.start;
    int64_t stride = op->is.window.stride;
    if (stride < 0) {
        size steps = size_sub(g->shape->sizes[axis], size_of(1));
        start = size_add(start, size_mul(steps, size_of(stride)));
        stride = -stride;
        g = flip(g, axis);
    }
    return node_pad(g, axis, start, op->in[0]->shape->sizes[axis], stride, (scalar){.real = 0});
}

static node *of_permute(const node *op, node *g)
{
    int8_t inverse[REEL_MAX_RANK] = {0};
    for (int axis = 0; axis < op->shape->rank; axis++)
        inverse[op->is.order[axis]] = (int8_t)axis;
    return node_permute(g, inverse);
}

/* With one index along the axis nothing collides, and a select fuses where a scatter cannot. */
static node *of_gather(const node *op, node *g)
{
    const node *base = op->in[0];
    int axis = op->is.axis;
    if (!size_is(op->shape->sizes[axis], 1))
        return node_scatter(OP_SCATTER_ADD, node_zeros_like(base), axis, op->in[1], g);
    return only_where(node_binary(OP_EQUAL, node_iota(op->graph, base->shape, axis), op->in[1]), g);
}

static node *of_scatter(const node *op, int input, node *g)
{
    if (input == 2)
        return node_gather(g, op->is.axis, op->in[1]);
    if (op->op == OP_SCATTER_ADD)
        return g;
    return node_scatter(OP_SCATTER, g, op->is.axis, op->in[1], node_zeros_like(op->in[2]));
}

static node *of_matmul(const node *op, int input, node *g)
{
    if (input == 2)
        return g;
    int rank = op->shape->rank;
    g = node_convert(g, op->in[0]->dtype);
    node *other = node_transpose(op->in[1 - input], rank - 2, rank - 1);
    return input == 0 ? node_matmul(g, other) : node_matmul(other, g);
}

static node *of_grouped(const node *op, int input, node *g)
{
    node *a = op->in[0], *b = op->in[1], *ends = op->in[GROUPED_ENDS];
    g = node_convert(g, a->dtype);
    if (op->op == OP_GROUPED_OUTER)
        return input == 0 ? node_grouped(OP_GROUPED_MATMUL, b, node_transpose(g, 1, 2), ends)
                          : node_grouped(OP_GROUPED_MATMUL, a, g, ends);
    return input == 0 ? node_grouped(OP_GROUPED_MATMUL, g, node_transpose(b, 1, 2), ends)
                      : node_grouped(OP_GROUPED_OUTER, a, g, ends);
}

/* The three ops compute the output, the image and the weight from the other two, which they take in
 * that order. The gradient stands in for whichever `op` computes. */
static node *of_convolution(const node *op, int input, node *g)
{
    static const op_kind computing[] = {OP_CONVOLUTION, OP_CONVOLUTION_TO_INPUT,
                                        OP_CONVOLUTION_TO_WEIGHT};
    const int own = op->op == computing[0] ? 0 : op->op == computing[1] ? 1 : 2;
    const int wanted = input + (input >= own), other = 3 - own - wanted;
    const node *x = op->in[input];
    node *in[2];
    in[own > other] = node_convert(g, x->dtype);
    in[other > own] = op->in[1 - input];
    return node_make(op->graph, (node){.op = computing[wanted],
                                       .dtype = x->dtype,
                                       .shape = x->shape,
                                       .in = in,
                                       .in_count = 2,
                                       .is = op->is});
}

/* Of the sum of all ranks' losses. */
static node *of_collective(const node *op, node *g)
{
    if (op->op == OP_BROADCAST || op->is.combine != OP_SUM) {
        op_fail(op, "it has no derivative; detach its operand");
        return NULL;
    }
    op_kind adjoint = op->op == OP_ALL_GATHER       ? OP_REDUCE_SCATTER
                      : op->op == OP_REDUCE_SCATTER ? OP_ALL_GATHER
                                                    : op->op;
    return node_make(op->graph, (node){.op = adjoint,
                                       .dtype = op->dtype,
                                       .shape = op->in[0]->shape,
                                       .in = &g,
                                       .in_count = 1,
                                       .is = op->is});
}

node *derivative(node *op, int input, node *gradient)
{
    const shape *own = op->in[input]->shape;
    if (node_class(op) == CLASS_POINTWISE)
        return of_pointwise(op, input, gradient);
    if (node_class(op) == CLASS_COLLECTIVE)
        return of_collective(op, gradient);
    switch (op->op) {
    case OP_SUM:
        return node_expand(gradient, own);
    case OP_PRODUCT:
        return of_product(op, gradient);
    case OP_MAX:
    case OP_MIN:
        return of_extreme(op, gradient);
    case OP_RESHAPE:
        return node_reshape(gradient, own);
    case OP_PERMUTE:
        return of_permute(op, gradient);
    case OP_EXPAND:
        return gradient;
    case OP_SLICE:
        return of_slice(op, gradient);
    case OP_PAD:
        return node_slice(gradient, op->is.window.axis, op->is.window.start,
                          own->sizes[op->is.window.axis], op->is.window.stride);
    case OP_GATHER:
        return of_gather(op, gradient);
    case OP_SCATTER:
    case OP_SCATTER_ADD:
        return of_scatter(op, input, gradient);
    case OP_CUMSUM:
        return flip(node_cumsum(flip(gradient, op->is.axis), op->is.axis), op->is.axis);
    case OP_MATMUL:
        return of_matmul(op, input, gradient);
    case OP_GROUPED_MATMUL:
    case OP_GROUPED_OUTER:
        return of_grouped(op, input, gradient);
    case OP_CONVOLUTION:
    case OP_CONVOLUTION_TO_INPUT:
    case OP_CONVOLUTION_TO_WEIGHT:
        return of_convolution(op, input, gradient);
    case OP_KERNEL:
        op_fail(op, "the kernel \"%s\" has no derivative; give it one with reel_custom_grad",
                op->is.kernel->name);
        return NULL;
    default:
        op_fail(op, "gradients of gradients do not pass through it");
        return NULL;
    }
}
