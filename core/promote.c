/* The builders of pointwise ops, with PyTorch's rules for promotion. */
#include "core/build.h"
#include "core/evaluate.h"

/* A dtype with a lower say counts only if it is of a higher kind: bool, integer or real. */
typedef enum { SAY_WEAK, SAY_SCALAR, SAY_FULL } say;

static bool is_weak_constant(const node *x)
{
    return x->op == OP_CONSTANT && x->is.constant.weak;
}

static say say_of(const node *x)
{
    if (is_weak_constant(x) || x->op == OP_SIZE)
        return SAY_WEAK;
    return x->shape->rank == 0 ? SAY_SCALAR : SAY_FULL;
}

static int kind_of(reel_dtype dtype)
{
    return dtype_is_real(dtype) + (dtype != REEL_BOOL);
}

static reel_dtype common_dtype(const node *a, const node *b)
{
    if (say_of(a) == say_of(b))
        return dtype_promote(a->dtype, b->dtype);
    const node *major = say_of(a) > say_of(b) ? a : b;
    const node *minor = major == a ? b : a;
    if (kind_of(minor->dtype) <= kind_of(major->dtype))
        return major->dtype;
    return is_weak_constant(minor) && dtype_is_real(minor->dtype) ? REEL_F32 : minor->dtype;
}

static node *weak_constant(graph *into, reel_dtype dtype, scalar value)
{
    return node_make(into, (node){.op = OP_CONSTANT, .dtype = dtype, .is.constant = {value, true}});
}

node *node_real(graph *into, double value)
{
    return weak_constant(into, REEL_F32, (scalar){.real = value});
}

node *node_integer(graph *into, int64_t value)
{
    return weak_constant(into, REEL_I64, (scalar){.integer = value});
}

static node *make_cast(node *x, reel_dtype dtype, cast_origin origin)
{
    node cast = {.op = OP_CAST, .dtype = dtype, .in = &x, .in_count = 1, .is.cast = origin};
    return x ? node_make(x->graph, cast) : NULL;
}

/* A weak number becomes f64 without passing through f32. */
node *node_cast(node *x, reel_dtype dtype)
{
    if (x && is_weak_constant(x) && dtype_is_valid(dtype))
        return node_constant(x->graph, dtype, x->shape,
                             scalar_cast(x->is.constant.value, x->dtype, dtype));
    return make_cast(x, dtype, CAST_ASKED);
}

node *node_bitcast(node *x, reel_dtype dtype)
{
    if (x && is_weak_constant(x))
        x = node_cast(x, x->dtype);
    node bitcast = {.op = OP_BITCAST, .dtype = dtype, .in = &x, .in_count = 1};
    return x ? node_make(x->graph, bitcast) : NULL;
}

node *node_convert(node *x, reel_dtype dtype)
{
    if (!x || x->dtype == dtype)
        return x;
    return is_weak_constant(x) ? node_cast(x, dtype) : make_cast(x, dtype, CAST_PROMOTION);
}

/* An op that compares or selects needs the number as it would be stored. */
static bool selects(op_kind op)
{
    return op_compares(op) || op == OP_WHERE || op == OP_MAXIMUM || op == OP_MINIMUM;
}

static node *operand(op_kind op, node *x, reel_dtype dtype)
{
    if (!is_weak_constant(x) || x->dtype == dtype)
        return node_convert(x, dtype);
    bool rounds = !dtype_is_real(dtype) || (dtype_is_narrow(dtype) && selects(op));
    return weak_constant(x->graph, dtype,
                         scalar_cast(x->is.constant.value, x->dtype, rounds ? dtype : REEL_F64));
}

static node *fold_weak(const node *op, reel_dtype dtype)
{
    scalar values[] = {op->in[0]->is.constant.value, op->in[op->in_count - 1]->is.constant.value};
    reel_dtype widest = dtype_is_real(dtype) ? REEL_F64 : REEL_I64;
    return weak_constant(op->in[0]->graph, dtype, op_evaluate(op->op, widest, values));
}

/* The last `promoted` inputs, one or two, get a common dtype. */
static node *pointwise(op_kind op, node **in, int count, int promoted)
{
    for (int i = 0; i < count; i++)
        if (!in[i])
            return NULL;
    reel_dtype dtype = common_dtype(in[count - promoted], in[count - 1]);
    if (!dtype_is_real(dtype) && !op_table[op].integer_code)
        dtype = REEL_F32;
    node description = {.op = op, .in = in, .in_count = count};
    /* Refused operands are reported as they were given. */
    shape both = *in[0]->shape;
    for (int i = 1; i < count; i++)
        if (in[i]->graph != in[0]->graph || !shape_broadcast(&both, in[i]->shape, &both)) {
            description.graph = in[0]->graph;
            description.scope = in[0]->graph->scope;
            op_fail(&description, in[i]->graph == in[0]->graph
                                      ? "the shapes do not broadcast"
                                      : "the operands come from different tapes");
            return NULL;
        }
    for (int i = count - promoted; i < count; i++) {
        in[i] = operand(op, in[i], dtype);
        if (!in[i])
            return NULL;
    }
    bool defined = !dtype_is_real(dtype) || op_table[op].real_code;
    if (defined && !op_compares(op) && op != OP_WHERE && is_weak_constant(in[0]) &&
        is_weak_constant(in[count - 1]))
        return fold_weak(&description, dtype);
    return node_make(in[0]->graph, description);
}

node *node_unary(op_kind op, node *a)
{
    return pointwise(op, &a, 1, 1);
}

node *node_binary(op_kind op, node *a, node *b)
{
    return pointwise(op, (node *[]){a, b}, 2, 2);
}

node *node_where(node *condition, node *a, node *b)
{
    return pointwise(OP_WHERE, (node *[]){condition, a, b}, 3, 2);
}
