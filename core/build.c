/* The builders of all but the pointwise ops. Each writes a description for node_make to check. */
#include "core/build.h"

#include "core/attributes.h"

static node *source(graph *into, op_kind op, reel_dtype dtype, const shape *extents, attributes is)
{
    return node_make(into, (node){.op = op, .dtype = dtype, .shape = extents, .is = is});
}

/* `to` is for the ops whose rule does not find the shape, and NULL for the others. */
static node *apply(op_kind op, node *const *in, int count, const shape *to, attributes is)
{
    if (!in[0])
        return NULL;
    return node_make(in[0]->graph, (node){.op = op,
                                          .dtype = in[0]->dtype,
                                          .shape = to ? to : in[0]->shape,
                                          .in = (node **)in,
                                          .in_count = count,
                                          .is = is});
}

node *node_input(graph *into, const char *name, reel_dtype dtype, const shape *extents)
{
    const char *copy = into ? arena_string(into->memory, name) : NULL;
    return copy ? source(into, OP_INPUT, dtype, extents, (attributes){.name = copy}) : NULL;
}

node *node_variable(graph *into, variable *declared)
{
    if (!declared)
        return NULL;
    shape sizes = shape_of_constants(&declared->shape);
    return source(into, OP_VARIABLE, declared->dtype, &sizes, (attributes){.variable = declared});
}

node *node_data(graph *into, reel_dtype dtype, const shape *extents, const void *elements)
{
    node *data = source(into, OP_DATA, dtype, extents, (attributes){0});
    if (!data)
        return NULL;
    size count = shape_elements(extents);
    if (!size_is_constant(count)) {
        op_fail(data, "constant data cannot have a run-time size");
        return NULL;
    }
    data->is.data = arena_copy(into->memory, elements, (size_t)count.constant * dtype_bytes(dtype));
    return data->is.data ? data : NULL;
}

node *node_argument(graph *into, int number, reel_dtype dtype, const shape *extents)
{
    return source(into, OP_ARGUMENT, dtype, extents, (attributes){.number = number});
}

node *node_constant(graph *into, reel_dtype dtype, const shape *extents, scalar value)
{
    attributes is = {.constant.value = scalar_cast(value, dtype, dtype)};
    return source(into, OP_CONSTANT, dtype, extents, is);
}

node *node_full(graph *into, reel_dtype dtype, const shape *extents, double value)
{
    return node_constant(into, dtype, extents,
                         scalar_cast((scalar){.real = value}, REEL_F64, dtype));
}

node *node_zeros_like(const node *x)
{
    return x ? node_full(x->graph, x->dtype, x->shape, 0) : NULL;
}

node *node_size(graph *into, size value)
{
    return source(into, OP_SIZE, REEL_I64, &(shape){0}, (attributes){.size = value});
}

node *node_iota(graph *into, const shape *extents, int axis)
{
    return source(into, OP_IOTA, REEL_I64, extents, (attributes){.axis = axis});
}

node *node_random(node *key, uint64_t stream, const shape *extents)
{
    node draw = {.op = OP_RANDOM,
                 .dtype = REEL_F32,
                 .shape = extents,
                 .in = &key,
                 .in_count = 1,
                 .is.stream = stream};
    return key ? node_make(key->graph, draw) : NULL;
}

node *node_stored(node *x)
{
    return apply(OP_CAST, &x, 1, NULL, (attributes){.cast = CAST_STORES});
}

static node *as_index(node *index)
{
    return index && index->dtype == REEL_I32 ? node_convert(index, REEL_I64) : index;
}

node *node_check(node *index, size limit, const char *what)
{
    const char *copy = index ? arena_string(index->graph->memory, what) : NULL;
    index = copy ? as_index(index) : NULL;
    return apply(OP_CHECK, &index, 1, NULL, (attributes){.check = {limit, copy}});
}

static node *as_summand(node *x)
{
    return x && !dtype_is_real(x->dtype) ? node_convert(x, REEL_I64) : x;
}

node *node_reduce(op_kind op, node *x, unsigned axes)
{
    if (op == OP_SUM || op == OP_PRODUCT)
        x = as_summand(x);
    return apply(op, &x, 1, NULL, (attributes){.axes = axes});
}

node *node_cumsum(node *x, int axis)
{
    return apply(OP_CUMSUM, (node *[]){as_summand(x)}, 1, NULL, (attributes){.axis = axis});
}

node *node_argsort(node *x, int axis)
{
    return apply(OP_ARGSORT, &x, 1, NULL, (attributes){.axis = axis});
}

node *node_ctc_paths(node *emissions, node *starts, node *skips)
{
    return apply(OP_CTC_PATHS, (node *[]){emissions, starts, skips}, 3, NULL, (attributes){0});
}

node *node_reshape(node *x, const shape *to)
{
    return apply(OP_RESHAPE, &x, 1, to, (attributes){0});
}

node *node_permute(node *x, const int8_t *order)
{
    attributes is = {0};
    for (int axis = 0; x && axis < x->shape->rank; axis++)
        is.order[axis] = order[axis];
    return apply(OP_PERMUTE, &x, 1, NULL, is);
}

node *node_transpose(node *x, int axis, int other_axis)
{
    int8_t order[REEL_MAX_RANK];
    for (int i = 0; i < REEL_MAX_RANK; i++)
        order[i] = (int8_t)(i == axis || i == other_axis ? axis + other_axis - i : i);
    return node_permute(x, order);
}

node *node_expand(node *x, const shape *to)
{
    return apply(OP_EXPAND, &x, 1, to, (attributes){0});
}

static node *window(op_kind op, node *x, size length, attributes is)
{
    if (!x)
        return NULL;
    shape to = *x->shape;
    if (is.window.axis >= 0 && is.window.axis < to.rank)
        to.sizes[is.window.axis] = length;
    return apply(op, &x, 1, &to, is);
}

node *node_slice(node *x, int axis, size start, size count, int64_t stride)
{
    return window(OP_SLICE, x, count, (attributes){.window = {axis, start, stride, {0}}});
}

node *node_pad(node *x, int axis, size start, size total, int64_t stride, scalar fill)
{
    if (x)
        fill = scalar_cast(fill, x->dtype, x->dtype);
    return window(OP_PAD, x, total, (attributes){.window = {axis, start, stride, fill}});
}

/* A copy of `in` whose first `promoted` nodes have one dtype. NULL if any node is. */
static node **promote_all(op_kind op, node *const *in, int count, int promoted)
{
    reel_dtype dtype = REEL_BOOL;
    for (int i = 0; i < count; i++) {
        if (!in[i])
            return NULL;
        dtype = i < promoted ? dtype_promote(dtype, in[i]->dtype) : dtype;
    }
    /* A sum of products of 8-bit reals needs more range than they have. */
    if (op_table[op].cost == COST_PRODUCT && dtype_is_fp8(dtype))
        dtype = REEL_BF16;
    node **copy = count > 0 ? NEW_ARRAY(in[0]->graph->memory, node *, count) : NULL;
    for (int i = 0; copy && i < count; i++)
        copy[i] = i < promoted ? node_convert(in[i], dtype) : in[i];
    return copy;
}

static node *apply_promoted(op_kind op, node *const *in, int count, int promoted, attributes is)
{
    node **inputs = promote_all(op, in, count, promoted);
    return inputs ? apply(op, inputs, count, NULL, is) : NULL;
}

node *node_cat(node *const *parts, int count, int axis)
{
    return apply_promoted(OP_CAT, parts, count, count, (attributes){.axis = axis});
}

node *node_gather(node *base, int axis, node *index)
{
    return apply(OP_GATHER, (node *[]){base, as_index(index)}, 2, NULL, (attributes){.axis = axis});
}

node *node_scatter(op_kind op, node *base, int axis, node *index, node *source)
{
    index = as_index(index);
    node *in[] = {base, index, base ? node_convert(source, base->dtype) : NULL};
    return apply(op, in, 3, NULL, (attributes){.axis = axis});
}

node *node_matmul(node *a, node *b)
{
    return apply_promoted(OP_MATMUL, (node *[]){a, b}, 2, 2, (attributes){0});
}

node *node_matmul_as(node *a, node *b, reel_dtype dtype)
{
    node product = {.op = OP_MATMUL, .dtype = dtype, .in = (node *[]){a, b}, .in_count = 2};
    return a ? node_make(a->graph, product) : NULL;
}

node *node_grouped(op_kind op, node *a, node *b, node *ends)
{
    return apply_promoted(op, (node *[]){a, b, ends}, 3, 2, (attributes){0});
}

node *node_result_of(node *op, int number)
{
    if (!op)
        return NULL;
    bool exists = number >= 0 && number < node_result_count(op);
    tensor_type type = node_result_type(op, exists ? number : 0);
    node result = {.op = OP_RESULT,
                   .dtype = type.dtype,
                   .shape = &type.shape,
                   .in = &op,
                   .in_count = 1,
                   .is.number = number};
    return node_make(op->graph, result);
}

node *node_attention(node *const *inputs, int count, const attention_attributes *is)
{
    const attention_attributes *copy =
        inputs[0] ? arena_copy(inputs[0]->graph->memory, is, sizeof *is) : NULL;
    return copy ? apply_promoted(OP_ATTENTION, inputs, count, 3, (attributes){.attention = copy})
                : NULL;
}

static node *convolution(op_kind op, node *first, node *weight, const shape *result,
                         const convolution_attributes *is)
{
    node **inputs = promote_all(OP_CONVOLUTION, (node *[]){first, weight}, 2, 2);
    attributes copy = {.convolution =
                           inputs ? arena_copy(first->graph->memory, is, sizeof *is) : NULL};
    return copy.convolution ? apply(op, inputs, 2, result, copy) : NULL;
}

node *node_convolution(node *input, node *weight, const convolution_attributes *is)
{
    return convolution(OP_CONVOLUTION, input, weight, &(shape){0}, is);
}

node *node_convolution_to_input(node *output, node *weight, const shape *input,
                                const convolution_attributes *is)
{
    return convolution(OP_CONVOLUTION_TO_INPUT, output, weight, input, is);
}

node *node_kernel(graph *into, node *const *inputs, int count, const kernel_attributes *is)
{
    const kernel_attributes *copy = kernel_attributes_copy(into->memory, is);
    node kernel = {.op = OP_KERNEL, .in = (node **)inputs, .in_count = count, .is.kernel = copy};
    return copy ? node_make(into, kernel) : NULL;
}

node *node_all_reduce(node *x, op_kind combine)
{
    return apply(OP_ALL_REDUCE, &x, 1, NULL, (attributes){.combine = combine});
}

static node *across_ranks(op_kind op, node *x, op_kind combine, int ranks)
{
    if (!x)
        return NULL;
    shape to = *x->shape;
    size *rows = &to.sizes[0];
    if (to.rank == 0 || (op == OP_REDUCE_SCATTER && !size_divides(size_of(ranks), *rows, rows))) {
        op_fail(&(node){.op = op, .in = &x, .in_count = 1, .scope = x->scope, .graph = x->graph},
                "axis 0 cannot be shared among %d ranks", ranks);
        return NULL;
    }
    if (op == OP_ALL_GATHER)
        *rows = size_mul(*rows, size_of(ranks));
    return apply(op, &x, 1, &to, (attributes){.combine = combine});
}

node *node_reduce_scatter(node *x, op_kind combine, int ranks)
{
    return across_ranks(OP_REDUCE_SCATTER, x, combine, ranks);
}

node *node_all_gather(node *x, int ranks)
{
    return across_ranks(OP_ALL_GATHER, x, OP_SUM, ranks);
}

node *node_all_to_all(node *x)
{
    return apply(OP_ALL_TO_ALL, &x, 1, NULL, (attributes){.combine = OP_SUM});
}

node *node_among(node *collective, rank_group group, collective_purpose purpose)
{
    if (collective) {
        collective->is.group = group;
        collective->is.purpose = purpose;
    }
    return collective;
}

node *node_broadcast(node *x, int sender)
{
    return apply(OP_BROADCAST, &x, 1, NULL, (attributes){.sender = sender});
}

node *node_grad(node *y, node *upstream, node *x)
{
    return apply(OP_GRAD, (node *[]){y, upstream, x}, 3, NULL, (attributes){0});
}

node *node_detach(node *x)
{
    return apply(OP_DETACH, &x, 1, NULL, (attributes){0});
}

node *node_cast_like(node *x, node *other)
{
    return apply(OP_CAST_LIKE, (node *[]){x, other}, 2, NULL, (attributes){0});
}

node *node_custom_grad(node *y, node *placeholder, node *const *pairs, int pair_count)
{
    int count = 2 + (2 * pair_count);
    node **in = y ? NEW_ARRAY(y->graph->memory, node *, count) : NULL;
    if (!in)
        return NULL;
    in[0] = y;
    in[1] = placeholder;
    for (int i = 2; i < count; i++)
        in[i] = pairs[i - 2];
    return apply(OP_CUSTOM_GRAD, in, count, NULL, (attributes){0});
}

node *node_micro_step(graph *into, int cycle, bool last)
{
    attributes is = {.micro_step = {cycle, last}};
    return source(into, OP_MICRO_STEP, REEL_BOOL, &(shape){0}, is);
}
