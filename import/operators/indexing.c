/* Reading and writing at positions that tensors give. */
#include "import/operator.h"

static reel_tensor *from_either_end(reel_tensor *index, int64_t size)
{
    return reel_where(reel_lt_scalar(index, 0), plus_int(index, size), index);
}

/* x[:, i, :, j]: x with its indexed axes moved to the front, and where the indices' axes belong in
 * the result, which is in their place if they were neighbours and otherwise first. */
typedef struct {
    reel_tensor *x;
    reel_axes order;
    reel_tensor *indices[REEL_MAX_RANK];
    int count, place;
    reel_shape shape; /* that the indices broadcast to */
} selection;

static selection select_by(aten_call *op, reel_tensor *x, tensors indices)
{
    selection chosen = {.order.count = rank_of(x)};
    if (indices.count > rank_of(x))
        call_refuse(op, "it has more indices than axes");
    for (int axis = 0; axis < indices.count; axis++) {
        reel_tensor *index = indices.items[axis];
        if (!index)
            continue;
        if (reel_dtype_of(index) == REEL_BOOL)
            call_refuse(op, "indexing by a mask gives a size that depends on a tensor's values");
        chosen.order.axes[chosen.count] = axis;
        chosen.indices[chosen.count++] = from_either_end(index, reel_size(x, axis));
        chosen.shape = broadcast_shape(chosen.shape, reel_shape_of(index));
    }
    if (chosen.count == 0)
        call_refuse(op, "it has no index");
    int first = chosen.order.axes[0];
    chosen.place = chosen.order.axes[chosen.count - 1] - first == chosen.count - 1 ? first : 0;
    for (int axis = 0, next = chosen.count; axis < rank_of(x); axis++)
        if (axis >= indices.count || !indices.items[axis])
            chosen.order.axes[next++] = axis;
    chosen.x = reel_permute(x, chosen.order);
    return chosen;
}

/* Positions along the indexed axes, taken as one. Reading them checks each index against its own
 * axis. */
static reel_tensor *flat_indices(const selection *chosen)
{
    reel_tape *tape = reel_tape_of(chosen->x);
    reel_shape indexed = reel_shape_of(chosen->x);
    indexed.rank = chosen->count;
    reel_tensor *numbers = reel_arange(tape, sizes_product(tape, indexed, 0, chosen->count));
    return reel_index(reel_reshape(numbers, indexed), chosen->indices, chosen->count);
}

/* Neighbouring axes are read where they are, so that the gradient lies as x does. */
static reel_tensor *read_selection(reel_tensor *x, const selection *chosen)
{
    if (chosen->count == 1)
        return reel_index_select(x, chosen->place, chosen->indices[0]);
    if (chosen->place == 0)
        return reel_index(chosen->x, chosen->indices, chosen->count);
    x = reel_flatten(x, chosen->place, chosen->place + chosen->count - 1);
    return reel_index_select(x, chosen->place, flat_indices(chosen));
}

reel_tensor *aten_index(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    selection chosen = select_by(op, x, tensors_at(op, 1));
    return read_selection(x, &chosen);
}

/* x[..., mask] = value, where the value is the same for every position of the mask. */
static reel_tensor *put_by_mask(aten_call *op, reel_tensor *x, tensors indices, reel_tensor *values)
{
    reel_tensor *mask = indices.items[indices.count - 1];
    int later_axes = rank_of(x) - (indices.count - 1) - rank_of(mask);
    for (int i = 0; i < indices.count - 1; i++)
        if (indices.items[i])
            call_refuse(op, "reel cannot index by a mask and by something else at once");
    while (rank_of(values) > (later_axes > 0 ? later_axes : 0) && reel_size(values, 0) == 1)
        values = reel_squeeze(values, 0);
    if (rank_of(values) > later_axes)
        call_refuse(op, "writing several values through a mask needs masked_scatter");
    for (int i = 0; i < later_axes; i++)
        mask = reel_unsqueeze(mask, -1);
    return reel_where(mask, bool_arg(op, "accumulate", false) ? reel_add(x, values) : values, x);
}

/* The indexed axes become one, along which whole rows are scattered. */
static reel_tensor *put(reel_tensor *x, const selection *chosen, reel_tensor *values, bool adds)
{
    reel_shape sizes = reel_shape_of(chosen->x);
    reel_shape target = reel_shape_of(read_selection(x, chosen));
    while (rank_of(values) > target.rank)
        values = reel_squeeze(values, 0);
    values = reel_expand(values, target);
    for (int i = chosen->place - 1; i >= 0; i--)
        values = move_axis(values, i, chosen->shape.rank + i);

    reel_tensor *flat = reel_flatten(chosen->x, 0, chosen->count - 1);
    reel_tensor *rows = reel_flatten(flat_indices(chosen), 0, -1);
    reel_shape written = with_size(reel_shape_of(flat), 0, reel_size(rows, 0));
    rows = reel_expand(along_axis(rows, 0, written.rank), written);
    flat = (adds ? reel_scatter_add : reel_scatter)(flat, 0, rows, reel_reshape(values, written));
    reel_axes back = chosen->order;
    for (int axis = 0; axis < back.count; axis++)
        back.axes[chosen->order.axes[axis]] = axis;
    return reel_permute(reel_reshape(flat, sizes), back);
}

reel_tensor *aten_index_put(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    tensors indices = tensors_at(op, 1);
    reel_tensor *values = reel_cast_like(tensor_arg(op, "values"), x);
    while (indices.count > 1 && !indices.items[indices.count - 1])
        indices.count--;
    if (reel_dtype_of(indices.items[indices.count - 1]) == REEL_BOOL)
        return put_by_mask(op, x, indices, values);
    selection chosen = select_by(op, x, indices);
    return put(x, &chosen, values, bool_arg(op, "accumulate", false));
}

reel_tensor *aten_index_select(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    int axis = axis_arg(op, "dim", 0, rank_of(x));
    return reel_index_select(x, axis, reel_flatten(tensor_arg(op, "index"), 0, -1));
}

reel_tensor *aten_index_add(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    reel_tensor *index = tensor_arg(op, "index");
    reel_tensor *source = scaled_by_arg(op, tensor_arg(op, "source"), "alpha");
    return reel_index_add(x, axis_arg(op, "dim", 0, rank_of(x)), index, source);
}

/* index_copy and index_fill. */
reel_tensor *aten_index_copy(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    int axis = axis_arg(op, "dim", 0, rank_of(x));
    reel_tensor *index = reel_flatten(tensor_arg(op, "index"), 0, -1);
    index = from_either_end(index, reel_size(x, axis));
    reel_shape written = with_size(reel_shape_of(x), axis, reel_size(index, 0));
    index = reel_expand(along_axis(index, axis, written.rank), written);
    return reel_scatter(x, axis, index, reel_expand(tensor_at(op, 3), written));
}

reel_tensor *aten_gather(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    reel_tensor *index = tensor_arg(op, "index");
    return reel_gather(x, axis_arg(op, "dim", 0, rank_of(x)),
                       rank_of(index) ? index : reel_unsqueeze(index, 0));
}

reel_tensor *aten_take(aten_call *op)
{
    reel_tensor *flat = reel_flatten(self_arg(op), 0, -1);
    return reel_index_select(flat, 0, from_either_end(tensor_at(op, 1), reel_size(flat, 0)));
}

reel_tensor *aten_take_along_dim(aten_call *op)
{
    if (!argument_named(op, "dim"))
        return reel_flatten(aten_take(op), 0, -1);
    reel_tensor *x = self_arg(op);
    int axis = axis_arg(op, "dim", 0, rank_of(x));
    reel_tensor *index = from_either_end(tensor_at(op, 1), reel_size(x, axis));
    reel_shape both = broadcast_shape(reel_shape_of(x), reel_shape_of(index));
    x = reel_expand(x, with_size(both, axis, reel_size(x, axis)));
    return reel_gather(x, axis, reel_expand(index, with_size(both, axis, reel_size(index, axis))));
}

/* Every source element is compared with every place along the axis, inside one reduction. */
static reel_tensor *scatter_by_comparing(aten_call *op, reel_tensor *x, int axis,
                                         reel_tensor *index, reel_tensor *source, bool with_self)
{
    for (int other = 0; other < rank_of(index); other++)
        source = reel_slice(source, other, 0, reel_size(index, other), 1);
    reel_tensor *places = reel_unsqueeze(positions_along(x, axis), axis + 1);
    reel_tensor *missed = reel_ne(reel_unsqueeze(index, axis), places);
    reel_tensor *offered = reel_expand(reel_unsqueeze(source, axis), reel_shape_of(missed));
    reel_tensor *own = reel_unsqueeze(x, axis + 1);
    reel_tensor *left_out = with_self ? reel_full(op->tape, REEL_BOOL, REEL_SCALAR, 0)
                                      : reel_logical_not(reel_all(missed, axis + 1));
    left_out = reel_expand(left_out, reel_shape_of(own));
    reel_tensor *all = reel_cat((reel_tensor *[]){own, offered}, 2, axis + 1);
    missed = reel_cat((reel_tensor *[]){left_out, missed}, 2, axis + 1);
    double beyond = dtype_is_real(reel_dtype_of(x)) ? INFINITY : INT32_MAX;
    beyond = reel_dtype_of(x) == REEL_I64 ? 0x1p62 : beyond;
    if (string_is(op, "reduce", "amax"))
        all = reel_max(reel_masked_fill(all, missed, -beyond), axis + 1);
    else if (string_is(op, "reduce", "amin"))
        all = reel_min(reel_masked_fill(all, missed, beyond), axis + 1);
    else
        all = reel_prod(reel_masked_fill(all, missed, 1), axis + 1);
    return reel_squeeze(all, axis + 1);
}

/* The detail is 1 for scatter_add. */
reel_tensor *aten_scatter(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    int axis = axis_arg(op, "dim", 0, rank_of(x));
    reel_tensor *index = tensor_arg(op, "index");
    reel_tensor *source = reel_cast_like(tensor_at(op, 3), x);
    source = rank_of(source) ? source : reel_expand(source, reel_shape_of(index));
    bool with_self = bool_arg(op, "include_self", true);
    bool mean = string_is(op, "reduce", "mean");
    if (!argument_named(op, "reduce"))
        return (op->detail ? reel_scatter_add : reel_scatter)(x, axis, index, source);
    if (!mean && !string_is(op, "reduce", "add") && !string_is(op, "reduce", "sum"))
        return scatter_by_comparing(op, x, axis, index, source, with_self);
    reel_tensor *counts = reel_scatter_add(reel_zeros(op->tape, REEL_I64, reel_shape_of(x)), axis,
                                           index, reel_int(op->tape, 1));
    x = with_self ? x : reel_masked_fill(x, reel_gt_scalar(counts, 0), 0);
    reel_tensor *sums = reel_scatter_add(x, axis, index, source);
    counts = reel_maximum(plus_int(counts, with_self), reel_int(op->tape, 1));
    return mean ? (dtype_is_real(reel_dtype_of(x)) ? reel_div : reel_floor_divide)(sums, counts)
                : sums;
}

reel_tensor *aten_masked_scatter(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    reel_tensor *mask = tensor_arg(op, "mask");
    reel_shape shape = broadcast_shape(reel_shape_of(x), reel_shape_of(mask));
    reel_tensor *flat = reel_flatten(reel_expand(mask, shape), 0, -1);
    reel_tensor *next = reel_maximum(plus_int(reel_cumsum(flat, 0), -1), reel_int(op->tape, 0));
    reel_tensor *values = reel_index_select(reel_flatten(tensor_arg(op, "source"), 0, -1), 0, next);
    return reel_where(mask, reel_reshape(values, shape), x);
}

reel_tensor *aten_embedding(aten_call *op)
{
    reel_tensor *weight = self_arg(op);
    reel_tensor *indices = tensor_arg(op, "indices");
    int64_t padding = fixed_arg(op, "padding_idx", -1);
    if (bool_arg(op, "scale_grad_by_freq", false))
        call_refuse(op, "reel lacks scale_grad_by_freq");
    return padding < 0 ? reel_embedding(indices, weight)
                       : reel_embedding_padded(indices, weight, padding);
}

/* Bag i has the rows from offsets[i] on. Those after a last offset go to a spare bag. */
static reel_tensor *bag_sums(aten_call *op, reel_tensor *rows)
{
    reel_tensor *offsets = tensor_arg(op, "offsets");
    const int64_t bags = reel_size(offsets, 0), count = reel_size(rows, 0);
    /* PyTorch gives a matrix of indices as bags of equal length, which need no scatter. */
    const int64_t length = argument_named(op, "offsets")->spacing;
    if (length > 0 && reel_size_mul(op->tape, bags, length) == count)
        return reel_squeeze(reel_sum(reel_unflatten(rows, 0, REEL_SHAPE(bags, length)), 1), 1);
    reel_tensor *starts = reel_zeros(op->tape, REEL_I64, REEL_SHAPE(count));
    starts = reel_index_add(reel_pad(starts, 0, 0, 1, 0), 0, offsets, reel_int(op->tape, 1));
    reel_tensor *bag = plus_int(reel_slice(reel_cumsum(starts, 0), 0, 0, -1, 1), -1);
    const reel_shape sums = with_size(reel_shape_of(rows), 0, bags);
    return reel_index_add(reel_zeros(op->tape, reel_dtype_of(rows), sums), 0, bag, rows);
}

reel_tensor *aten_embedding_bag(aten_call *op)
{
    enum { SUM, MEAN };
    int64_t mode = fixed_arg(op, "mode", SUM);
    if (bool_arg(op, "scale_grad_by_freq", false) || (mode != SUM && mode != MEAN))
        call_refuse(op, "reel has only plain sums and means of bags");
    reel_tensor *indices = tensor_arg(op, "indices");
    reel_tensor *rows = reel_embedding(indices, self_arg(op));
    const int64_t padding = fixed_arg(op, "padding_idx", -1);
    reel_tensor *counted = reel_unsqueeze(reel_ne(indices, reel_int(op->tape, padding)), 1);
    if (padding >= 0)
        rows = reel_mul(rows, reel_cast_like(counted, rows));
    reel_tensor *weights = optional_arg(op, "per_sample_weights");
    reel_tensor *sums = bag_sums(op, weights ? reel_mul(rows, reel_unsqueeze(weights, 1)) : rows);
    if (mode == MEAN)
        sums = reel_div(sums, reel_clamp(bag_sums(op, reel_cast(counted, REEL_F32)), 1, INFINITY));
    return bool_arg(op, "include_last_offset", false) ? reel_slice(sums, 0, 0, -1, 1) : sums;
}

/* How many of the sorted values come before each of x's. The detail is x's position. */
reel_tensor *aten_searchsorted(aten_call *op)
{
    reel_tensor *x = reel_unsqueeze(tensor_at(op, op->detail), -1);
    reel_tensor *sorted = tensor_at(op, 1 - op->detail);
    ignore_argument(op, "out_int32");
    ignore_argument(op, "sorter");
    bool right = string_is(op, "side", "right");
    right |= bool_arg(op, "right", false);
    sorted = rank_of(sorted) > 1 ? reel_unsqueeze(sorted, -2) : sorted;
    return reel_squeeze(reel_sum((right ? reel_le : reel_lt)(sorted, x), -1), -1);
}

reel_tensor *aten_isin(aten_call *op)
{
    ignore_argument(op, "assume_unique");
    reel_tensor *x = reel_unsqueeze(self_arg(op), -1);
    reel_tensor *found = reel_any(reel_eq(x, reel_flatten(tensor_at(op, 1), 0, -1)), -1);
    return reel_squeeze(bool_arg(op, "invert", false) ? reel_logical_not(found) : found, -1);
}

reel_tensor *aten_histc(aten_call *op)
{
    reel_tensor *x = widened(reel_flatten(self_arg(op), 0, -1));
    int64_t bins = fixed_arg(op, "bins", 100);
    double low = real_arg(op, "min", 0);
    double high = real_arg(op, "max", 0);
    if (!(low < high))
        call_refuse(op, "reel needs the range of a histogram to be given");
    reel_tensor *inside = reel_logical_and(reel_ge_scalar(x, low), reel_le_scalar(x, high));
    reel_tensor *place = reel_div_scalar(times_int(reel_sub_scalar(x, low), bins), high - low);
    reel_tensor *bin = reel_cast(reel_clamp(place, 0, (double)bins - 1), REEL_I64);
    return reel_index_add(reel_zeros(op->tape, REEL_I64, REEL_SHAPE(bins)), 0, bin, inside);
}
