/* Reductions, running sums and sorting. */
#include "autograd/record.h"

typedef reel_tensor *reduction(const call *op, reel_tensor *x, unsigned axes);

static reel_tensor *reduce_over(const char *name, reduction *rule, reel_tensor *x, reel_axes axes)
{
    call op = CALL(name, x);
    if (!call_require(&op, axes.count >= 0 && axes.count <= REEL_MAX_RANK,
                      "%d axes are named, and the limit is %d", axes.count, REEL_MAX_RANK))
        return NULL;
    unsigned mask = 0;
    for (int i = 0; i < axes.count; i++) {
        int axis = axes.axes[i];
        if (!call_axis(&op, &axis, tensor_rank(x)) ||
            !call_require(&op, !(mask >> axis & 1), "axis %d is named twice", axis))
            return NULL;
        mask |= 1U << axis;
    }
    return rule(&op, x, mask);
}

static reel_tensor *reduce_all(const char *name, reduction *rule, reel_tensor *x)
{
    call op = CALL(name, x);
    reel_tensor *kept = op.tape ? rule(&op, x, (1U << tensor_rank(x)) - 1) : NULL;
    return call_result(&op, node_reshape(tensor_read(kept), &(shape){0}));
}

static reel_tensor *primitive(const call *op, op_kind kind, reel_tensor *x, unsigned axes)
{
    return call_result(op, node_reduce(kind, tensor_read(x), axes));
}

static reel_tensor *element_count(const call *op, reel_tensor *x, unsigned axes, int less)
{
    size count = size_of(1);
    for (int axis = 0; axis < tensor_rank(x); axis++)
        if (axes >> axis & 1)
            count = size_mul(count, tensor_shape(x)->sizes[axis]);
    count = size_max(size_sub(count, size_of(less)), size_of(0));
    return reel_int(op->tape, tape_token(op->tape, count));
}

static reel_tensor *sum(const call *op, reel_tensor *x, unsigned axes)
{
    return primitive(op, OP_SUM, x, axes);
}

static reel_tensor *product(const call *op, reel_tensor *x, unsigned axes)
{
    return primitive(op, OP_PRODUCT, x, axes);
}

static reel_tensor *mean(const call *op, reel_tensor *x, unsigned axes)
{
    if (!call_real(op, x))
        return NULL;
    return tensor_narrow(
        reel_div(primitive(op, OP_SUM, tensor_widen(x), axes), element_count(op, x, axes, 0)), x);
}

/* y, and an error in any run in which `length` is less than `least`, as it is for fixed sizes. */
static reel_tensor *needing(const call *op, reel_tensor *y, size least, size length,
                            const char *need)
{
    if (!y || size_at_most(least, length))
        return y;
    const char *what = arena_printf(&op->tape->memory, "%s (whose axis %s)", op->name, need);
    node *last = node_size(op->tape->graph, size_sub(least, size_of(1)));
    reel_tensor *checked = call_result(op, what ? node_check(last, length, what) : NULL);
    return reel_masked_fill(y, reel_lt_scalar(checked, 0), 0);
}

static reel_tensor *extreme(const call *op, op_kind kind, reel_tensor *x, unsigned axes)
{
    size count = size_of(1);
    for (int axis = 0; axis < tensor_rank(x); axis++) {
        if (!(axes >> axis & 1))
            continue;
        if (size_is(tensor_shape(x)->sizes[axis], 0))
            return call_fail(op, "axis %d is empty", axis);
        count = size_mul(count, tensor_shape(x)->sizes[axis]);
    }
    return needing(op, primitive(op, kind, x, axes), size_of(1), count, "must not be empty");
}

static reel_tensor *largest(const call *op, reel_tensor *x, unsigned axes)
{
    return extreme(op, OP_MAX, x, axes);
}

static reel_tensor *smallest(const call *op, reel_tensor *x, unsigned axes)
{
    return extreme(op, OP_MIN, x, axes);
}

static reel_tensor *any(const call *op, reel_tensor *x, unsigned axes)
{
    return reel_cast(sum(op, reel_cast(x, REEL_BOOL), axes), REEL_BOOL);
}

static reel_tensor *all(const call *op, reel_tensor *x, unsigned axes)
{
    return reel_logical_not(any(op, reel_logical_not(x), axes));
}

/* The gradient at zero is zero, as PyTorch's norms have it. */
static reel_tensor *root(reel_tensor *x)
{
    reel_tensor *zero = reel_eq_scalar(x, 0);
    return reel_masked_fill(reel_sqrt(reel_masked_fill(x, zero, 1)), zero, 0);
}

static reel_tensor *norm(const call *op, reel_tensor *x, unsigned axes)
{
    return call_real(op, x) ? tensor_restore(root(sum(op, reel_square(tensor_widen(x)), axes)), x)
                            : NULL;
}

static reel_tensor *logsumexp(const call *op, reel_tensor *x, unsigned axes)
{
    reel_tensor *wide = tensor_widen(x);
    reel_tensor *shift = reel_detach(primitive(op, OP_MAX, wide, axes));
    shift = reel_masked_fill(shift, reel_isinf(shift), 0);
    reel_tensor *total = sum(op, reel_exp(reel_sub(wide, shift)), axes);
    return tensor_restore(reel_add(reel_log(total), shift), x);
}

/* The first position along the one axis that holds `best`, which is NaN if any element is. */
static reel_tensor *position_of(const call *op, reel_tensor *x, reel_tensor *best, unsigned axes)
{
    int axis = __builtin_ctz(axes);
    reel_tensor *found = reel_logical_or(reel_eq(x, best), reel_isnan(x));
    reel_tensor *beyond = reel_int(op->tape, reel_size(x, axis));
    return smallest(op, reel_where(found, tensor_positions(x, axis), beyond), axes);
}

static reel_tensor *argmax(const call *op, reel_tensor *x, unsigned axes)
{
    return position_of(op, x, largest(op, x, axes), axes);
}

static reel_tensor *argmin(const call *op, reel_tensor *x, unsigned axes)
{
    return position_of(op, x, smallest(op, x, axes), axes);
}

reel_tensor *reel_sum(reel_tensor *x, int axis)
{
    return reel_sum_over(x, REEL_AXES(axis));
}

reel_tensor *reel_sum_over(reel_tensor *x, reel_axes axes)
{
    return reduce_over("sum", sum, x, axes);
}

reel_tensor *reel_sum_all(reel_tensor *x)
{
    return reduce_all("sum", sum, x);
}

reel_tensor *reel_mean(reel_tensor *x, int axis)
{
    return reel_mean_over(x, REEL_AXES(axis));
}

reel_tensor *reel_mean_over(reel_tensor *x, reel_axes axes)
{
    return reduce_over("mean", mean, x, axes);
}

reel_tensor *reel_mean_all(reel_tensor *x)
{
    return reduce_all("mean", mean, x);
}

reel_tensor *reel_max(reel_tensor *x, int axis)
{
    return reel_max_over(x, REEL_AXES(axis));
}

reel_tensor *reel_max_over(reel_tensor *x, reel_axes axes)
{
    return reduce_over("max", largest, x, axes);
}

reel_tensor *reel_max_all(reel_tensor *x)
{
    return reduce_all("max", largest, x);
}

reel_tensor *reel_min(reel_tensor *x, int axis)
{
    return reel_min_over(x, REEL_AXES(axis));
}

reel_tensor *reel_min_over(reel_tensor *x, reel_axes axes)
{
    return reduce_over("min", smallest, x, axes);
}

reel_tensor *reel_min_all(reel_tensor *x)
{
    return reduce_all("min", smallest, x);
}

reel_tensor *reel_prod(reel_tensor *x, int axis)
{
    return reduce_over("prod", product, x, REEL_AXES(axis));
}

reel_tensor *reel_any(reel_tensor *x, int axis)
{
    return reduce_over("any", any, x, REEL_AXES(axis));
}

reel_tensor *reel_all(reel_tensor *x, int axis)
{
    return reduce_over("all", all, x, REEL_AXES(axis));
}

reel_tensor *reel_norm(reel_tensor *x, int axis)
{
    return reduce_over("norm", norm, x, REEL_AXES(axis));
}

reel_tensor *reel_logsumexp(reel_tensor *x, int axis)
{
    return reduce_over("logsumexp", logsumexp, x, REEL_AXES(axis));
}

reel_tensor *reel_argmax(reel_tensor *x, int axis)
{
    return reduce_over("argmax", argmax, x, REEL_AXES(axis));
}

reel_tensor *reel_argmin(reel_tensor *x, int axis)
{
    return reduce_over("argmin", argmin, x, REEL_AXES(axis));
}

centred tensor_centre(reel_tensor *x, int axis)
{
    reel_tensor *offsets = reel_sub(x, reel_mean(x, axis));
    reel_tensor *squares = reel_sum(reel_square(offsets), axis);
    /* This is 0 but for the mean's rounding, so it has no derivative. Its sum shares the pass of
     * the squares. */
    reel_tensor *total = reel_detach(reel_sum(offsets, axis));
    reel_tensor *error = reel_detach(reel_mean(offsets, axis));
    reel_tensor *excess = reel_minimum(reel_mul(total, error), reel_detach(squares));
    return (centred){reel_sub(offsets, error),
                     reel_sub(squares, reel_masked_fill(excess, reel_isinf(squares), 0))};
}

static reel_tensor *wide_variance(const char *name, reel_tensor *x, int axis, int correction)
{
    call op = CALL(name, x);
    if (!call_real(&op, x) || !call_axis(&op, &axis, tensor_rank(x)))
        return NULL;
    reel_tensor *squares = tensor_centre(tensor_widen(x), axis).sum_of_squares;
    return reel_div(squares, element_count(&op, x, 1U << axis, correction));
}

reel_tensor *reel_var(reel_tensor *x, int axis, int correction)
{
    return tensor_narrow(wide_variance("var", x, axis, correction), x);
}

reel_tensor *reel_std(reel_tensor *x, int axis, int correction)
{
    return tensor_narrow(root(wide_variance("std", x, axis, correction)), x);
}

reel_tensor *reel_cumsum(reel_tensor *x, int axis)
{
    call op = CALL("cumsum", x);
    if (!call_axis(&op, &axis, tensor_rank(x)))
        return NULL;
    return call_result(&op, node_cumsum(tensor_read(x), axis));
}

static reel_tensor *sorted_order(const call *op, reel_tensor *x, int axis, bool descending)
{
    if (!descending)
        return call_result(op, node_argsort(tensor_read(x), axis));
    /* Reversing before and after keeps equal elements in their order. */
    reel_tensor *reversed = call_result(op, node_argsort(tensor_read(reel_flip(x, axis)), axis));
    reel_tensor *last = reel_int(op->tape, reel_size_sub(op->tape, reel_size(x, axis), 1));
    return reel_sub(last, reel_flip(reversed, axis));
}

static reel_sorted in_order(const call *op, reel_tensor *x, int axis, reel_tensor *order)
{
    reel_tensor *values = call_result(op, node_gather(tensor_read(x), axis, tensor_read(order)));
    return (reel_sorted){values, values ? order : NULL};
}

reel_sorted reel_sort(reel_tensor *x, int axis, bool descending)
{
    call op = CALL("sort", x);
    if (!call_axis(&op, &axis, tensor_rank(x)))
        return (reel_sorted){0};
    return in_order(&op, x, axis, sorted_order(&op, x, axis, descending));
}

reel_sorted reel_topk(reel_tensor *x, int axis, int64_t count)
{
    call op = CALL("topk", x);
    size wanted;
    if (!call_axis(&op, &axis, tensor_rank(x)) || !call_size(&op, count, &wanted) ||
        !call_require(&op, size_least(wanted) <= size_most(tensor_shape(x)->sizes[axis]),
                      "axis %d has fewer than %lld elements", axis, (long long)size_least(wanted)))
        return (reel_sorted){0};
    reel_tensor *order =
        tensor_own(reel_slice(sorted_order(&op, x, axis, true), axis, 0, count, 1));
    size length = tensor_shape(x)->sizes[axis];
    if (!size_at_most(wanted, length))
        order = needing(&op, order, size_max(wanted, size_of(1)), size_max(length, size_of(1)),
                        "must hold as many as are asked for");
    return in_order(&op, x, axis, order);
}
