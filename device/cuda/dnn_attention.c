/* Attention, spelled out as matmuls, pointwise ops and reductions. cuDNN recognises the pattern and
 * compiles fused kernels for it, so the ops and the order of their operands must stay as they are.
 */
#include <math.h>

#include "device/cuda/dnn_graph.h"

enum { QUERIES, KEYS, VALUES, SEED, OUTPUT, LOG_SUM_EXP };
enum { OUTPUT_GRADIENT = LOG_SUM_EXP + 1, QUERY_GRADIENT, KEY_GRADIENT, VALUE_GRADIENT };
enum { HEAD_AXIS = 1, ROW_AXIS, COLUMN_AXIS };

static const dnn_tensor nothing;

static dnn_layout transposed(dnn_layout layout)
{
    return (dnn_layout){
        4,
        {layout.sizes[0], layout.sizes[1], layout.sizes[3], layout.sizes[2]},
        {layout.strides[0], layout.strides[1], layout.strides[3], layout.strides[2]}};
}

static dnn_layout dense_with(dnn_layout like, int axis, int64_t new_size)
{
    like.sizes[axis] = new_size;
    return dnn_dense(like.sizes[0], like.sizes[1], like.sizes[2], like.sizes[3]);
}

/* cuDNN looks at the stride of an axis of size 1 too, where ours may be anything. */
static dnn_layout heads_layout(const operand *tensor)
{
    dnn_layout layout = dnn_layout_of(tensor);
    int64_t span = layout.sizes[COLUMN_AXIS];
    for (int axis = ROW_AXIS; axis >= 0; axis--) {
        if (layout.sizes[axis] == 1)
            layout.strides[axis] = span;
        if (layout.sizes[axis] * layout.strides[axis] > span)
            span = layout.sizes[axis] * layout.strides[axis];
    }
    return layout;
}

static dnn_tensor heads(dnn_plan *plan, const vendor_call *call, int number)
{
    return dnn_operand(plan, call, number, heads_layout(&call->operands[number]));
}

static dnn_tensor transposed_heads(dnn_plan *plan, const vendor_call *call, int number)
{
    return dnn_operand(plan, call, number, transposed(heads_layout(&call->operands[number])));
}

static dnn_tensor inner(dnn_plan *plan, dnn_layout layout)
{
    return dnn_virtual(plan, CUDNN_DATA_FLOAT, layout);
}

static descriptor pointwise_op(dnn_plan *plan, cudnnPointwiseMode_t mode, int64_t axis,
                               dnn_tensor x, dnn_tensor result)
{
    cudnnDataType_t math = mode == CUDNN_POINTWISE_CMP_GE ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT;
    descriptor how = dnn_create(plan, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    DNN_SET(plan, how, POINTWISE_MODE, POINTWISE_MODE, 1, &mode);
    DNN_SET(plan, how, POINTWISE_MATH_PREC, DATA_TYPE, 1, &math);
    if (mode == CUDNN_POINTWISE_GEN_INDEX)
        DNN_SET(plan, how, POINTWISE_AXIS, INT64, 1, &axis);
    descriptor op = dnn_create(plan, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    DNN_LINK(plan, op, OPERATION_POINTWISE_PW_DESCRIPTOR, dnn_finalize(plan, how));
    DNN_LINK(plan, op, OPERATION_POINTWISE_XDESC, x.described);
    DNN_LINK(plan, op, OPERATION_POINTWISE_YDESC, result.described);
    return op;
}

static dnn_tensor apply_into(dnn_plan *plan, cudnnPointwiseMode_t mode, dnn_tensor x, dnn_tensor y,
                             dnn_tensor result)
{
    descriptor op = pointwise_op(plan, mode, 0, x, result);
    if (y.described)
        DNN_LINK(plan, op, OPERATION_POINTWISE_BDESC, y.described);
    dnn_add_op(plan, op);
    return result;
}

static dnn_tensor apply(dnn_plan *plan, cudnnPointwiseMode_t mode, dnn_tensor x, dnn_tensor y)
{
    return apply_into(plan, mode, x, y, inner(plan, x.layout));
}

static dnn_tensor multiply(dnn_plan *plan, dnn_tensor x, dnn_tensor y)
{
    return apply(plan, CUDNN_POINTWISE_MUL, x, y);
}

static dnn_tensor matmul(dnn_plan *plan, dnn_tensor a, dnn_tensor b, dnn_tensor result)
{
    descriptor how = dnn_create(plan, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    DNN_SET(plan, how, MATMUL_COMP_TYPE, DATA_TYPE, 1, &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    descriptor op = dnn_create(plan, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    DNN_LINK(plan, op, OPERATION_MATMUL_DESC, dnn_finalize(plan, how));
    DNN_LINK(plan, op, OPERATION_MATMUL_ADESC, a.described);
    DNN_LINK(plan, op, OPERATION_MATMUL_BDESC, b.described);
    DNN_LINK(plan, op, OPERATION_MATMUL_CDESC, result.described);
    dnn_add_op(plan, op);
    return result;
}

static dnn_tensor reduce_into(dnn_plan *plan, cudnnReduceTensorOp_t mode, dnn_tensor x,
                              dnn_tensor result)
{
    descriptor how = dnn_create(plan, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    DNN_SET(plan, how, REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, 1, &mode);
    DNN_SET(plan, how, REDUCTION_COMP_TYPE, DATA_TYPE, 1, &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    descriptor op = dnn_create(plan, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    DNN_LINK(plan, op, OPERATION_REDUCTION_DESC, dnn_finalize(plan, how));
    DNN_LINK(plan, op, OPERATION_REDUCTION_XDESC, x.described);
    DNN_LINK(plan, op, OPERATION_REDUCTION_YDESC, result.described);
    dnn_add_op(plan, op);
    return result;
}

static dnn_tensor reduce_rows(dnn_plan *plan, cudnnReduceTensorOp_t mode, dnn_tensor x)
{
    return reduce_into(plan, mode, x, inner(plan, dense_with(x.layout, COLUMN_AXIS, 1)));
}

/* It also rounds to 16 bits, for the matmul that follows. */
static dnn_tensor transpose(dnn_plan *plan, const vendor_call *call, dnn_tensor x)
{
    dnn_tensor result =
        dnn_virtual(plan, dnn_type(call->operands[QUERIES].dtype), transposed(x.layout));
    descriptor op = dnn_create(plan, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
    DNN_LINK(plan, op, OPERATION_RESHAPE_XDESC, x.described);
    DNN_LINK(plan, op, OPERATION_RESHAPE_YDESC, result.described);
    dnn_add_op(plan, op);
    return result;
}

static dnn_tensor positions(dnn_plan *plan, dnn_tensor scores, int axis)
{
    dnn_tensor result = dnn_virtual(plan, CUDNN_DATA_INT32, scores.layout);
    dnn_add_op(plan, pointwise_op(plan, CUDNN_POINTWISE_GEN_INDEX, axis, scores, result));
    return result;
}

static dnn_tensor hide_future(dnn_plan *plan, const vendor_call *call, dnn_tensor scores)
{
    if (!call->op->is.attention->causal)
        return scores;
    dnn_tensor rows = positions(plan, scores, ROW_AXIS);
    dnn_tensor columns = positions(plan, scores, COLUMN_AXIS);
    dnn_tensor seen = apply_into(plan, CUDNN_POINTWISE_CMP_GE, rows, columns,
                                 dnn_virtual(plan, CUDNN_DATA_BOOLEAN, scores.layout));
    dnn_tensor hidden = dnn_scalar(plan, -INFINITY), result = inner(plan, scores.layout);
    descriptor op = pointwise_op(plan, CUDNN_POINTWISE_BINARY_SELECT, 0, scores, result);
    DNN_LINK(plan, op, OPERATION_POINTWISE_BDESC, hidden.described);
    DNN_LINK(plan, op, OPERATION_POINTWISE_TDESC, seen.described);
    dnn_add_op(plan, op);
    return result;
}

static dnn_tensor seed_word(dnn_plan *plan, size_t word)
{
    dnn_binding where = {.place = IN_OPERAND, .operand = SEED, .offset = word * sizeof(int64_t)};
    return dnn_bound(plan, CUDNN_DATA_INT64, dnn_dense(1, 1, 1, 1), 16, where);
}

/* Neighbouring offsets give nearly the same mask, so the offset stays 0 and the seed varies. */
static dnn_tensor keep_mask(dnn_plan *plan, dnn_layout square, double dropout)
{
    dnn_tensor seed = seed_word(plan, 0), offset = seed_word(plan, 2), mask = inner(plan, square);
    descriptor how = dnn_create(plan, CUDNN_BACKEND_RNG_DESCRIPTOR);
    DNN_SET(plan, how, RNG_DISTRIBUTION, RNG_DISTRIBUTION, 1,
            &(cudnnRngDistribution_t){CUDNN_RNG_DISTRIBUTION_BERNOULLI});
    DNN_SET(plan, how, RNG_BERNOULLI_DIST_PROBABILITY, DOUBLE, 1, &(double){1 - dropout});
    descriptor op = dnn_create(plan, CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR);
    DNN_LINK(plan, op, OPERATION_RNG_DESC, dnn_finalize(plan, how));
    DNN_LINK(plan, op, OPERATION_RNG_SEED, seed.described);
    DNN_LINK(plan, op, OPERATION_RNG_OFFSET_DESC, offset.described);
    DNN_LINK(plan, op, OPERATION_RNG_YDESC, mask.described);
    dnn_add_op(plan, op);
    return mask;
}

static dnn_layout per_query(const vendor_call *call, int64_t columns)
{
    return dense_with(dnn_layout_of(&call->operands[QUERIES]), COLUMN_AXIS, columns);
}

void dnn_describe_attention(dnn_plan *plan, const vendor_call *call)
{
    const attention_attributes *is = call->op->is.attention;
    dnn_layout square = per_query(call, call->operands[KEYS].sizes[ROW_AXIS]);
    dnn_tensor q = heads(plan, call, QUERIES), k = transposed_heads(plan, call, KEYS);
    dnn_tensor v = heads(plan, call, VALUES);

    dnn_tensor scores = matmul(plan, q, k, inner(plan, square));
    scores = hide_future(plan, call, multiply(plan, scores, dnn_scalar(plan, is->scale)));
    dnn_tensor largest = reduce_rows(plan, CUDNN_REDUCE_TENSOR_MAX, scores);
    dnn_tensor shifted = apply(plan, CUDNN_POINTWISE_SUB, scores, largest);
    dnn_tensor powers = apply(plan, CUDNN_POINTWISE_EXP, shifted, nothing);
    dnn_tensor sum = reduce_rows(plan, CUDNN_REDUCE_TENSOR_ADD, powers);
    dnn_tensor log_sum = apply(plan, CUDNN_POINTWISE_LOG, sum, nothing);
    apply_into(plan, CUDNN_POINTWISE_ADD, largest, log_sum,
               dnn_operand(plan, call, LOG_SUM_EXP, largest.layout));

    dnn_tensor weights = dnn_virtual(plan, dnn_type(call->operands[QUERIES].dtype), square);
    if (is->dropout > 0) {
        dnn_tensor all = apply(plan, CUDNN_POINTWISE_DIV, powers, sum);
        dnn_tensor kept = multiply(plan, all, keep_mask(plan, square, is->dropout));
        apply_into(plan, CUDNN_POINTWISE_MUL, kept, dnn_scalar(plan, 1 / (1 - is->dropout)),
                   weights);
    } else {
        apply_into(plan, CUDNN_POINTWISE_DIV, powers, sum, weights);
    }
    matmul(plan, weights, v, heads(plan, call, OUTPUT));
}

/* Where several query heads share a key head, their gradients are summed. */
static void gradient_by_key(dnn_plan *plan, const vendor_call *call, dnn_tensor a, dnn_tensor b,
                            int number)
{
    dnn_tensor result = heads(plan, call, number);
    int64_t query_heads = a.layout.sizes[HEAD_AXIS];
    if (result.layout.sizes[HEAD_AXIS] == query_heads) {
        matmul(plan, a, b, result);
        return;
    }
    dnn_tensor each = dnn_virtual(plan, dnn_type(call->operands[number].dtype),
                                  dense_with(result.layout, HEAD_AXIS, query_heads));
    reduce_into(plan, CUDNN_REDUCE_TENSOR_ADD, matmul(plan, a, b, each), result);
}

/* Without an f32 accumulator in the graph, cuDNN picks the kernels that repeat bit for bit. */
static void gradient_by_query(dnn_plan *plan, const vendor_call *call, dnn_tensor a, dnn_tensor b)
{
    dnn_tensor result = heads(plan, call, QUERY_GRADIENT);
    if (call->deterministic) {
        matmul(plan, a, b, result);
        return;
    }
    dnn_tensor sums = dnn_scratch(plan, per_query(call, result.layout.sizes[COLUMN_AXIS]));
    apply_into(plan, CUDNN_POINTWISE_IDENTITY, matmul(plan, a, b, sums), nothing, result);
}

/* The sum over each row of the output times its gradient. */
static dnn_tensor row_terms(dnn_plan *plan, const vendor_call *call, dnn_tensor upstream)
{
    dnn_tensor products = inner(plan, per_query(call, upstream.layout.sizes[COLUMN_AXIS]));
    apply_into(plan, CUDNN_POINTWISE_MUL, upstream, heads(plan, call, OUTPUT), products);
    dnn_tensor sums = reduce_rows(plan, CUDNN_REDUCE_TENSOR_ADD, products);
    dnn_tensor kept = dnn_scalar(plan, 1 - call->op->is.attention->dropout);
    return apply_into(plan, CUDNN_POINTWISE_MUL, sums, kept, dnn_scratch(plan, sums.layout));
}

void dnn_describe_attention_backward(dnn_plan *plan, const vendor_call *call)
{
    const attention_attributes *is = call->op->is.attention;
    dnn_layout square = per_query(call, call->operands[KEYS].sizes[ROW_AXIS]);
    dnn_tensor q = heads(plan, call, QUERIES), k = transposed_heads(plan, call, KEYS);
    dnn_tensor v = transposed_heads(plan, call, VALUES);
    dnn_tensor upstream = heads(plan, call, OUTPUT_GRADIENT), scale = dnn_scalar(plan, is->scale);
    bool drops = is->dropout > 0;
    dnn_tensor keep = drops ? keep_mask(plan, square, is->dropout) : nothing;
    dnn_tensor boost = drops ? dnn_scalar(plan, 1 / (1 - is->dropout)) : nothing;
    dnn_tensor terms = row_terms(plan, call, upstream);

    dnn_tensor scores = multiply(plan, matmul(plan, q, k, inner(plan, square)), scale);
    scores = apply(plan, CUDNN_POINTWISE_SUB, scores,
                   dnn_operand(plan, call, LOG_SUM_EXP, per_query(call, 1)));
    dnn_tensor weights = apply(plan, CUDNN_POINTWISE_EXP, hide_future(plan, call, scores), nothing);
    dnn_tensor used = drops ? multiply(plan, multiply(plan, weights, keep), boost) : weights;
    gradient_by_key(plan, call, transpose(plan, call, used), upstream, VALUE_GRADIENT);

    dnn_tensor by_score = matmul(plan, upstream, v, inner(plan, square));
    by_score = drops ? multiply(plan, by_score, keep) : by_score;
    by_score = multiply(plan, apply(plan, CUDNN_POINTWISE_SUB, by_score, terms), weights);
    by_score = multiply(plan, drops ? multiply(plan, by_score, boost) : by_score, scale);
    gradient_by_key(plan, call, transpose(plan, call, by_score), q, KEY_GRADIENT);
    gradient_by_query(plan, call, by_score, transpose(plan, call, k));
}
