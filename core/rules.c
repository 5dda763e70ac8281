/* The shape rules that ops.def names. A rule checks a node and sets the dtype and shape that follow
 * from its inputs; the builder runs it on each new node, and the verifier runs it again. */
#include "core/build.h"
#include "core/convolution.h"
#include "core/encoding.h"
#include "core/scan.h"

#include <inttypes.h>

/* Far beyond any device, and small enough that byte counts and their sums fit in 64 bits. */
#define MOST_ELEMENTS ((int64_t)1 << 52)

static const char *shape_text(const node *op, const shape *extents)
{
    text out = {.memory = op->graph->memory};
    shape_dump(extents, &out);
    return text_string(&out);
}

static bool check_axis(const node *op, int axis, int rank)
{
    return (axis >= 0 && axis < rank) || op_fail(op, "axis %d is out of range", axis);
}

static bool check_dtypes(const node *op, int first, int end)
{
    for (int i = first + 1; i < end; i++)
        if (op->in[i]->dtype != op->in[first]->dtype)
            return op_fail(op, "the dtypes differ");
    return true;
}

static bool check_index(const node *op, const node *index)
{
    return index->dtype == REEL_I64 || op_fail(op, "the index must be i64");
}

static bool equal_but_for(const shape *a, const shape *b, int axis)
{
    shape patched = *b;
    patched.sizes[axis] = a->sizes[axis];
    return shape_equal(a, &patched);
}

static void set_size(node *op, int axis, size length)
{
    shape changed = *op->shape;
    changed.sizes[axis] = length;
    op->shape = graph_shape(op->graph, changed);
}

static bool rule_given(node *op)
{
    if (op->op == OP_RANDOM)
        return (op->in[0]->dtype == REEL_I64 && op->in[0]->shape->rank == 0) ||
               op_fail(op, "the key must be an i64 scalar");
    if (op->op == OP_RESULT)
        return (op->is.number >= 0 && op->is.number < node_result_count(op->in[0])) ||
               op_fail(op, "there is no result %d", op->is.number);
    return op->op != OP_IOTA || check_axis(op, op->is.axis, op->shape->rank);
}

static bool rule_tuple(node *op)
{
    if (node_result_count(op) < 1)
        return op_fail(op, "it has no results");
    tensor_type first = op->op == OP_KERNEL ? op->is.kernel->results[0]
                                            : (tensor_type){op->in[0]->dtype, *op->in[0]->shape};
    op->dtype = first.dtype;
    op->shape = graph_shape(op->graph, first.shape);
    return true;
}

static bool rule_same(node *op)
{
    op->dtype = op->in[0]->dtype;
    op->shape = op->in[0]->shape;
    return true;
}

static bool check_element_kind(const node *op, reel_dtype dtype)
{
    const op_info *info = &op_table[op->op];
    return (dtype_is_real(dtype) ? info->real_code : info->integer_code) ||
           op_fail(op, "it takes only %s", info->real_code ? "reals" : "integers and bools");
}

static bool broadcast_inputs(node *op)
{
    op->shape = op->in[0]->shape;
    for (int i = 1; i < op->in_count; i++) {
        shape both;
        if (!shape_broadcast(op->shape, op->in[i]->shape, &both))
            return op_fail(op, "the shapes do not broadcast");
        if (!shape_equal(&both, op->shape))
            op->shape = graph_shape(op->graph, both);
    }
    return true;
}

static bool rule_broadcast(node *op)
{
    op->dtype = op->in[0]->dtype;
    return check_dtypes(op, 0, op->in_count) && check_element_kind(op, op->dtype) &&
           broadcast_inputs(op);
}

static bool rule_compare(node *op)
{
    op->dtype = REEL_BOOL;
    return check_dtypes(op, 0, 2) && broadcast_inputs(op);
}

static bool rule_where(node *op)
{
    op->dtype = op->in[1]->dtype;
    if (op->in[0]->dtype != REEL_BOOL)
        return op_fail(op, "the condition must be bool");
    return check_dtypes(op, 1, 3) && broadcast_inputs(op);
}

static bool rule_cast(node *op)
{
    op->shape = op->in[0]->shape;
    return true;
}

static bool rule_bitcast(node *op)
{
    reel_dtype from = op->in[0]->dtype;
    if (from == REEL_BOOL || op->dtype == REEL_BOOL)
        return op_fail(op, "a bool has no bits to read");
    if (dtype_is_valid(op->dtype) && dtype_bytes(from) != dtype_bytes(op->dtype))
        return op_fail(op, "%s has another width", dtype_name(op->dtype));
    return rule_cast(op);
}

static bool rule_check(node *op)
{
    return check_index(op, op->in[0]) && rule_same(op);
}

static bool rule_reduce(node *op)
{
    if (op->is.partial)
        return equal_but_for(op->shape, op->in[0]->shape, 1) || op_fail(op, "the columns differ");
    rule_same(op);
    if (op->is.axes >> op->shape->rank)
        return op_fail(op, "an axis is out of range");
    shape reduced = *op->shape;
    for (int axis = 0; axis < reduced.rank; axis++)
        if (op->is.axes >> axis & 1)
            reduced.sizes[axis] = size_of(1);
    op->shape = graph_shape(op->graph, reduced);
    return true;
}

static bool rule_reshape(node *op)
{
    op->dtype = op->in[0]->dtype;
    return size_equal(shape_elements(op->shape), shape_elements(op->in[0]->shape)) ||
           op_fail(op, "%s has another number of elements", shape_text(op, op->shape));
}

static bool rule_permute(node *op)
{
    rule_same(op);
    shape permuted = *op->shape;
    unsigned seen = 0;
    for (int axis = 0; axis < op->shape->rank; axis++) {
        int from = (int)op->is.order[axis];
        if (!check_axis(op, from, op->shape->rank))
            return false;
        if (seen >> from & 1)
            return op_fail(op, "axis %d is named twice", from);
        seen |= 1U << from;
        permuted.sizes[axis] = op->shape->sizes[from];
    }
    op->shape = graph_shape(op->graph, permuted);
    return true;
}

static bool rule_expand(node *op)
{
    shape both;
    op->dtype = op->in[0]->dtype;
    return (shape_broadcast(op->in[0]->shape, op->shape, &both) && shape_equal(&both, op->shape)) ||
           op_fail(op, "it does not broadcast to %s", shape_text(op, op->shape));
}

/* With run-time sizes it refuses only what is outside for every value of the dims. */
static bool check_window(const node *op, const shape *part, const shape *whole)
{
    int axis = op->is.window.axis;
    if (!check_axis(op, axis, op->in[0]->shape->rank))
        return false;
    if (!equal_but_for(part, whole, axis))
        return op_fail(op, "the other axes must stay as they are");
    if (size_least(part->sizes[axis]) <= 0)
        return true;
    size steps = size_sub(part->sizes[axis], size_of(1));
    size ends[] = {op->is.window.start,
                   size_add(op->is.window.start, size_mul(steps, size_of(op->is.window.stride)))};
    for (int i = 0; i < 2; i++)
        if (size_most(ends[i]) < 0 || size_at_most(whole->sizes[axis], ends[i]))
            return op_fail(op, "the window does not lie within axis %d", axis);
    return true;
}

static bool rule_slice(node *op)
{
    op->dtype = op->in[0]->dtype;
    if (op->is.window.stride == 0)
        return op_fail(op, "the stride must not be 0");
    return check_window(op, op->shape, op->in[0]->shape);
}

static bool rule_pad(node *op)
{
    op->dtype = op->in[0]->dtype;
    if (op->is.window.stride < 1)
        return op_fail(op, "the stride must be positive");
    return check_window(op, op->in[0]->shape, op->shape);
}

static bool rule_cat(node *op)
{
    int axis = op->is.axis;
    rule_same(op);
    if (!check_axis(op, axis, op->shape->rank) || !check_dtypes(op, 0, op->in_count))
        return false;
    size length = op->shape->sizes[axis];
    for (int i = 1; i < op->in_count; i++) {
        if (!equal_but_for(op->shape, op->in[i]->shape, axis))
            return op_fail(op, "the shapes may differ only on axis %d", axis);
        length = size_add(length, op->in[i]->shape->sizes[axis]);
    }
    set_size(op, axis, length);
    return true;
}

static bool check_indexing(const node *op)
{
    const shape *base = op->in[0]->shape;
    const shape *index = op->in[1]->shape;
    int axis = op->is.axis;
    /* The code generator narrows tables of indices. */
    if (!check_axis(op, axis, base->rank) ||
        (op->in[1]->dtype != REEL_I32 && !check_index(op, op->in[1])))
        return false;
    if (!equal_but_for(base, index, axis))
        return op_fail(op, "the index may differ from the base only on axis %d", axis);
    return !size_is(base->sizes[axis], 0) || size_least(shape_elements(index)) <= 0 ||
           op_fail(op, "axis %d is empty, so every index is out of range", axis);
}

static bool rule_gather(node *op)
{
    op->dtype = op->in[0]->dtype;
    op->shape = op->in[1]->shape;
    return check_indexing(op);
}

static bool rule_scatter(node *op)
{
    if (op->in[2]->dtype != op->in[0]->dtype || !shape_equal(op->in[1]->shape, op->in[2]->shape))
        return op_fail(op, "the source must have the base's dtype and the index's shape");
    return check_indexing(op) && rule_same(op);
}

static bool rule_scan(node *op)
{
    return check_axis(op, op->is.axis, op->in[0]->shape->rank) && rule_same(op);
}

static bool rule_argsort(node *op)
{
    bool valid = rule_scan(op);
    op->dtype = REEL_I64;
    return valid;
}

static bool rule_ctc_paths(node *op)
{
    const shape *all = op->in[0]->shape;
    const shape frame = {2, {all->sizes[1], all->sizes[2]}};
    if (all->rank != 3 || !shape_equal(op->in[1]->shape, &frame) ||
        !shape_equal(op->in[2]->shape, &frame))
        return op_fail(op, "it needs [frames, sequences, states], and two of [sequences, states]");
    return rule_same(op) && check_dtypes(op, 0, 3) &&
           (op->dtype == REEL_F32 || op->dtype == REEL_F64 || op_fail(op, "it needs f32 or f64"));
}

/* A product of 16-bit operands keeps an f32 that its description asks for. */
static bool infer_product_dtype(node *op)
{
    if (op->dtype != dtype_computed(op->in[0]->dtype))
        op->dtype = op->in[0]->dtype;
    return check_dtypes(op, 0, 2);
}

static bool is_term_of(const node *a, const node *b, const node *sum)
{
    int last = sum->shape->rank - 1;
    return a->dtype == sum->in[0]->dtype && b->dtype == a->dtype &&
           equal_but_for(a->shape, sum->shape, last) &&
           equal_but_for(b->shape, sum->shape, last - 1) &&
           size_equal(a->shape->sizes[last], b->shape->sizes[last - 1]);
}

static bool rule_matmul(node *op)
{
    const shape *a = op->in[0]->shape;
    const shape *b = op->in[1]->shape;
    int rank = a->rank;
    if (rank < 2 || b->rank != rank)
        return op_fail(op, "the operands need one rank, of 2 or more");
    if (!size_equal(a->sizes[rank - 1], b->sizes[rank - 2]))
        return op_fail(op, "inner sizes differ");
    op->shape = a;
    set_size(op, rank - 1, b->sizes[rank - 1]);
    if (!equal_but_for(op->shape, b, rank - 2))
        return op_fail(op, "leading sizes differ");
    if (!infer_product_dtype(op))
        return false;
    for (int i = 2; op->in_count % 2 == 0 && i < op->in_count; i += 2)
        if (!is_term_of(op->in[i], op->in[i + 1], op))
            return op_fail(op, "its terms differ in dtype or shape");
    return op->in_count % 2 == 0 ||
           (op->in_count == 3 && op->in[2]->dtype == op->dtype &&
            shape_equal(op->in[2]->shape, op->shape)) ||
           op_fail(op, "it takes one addend, of the result's dtype and shape");
}

static size grouped_rows(const node *op, int operand)
{
    bool picked = op->in_count > GROUPED_PICKS && op->is.gathered == operand;
    return op->in[picked ? GROUPED_PICKS : operand]->shape->sizes[0];
}

static bool rule_grouped(node *op)
{
    const shape *a = op->in[0]->shape, *b = op->in[1]->shape;
    const bool outer = op->op == OP_GROUPED_OUTER;
    for (int i = GROUPED_ENDS; i < op->in_count; i++)
        if (i > GROUPED_PICKS || op->in[i]->dtype != REEL_I64 || op->in[i]->shape->rank != 1)
            return op_fail(op, "the ends and the picks must be i64 vectors");
    if (a->rank != 2 || b->rank != (outer ? 2 : 3) || !dtype_is_real(op->in[0]->dtype))
        return op_fail(op, "it needs a real matrix and %s", outer ? "another" : "a stack of them");
    const size groups = op->in[GROUPED_ENDS]->shape->sizes[0], rows = grouped_rows(op, 0);
    if (outer ? !size_equal(rows, grouped_rows(op, 1))
              : !size_equal(a->sizes[1], b->sizes[1]) || !size_equal(groups, b->sizes[0]))
        return op_fail(op, "the sizes do not fit together");
    op->shape = graph_shape(op->graph, outer ? (shape){3, {groups, a->sizes[1], b->sizes[1]}}
                                             : (shape){2, {rows, b->sizes[2]}});
    return infer_product_dtype(op);
}

static bool is_f32_scalar(const node *x)
{
    return x->dtype == REEL_F32 && x->shape->rank == 0;
}

static bool rule_scaled(node *op)
{
    const node *a = op->in[0], *b = op->in[1];
    if (a->shape->rank != 2 || b->shape->rank != 2 || !dtype_is_fp8(a->dtype) ||
        !dtype_is_fp8(b->dtype) || !size_equal(a->shape->sizes[1], b->shape->sizes[0]))
        return op_fail(op, "it needs matrices of 8-bit reals, whose inner sizes agree");
    op->shape = a->shape;
    set_size(op, 1, b->shape->sizes[1]);
    if (op->dtype != REEL_F32)
        op->dtype = REEL_BF16;
    if (op->in_count > 5 || !is_f32_scalar(op->in[op->in_count - 2]) ||
        !is_f32_scalar(op->in[op->in_count - 1]))
        return op_fail(op, "it ends with two scales, which are f32 scalars");
    return !has_addend(op) ||
           (op->in[2]->dtype == op->dtype && shape_equal(op->in[2]->shape, op->shape)) ||
           op_fail(op, "the addend needs the result's dtype and shape");
}

static bool rule_peak(node *op)
{
    op->dtype = REEL_F32;
    op->shape = op->in[1]->shape;
    return (dtype_computed(op->in[0]->dtype) == REEL_F32 && is_f32_scalar(op->in[1])) ||
           op_fail(op, "it needs reals of at most 32 bits, and an f32 scalar");
}

static bool rule_attention(node *op)
{
    const shape *q = op->in[0]->shape;
    const shape *k = op->in[1]->shape;
    const shape *v = op->in[2]->shape;
    if (q->rank != 4 || k->rank != 4 || v->rank != 4)
        return op_fail(op, "q, k and v must be [batch, heads, length, head size]");
    if (!dtype_is_real(op->in[0]->dtype))
        return op_fail(op, "it takes only reals");
    if (!size_equal(q->sizes[0], k->sizes[0]) || !size_equal(q->sizes[3], k->sizes[3]))
        return op_fail(op, "q and k differ in batch or head size");
    if (!equal_but_for(k, v, 3))
        return op_fail(op, "k and v differ in batch, heads or length");
    if (!size_divides(k->sizes[1], q->sizes[1], NULL))
        return op_fail(op, "the heads of k and v must divide those of q");
    rule_same(op);
    set_size(op, 3, v->sizes[3]);
    return check_dtypes(op, 0, 3);
}

/* How many places the kernel takes along a spatial axis of the image. */
static bool count_places(const node *op, convolution_roles roles, int axis, size *places)
{
    const convolution_attributes *is = op->is.convolution;
    const int i = axis - FIRST_SPATIAL_AXIS;
    if (is->stride[i] < 1 || is->dilation[i] < 1 || is->padding[i] < 0)
        return op_fail(op, "stride and dilation must be positive, and padding not negative");
    size taps = roles.weight->shape->sizes[axis];
    size span =
        size_add(size_mul(size_sub(taps, size_of(1)), size_of(is->dilation[i])), size_of(1));
    size padded =
        size_add(roles.image->shape->sizes[axis], size_mul(size_of(2), size_of(is->padding[i])));
    size room = size_sub(padded, span);
    if (size_most(room) < 0 || size_most(taps) < 1)
        return op_fail(op, "the kernel is empty, or larger than the padded image");
    size steps = size_floor_div(room, size_of(is->stride[i]));
    *places = size_max(size_add(steps, size_of(1)), size_of(0));
    return true;
}

/* Images of several sizes can give one output, so only a plain convolution's shape can be inferred.
 * A given size that depends on a dim is trusted, since equal sizes may have different forms. */
static bool rule_convolution(node *op)
{
    if (op->is.convolution->channels_last)
        return rule_given(op);
    const convolution_roles roles = convolution_roles_of(op);
    const shape *weight = roles.weight->shape, *given = roles.output->shape;
    const size groups = size_of(op->is.convolution->groups);
    shape output = *roles.image->shape;
    const int axes = output.rank - FIRST_SPATIAL_AXIS;
    if (axes < 2 || axes > REEL_MAX_SPATIAL_AXES || weight->rank != output.rank ||
        !dtype_is_real(op->in[0]->dtype))
        return op_fail(op, "the image and the weight must be real, and both have 4 axes or 5");
    const bool inferred = op->op == OP_CONVOLUTION && given->rank == 0;
    if (groups.constant < 1 || !size_divides(groups, weight->sizes[0], NULL) ||
        !size_equal(output.sizes[CHANNEL_AXIS], size_mul(weight->sizes[CHANNEL_AXIS], groups)) ||
        (!inferred && !size_equal(given->sizes[CHANNEL_AXIS], weight->sizes[0])))
        return op_fail(op, "the channels do not fit the weight with %" PRId64 " groups",
                       groups.constant);
    output.sizes[CHANNEL_AXIS] = weight->sizes[0];
    for (int axis = FIRST_SPATIAL_AXIS; axis < output.rank; axis++) {
        if (!count_places(op, roles, axis, &output.sizes[axis]))
            return false;
        if (!inferred && !size_is_constant(given->sizes[axis]))
            output.sizes[axis] = given->sizes[axis];
    }
    if (inferred)
        op->shape = graph_shape(op->graph, output);
    else if (!shape_equal(given, &output))
        return op_fail(op, "the image and the weight give %s", shape_text(op, &output));
    return infer_product_dtype(op);
}

static bool has_type(const node *op, reel_dtype dtype, const shape *extents)
{
    return op->dtype == dtype && shape_equal(op->shape, extents);
}

static bool fits_argument(const node *scan, const node *argument)
{
    const scan_attributes *is = scan->is.scan;
    const int number = argument->is.number;
    const bool sliced = number >= is->carries && number < is->carries + is->slices;
    const shape given = sliced ? shape_of_steps(is->length, argument->shape) : *argument->shape;
    return number < scan->in_count && has_type(scan->in[number], argument->dtype, &given);
}

static bool rule_recurrence(node *op)
{
    const scan_attributes *is = op->is.scan;
    FOR_EACH (each, is->body->nodes)
        if ((*each)->op == OP_ARGUMENT && (*each)->is.number >= 0 && !fits_argument(op, *each))
            return op_fail(op, "input %d does not fit the body", (*each)->is.number);
    for (int i = 0; i < is->carries; i++)
        if (!has_type(is->body->outputs.items[i].value, op->in[i]->dtype, op->in[i]->shape))
            return op_fail(op, "the body changes the type of carry %d", i);
    const tensor_type first = node_result_type(op, 0);
    op->dtype = first.dtype;
    op->shape = graph_shape(op->graph, first.shape);
    return true;
}

static bool rule_grad(node *op)
{
    shape both;
    op->dtype = op->in[2]->dtype;
    op->shape = op->in[2]->shape;
    if (!dtype_is_real(op->in[0]->dtype) || !dtype_is_real(op->dtype))
        return op_fail(op, "only reals have gradients");
    return (shape_broadcast(op->in[0]->shape, op->in[1]->shape, &both) &&
            shape_equal(&both, op->in[0]->shape)) ||
           op_fail(op, "the upstream gradient must have the shape of the value");
}

static bool rule_custom_grad(node *op)
{
    return op->in_count % 2 == 0 ? rule_same(op) : op_fail(op, "an input has no derivative");
}

static bool rule_cast_like(node *op)
{
    op->dtype = op->in[1]->dtype;
    return rule_cast(op);
}

static bool (*const rules[OP_COUNT])(node *) = {
#define OP(id, name, class, inputs, rule, ...) [OP_##id] = rule_##rule,
#include "core/ops.def"
#undef OP
};

static bool check_type(const node *op)
{
    if (!dtype_is_valid(op->dtype))
        return op_fail(op, "%d is not a dtype", (int)op->dtype);
    if (op->shape->rank < 0 || op->shape->rank > REEL_MAX_RANK)
        return op_fail(op, "the rank must be from 0 to %d", REEL_MAX_RANK);
    /* Empty axes count as 1, because the other axes still make strides. */
    size most = size_of(1);
    for (int axis = 0; axis < op->shape->rank; axis++) {
        int64_t length = size_most(op->shape->sizes[axis]);
        if (length < 0)
            return op_fail(op, "%s has a negative size", shape_text(op, op->shape));
        most = size_mul(most, size_of(length ? length : 1));
    }
    return most.constant <= MOST_ELEMENTS ||
           op_fail(op, "%s has more than 2^52 elements", shape_text(op, op->shape));
}

static bool infer(node *op)
{
    const op_info *info = &op_table[op->op];
    if (op->in_count < info->inputs || (op->in_count > info->inputs && !info->takes_more))
        return op_fail(op, "wrong number of operands");
    for (int i = 0; i < op->in_count; i++)
        if (op->in[i]->graph != op->graph)
            return op_fail(op, "the operands come from different tapes");
    return check_type(op) && rules[op->op](op) && check_type(op);
}

node *node_make(graph *into, node description)
{
    for (int i = 0; i < description.in_count; i++)
        if (!description.in[i])
            return NULL;
    if (!into)
        return NULL;
    description.graph = into;
    description.shape = description.shape ? description.shape : &no_axes;
    description.scope = into->scope;
    return infer(&description) ? graph_add(into, &description) : NULL;
}

static bool verify_node(const graph *whole, const node *op, int id)
{
    if (op->id != id || op->graph != whole)
        return op_fail(op, "node %d is out of place", id);
    for (int i = 0; i < op->in_count; i++) {
        if (op->in[i]->id >= id || op->in[i]->phase > op->phase)
            return op_fail(op, "input %d of node %d comes after it", i, id);
        if (node_is_tuple(op->in[i]) && op->op != OP_RESULT)
            return op_fail(op, "node %d reads several results as one", id);
    }
    node again = *op;
    if (!infer(&again) || (op->op == OP_SCAN && !graph_verify(op->is.scan->body)))
        return false;
    return (again.dtype == op->dtype && shape_equal(again.shape, op->shape)) ||
           op_fail(op, "node %d has the wrong dtype or shape", id);
}

bool graph_verify(const graph *whole)
{
    for (int id = 0; id < whole->nodes.count; id++)
        if (!verify_node(whole, whole->nodes.items[id], id))
            return false;
    FOR_EACH (output, whole->outputs) {
        const node *value = output->value;
        const variable *written = output->variable;
        if (value->graph != whole)
            return op_fail(value, "an output belongs to another graph");
        if (written &&
            ((written->dtype != value->dtype && declared_dtype(written) != value->dtype) ||
             !shape_equal((shape[]){shape_of_constants(&written->shape)}, value->shape)))
            return op_fail(value, "it does not fit the variable \"%s\"", written->name);
    }
    return true;
}
