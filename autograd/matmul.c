/* Matrix products, brought to the one form that the graph has: equal leading axes. */
#include "autograd/record.h"

static size from_end(const reel_tensor *x, int axis)
{
    return tensor_shape(x)->sizes[tensor_rank(x) + axis];
}

/* The leading axes of `batch`, then the last two of x. */
static node *with_batch(reel_tensor *x, const shape *batch)
{
    shape to = *batch;
    to.sizes[to.rank - 2] = from_end(x, -2);
    to.sizes[to.rank - 1] = from_end(x, -1);
    return shape_equal(&to, tensor_shape(x)) ? tensor_read(x) : node_expand(tensor_read(x), &to);
}

static reel_tensor *batched_product(const call *op, reel_tensor *a, reel_tensor *b)
{
    shape batch = *tensor_shape(tensor_rank(a) >= tensor_rank(b) ? a : b);
    const reel_tensor *shorter = tensor_rank(a) >= tensor_rank(b) ? b : a;
    for (int axis = -tensor_rank(shorter); axis < -2; axis++) {
        size *kept = &batch.sizes[batch.rank + axis];
        if (size_is(*kept, 1))
            *kept = from_end(shorter, axis);
        else if (!size_is(from_end(shorter, axis), 1) &&
                 !size_equal(*kept, from_end(shorter, axis)))
            return call_fail(op, "the leading axes do not broadcast");
    }
    node *left = with_batch(a, &batch);
    return call_result(op, node_matmul(left, with_batch(b, &batch)));
}

/* All of x's leading axes become the rows of one product, so that the matrix's gradient is one
 * product too. `bias` may be NULL here. */
static reel_tensor *times_matrix(const call *op, reel_tensor *x, node *matrix, node *bias)
{
    if (!matrix)
        return call_result(op, NULL);
    shape result = *tensor_shape(x);
    int last = result.rank - 1;
    shape rows = {2, {shape_product(&result, 0, last), result.sizes[last]}};
    result.sizes[last] = matrix->shape->sizes[1];
    node *product = node_matmul(node_reshape(tensor_read(x), &rows), matrix);
    if (bias)
        product = node_cast_like(node_binary(OP_ADD, product, bias), product);
    return call_result(op, node_reshape(product, &result));
}

reel_tensor *reel_matmul(reel_tensor *a, reel_tensor *b)
{
    call op = CALL("matmul", a, b);
    if (!call_require(&op, tensor_rank(a) > 0 && tensor_rank(b) > 0, "it takes no scalars") ||
        !call_require(&op, size_equal(from_end(a, -1), from_end(b, tensor_rank(b) > 1 ? -2 : -1)),
                      "inner sizes differ"))
        return NULL;
    if (tensor_rank(b) == 1)
        return tensor_own(
            reel_squeeze(times_matrix(&op, a, tensor_read(reel_unsqueeze(b, 1)), NULL), -1));
    if (tensor_rank(b) == 2)
        return times_matrix(&op, a, tensor_read(b), NULL);
    if (tensor_rank(a) > 1)
        return batched_product(&op, a, b);
    reel_tensor *row = reel_unsqueeze(a, 0);
    return row ? tensor_own(reel_squeeze(batched_product(&op, row, b), -2)) : NULL;
}

/* Where each group ends. Whatever the sizes, the ends ascend to `total`, so kernels can trust them;
 * bad sizes are reported on the way. */
static node *group_ends(const call *op, reel_tensor *sizes, size total)
{
    graph *into = op->tape->graph;
    const size last = size_sub(from_end(sizes, -1), size_of(1));
    node *all = node_size(into, total);
    node *sums = node_cumsum(node_check(node_convert(tensor_read(sizes), REEL_I64),
                                        size_add(total, size_of(1)),
                                        "grouped_matmul (a group's size is negative or too large)"),
                             0);
    node *excess = node_check(node_binary(OP_SUB, node_slice(sums, 0, last, size_of(1), 1), all),
                              size_of(1), "grouped_matmul (the sizes do not add up, by this much)");
    node *is_last =
        node_binary(OP_EQUAL, node_iota(into, tensor_shape(sizes), 0), node_size(into, last));
    return node_where(is_last, node_binary(OP_ADD, all, excess),
                      node_binary(OP_MINIMUM, sums, all));
}

reel_tensor *reel_grouped_matmul(reel_tensor *a, reel_tensor *b, reel_tensor *sizes)
{
    call op = CALL("grouped_matmul", a, b, sizes);
    const bool stacked = tensor_rank(b) == 3;
    if (!call_real(&op, a) || !call_real(&op, b) || !call_integer(&op, sizes) ||
        !call_require(&op, !dtype_is_fp8(reel_dtype_of(a)) && !dtype_is_fp8(reel_dtype_of(b)),
                      "it takes no 8-bit reals") ||
        !call_require(&op, tensor_rank(a) == 2 && (stacked || tensor_rank(b) == 2),
                      "it needs [rows, k] and [groups, k, n], or [m, k] and [k, n]") ||
        !call_require(&op, size_equal(from_end(a, -1), from_end(b, -2)), "inner sizes differ") ||
        !call_require(&op,
                      tensor_rank(sizes) == 1 && size_least(from_end(sizes, -1)) > 0 &&
                          (!stacked || size_equal(from_end(sizes, -1), from_end(b, -3))),
                      "it needs one group at least, and a vector with a size for each"))
        return NULL;
    node *rows = stacked ? tensor_read(a) : node_transpose(tensor_read(a), 0, 1);
    node *ends = group_ends(&op, sizes, from_end(a, stacked ? -2 : -1));
    return call_result(&op, node_grouped(stacked ? OP_GROUPED_MATMUL : OP_GROUPED_OUTER, rows,
                                         tensor_read(b), ends));
}

static bool weight_fits(const call *op, reel_tensor *x, reel_tensor *weight)
{
    return call_require(op,
                        tensor_rank(x) > 0 && tensor_rank(weight) == 2 &&
                            size_equal(from_end(x, -1), from_end(weight, -1)),
                        "the weight must be [features, inputs], with the inputs of x's last axis");
}

reel_tensor *reel_linear(reel_tensor *x, reel_tensor *weight)
{
    call op = CALL("linear", x, weight);
    return weight_fits(&op, x, weight)
               ? times_matrix(&op, x, node_transpose(tensor_read(weight), 0, 1), NULL)
               : NULL;
}

reel_tensor *reel_linear_bias(reel_tensor *x, reel_tensor *weight, reel_tensor *bias)
{
    call op = CALL("linear", x, weight, bias);
    if (!weight_fits(&op, x, weight) || !call_fits(&op, bias, &(shape){1, {from_end(weight, -2)}}))
        return NULL;
    return times_matrix(&op, x, node_transpose(tensor_read(weight), 0, 1), tensor_read(bias));
}
