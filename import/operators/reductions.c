/* Reductions, running sums and sorting. */
#include "import/operator.h"

static reel_tensor *axis_by_axis(reel_tensor *(*reduce)(reel_tensor *, int), reel_tensor *x,
                                 reel_axes axes)
{
    for (int i = 0; i < axes.count; i++)
        x = reduce(x, axes.axes[i]);
    return x;
}

reel_tensor *product_over(reel_tensor *x, reel_axes axes)
{
    return axis_by_axis(reel_prod, x, axes);
}

reel_tensor *any_over(reel_tensor *x, reel_axes axes)
{
    return axis_by_axis(reel_any, x, axes);
}

reel_tensor *all_over(reel_tensor *x, reel_axes axes)
{
    return axis_by_axis(reel_all, x, axes);
}

reel_tensor *logsumexp_over(reel_tensor *x, reel_axes axes)
{
    return axis_by_axis(reel_logsumexp, x, axes);
}

reel_tensor *count_nonzero_over(reel_tensor *x, reel_axes axes)
{
    return reel_sum_over(reel_ne_scalar(x, 0), axes);
}

reel_tensor *nansum_over(reel_tensor *x, reel_axes axes)
{
    return reel_sum_over(reel_masked_fill(x, reel_isnan(x), 0), axes);
}

reel_tensor *nanmean_over(reel_tensor *x, reel_axes axes)
{
    return reel_div(nansum_over(x, axes), reel_sum_over(reel_eq(x, x), axes));
}

static reel_tensor *as_asked(aten_call *op, reel_tensor *kept, reel_axes axes)
{
    return reduced(kept, axes, bool_arg(op, "keepdim", false));
}

static reel_tensor *self_as_dtype(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    return argument_named(op, "dtype") ? reel_cast(x, result_dtype(op)) : x;
}

reel_tensor *aten_reduce(aten_call *op)
{
    reel_tensor *x = self_as_dtype(op);
    reel_axes axes = axes_arg(op, "dim", rank_of(x));
    return as_asked(op, op->node->row->reduce(x, axes), axes);
}

reel_tensor *aten_aminmax(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    reel_axes axes = axes_arg(op, "dim", rank_of(x));
    give(op, as_asked(op, reel_min_over(x, axes), axes));
    return give(op, as_asked(op, reel_max_over(x, axes), axes));
}

static reel_tensor *position_of_extreme(const aten_call *op, reel_tensor *x, int axis)
{
    x = reel_dtype_of(x) == REEL_BOOL ? reel_cast(x, REEL_I32) : x;
    return op->detail > 0 ? reel_argmax(x, axis) : reel_argmin(x, axis);
}

/* The detail is 1 for the largest, and -1 for the smallest. */
reel_tensor *aten_arg_extreme(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    reel_axes axes = axes_arg(op, "dim", rank_of(x));
    if (axes.count == 1)
        return as_asked(op, position_of_extreme(op, x, axes.axes[0]), axes);
    reel_tensor *position = position_of_extreme(op, reel_flatten(x, 0, -1), 0);
    return as_asked(op, along_axis(position, 0, rank_of(x)), axes);
}

static reel_tensor *give_picked(aten_call *op, reel_tensor *x, int axis, reel_tensor *position)
{
    give(op, as_asked(op, reel_gather(x, axis, position), REEL_AXES(axis)));
    return give(op, as_asked(op, position, REEL_AXES(axis)));
}

/* Unlike amax, it gives the whole gradient to the element that it names. */
reel_tensor *aten_extreme(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    int axis = axis_arg(op, "dim", 0, rank_of(x));
    return give_picked(op, x, axis, position_of_extreme(op, x, axis));
}

/* kthvalue, and the median, which is the lower of the middle two. */
reel_tensor *aten_kthvalue(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    if (op->node->results.count == 1)
        x = reel_flatten(x, 0, -1);
    int axis = axis_arg(op, "dim", -1, rank_of(x));
    int64_t middle = reel_size_div(op->tape, reel_size_add(op->tape, reel_size(x, axis), 1), 2);
    int64_t place = reel_size_sub(op->tape, int_arg(op, "k", middle), 1);
    reel_tensor *position = reel_select(reel_sort(x, axis, false).indices, axis, place);
    return give_picked(op, x, axis, reel_unsqueeze(position, axis));
}

/* The detail is 1 for the deviation. The mean is a second result, for those that have one. */
reel_tensor *aten_variance(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    reel_axes axes = axes_arg(op, "dim", rank_of(x));
    double correction = real_arg(op, "correction", bool_arg(op, "unbiased", true));
    int64_t count = 1;
    for (int i = 0; i < axes.count; i++)
        count = reel_size_mul(op->tape, count, reel_size(x, axes.axes[i]));
    reel_tensor *wide = widened(x);
    reel_tensor *mean = reel_mean_over(wide, axes);
    reel_tensor *squares = reel_sum_over(reel_square(reel_sub(wide, mean)), axes);
    reel_tensor *freedom =
        reel_sub_scalar(reel_cast_like(reel_int(op->tape, count), wide), correction);
    reel_tensor *spread = reel_div(squares, reel_clamp(freedom, 0, INFINITY));
    give(op, as_asked(op, op->detail ? safe_root(spread, 2) : spread, axes));
    return give(op, as_asked(op, mean, axes));
}

reel_tensor *safe_root(reel_tensor *x, double order)
{
    reel_tensor *zero = reel_eq_scalar(x, 0);
    return reel_masked_fill(reel_pow_scalar(reel_masked_fill(x, zero, 1), 1 / order), zero, 0);
}

reel_tensor *vector_norm(reel_tensor *x, double order, reel_axes axes)
{
    x = widened(x);
    if (order == 0)
        return count_nonzero_over(x, axes);
    if (isinf(order))
        return (order > 0 ? reel_max_over : reel_min_over)(reel_abs(x), axes);
    if (order == 1)
        return reel_sum_over(reel_abs(x), axes);
    reel_tensor *powers = reel_pow_scalar(order == 2 ? x : reel_abs(x), order);
    return safe_root(reel_sum_over(powers, axes), order);
}

/* The detail is 1 where two axes would mean the norm of a matrix. */
reel_tensor *aten_norm(aten_call *op)
{
    reel_tensor *x = self_as_dtype(op);
    reel_axes axes = axes_arg(op, "dim", rank_of(x));
    bool plain = string_is(op, "ord", "fro");
    if (op->detail && axes.count > 1 && argument_named(op, "ord") && !plain)
        call_refuse(op, "of the norms of a matrix, reel has only Frobenius's");
    double order = plain ? 2 : real_arg(op, "ord", real_arg(op, "p", 2));
    return as_asked(op, vector_norm(x, order, axes), axes);
}

reel_tensor *aten_cumsum(aten_call *op)
{
    reel_tensor *x = self_as_dtype(op);
    return reel_cumsum(x, axis_arg(op, "dim", 0, rank_of(x)));
}

/* Any running combination, by doubling: each round takes in the element twice as far back. */
reel_tensor *aten_scan(aten_call *op)
{
    reel_tensor *x = self_as_dtype(op);
    int axis = axis_arg(op, "dim", 0, rank_of(x));
    reel_tensor *positions = positions_along(x, axis);
    int64_t longest = reel_size_most(op->tape, reel_size(x, axis));
    for (int64_t back = 1; back < longest; back *= 2) {
        reel_tensor *combined = op->node->row->binary(x, reel_roll(x, axis, back));
        x = reel_where(reel_lt_scalar(positions, (double)back), x, combined);
    }
    return x;
}

static reel_sorted sorted_self(aten_call *op, bool descending)
{
    reel_tensor *x = self_with_axis(op);
    ignore_argument(op, "stable");
    return reel_sort(x, axis_arg(op, "dim", -1, rank_of(x)), descending);
}

reel_tensor *aten_sort(aten_call *op)
{
    reel_sorted sorted = sorted_self(op, bool_arg(op, "descending", false));
    give(op, sorted.values);
    return give(op, sorted.indices);
}

reel_tensor *aten_argsort(aten_call *op)
{
    return sorted_self(op, bool_arg(op, "descending", false)).indices;
}

reel_tensor *aten_topk(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    int axis = axis_arg(op, "dim", -1, rank_of(x));
    int64_t count = int_arg(op, "k", 1);
    ignore_argument(op, "sorted");
    reel_tensor *positions = bool_arg(op, "largest", true)
                                 ? reel_topk(x, axis, count).indices
                                 : reel_slice(reel_sort(x, axis, false).indices, axis, 0, count, 1);
    give(op, reel_gather(x, axis, positions));
    return give(op, positions);
}
