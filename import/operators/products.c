/* Matrix products and their kin, and distances. */
#include "import/operator.h"

/* An outer product is a multiplication, which mixed precision leaves alone. Rotary embeddings make
 * their angles so, and 16 bits cannot hold a position. */
static reel_tensor *product(reel_tensor *a, reel_tensor *b)
{
    bool outer = rank_of(a) > 1 && rank_of(b) > 1 && reel_size(a, -1) == 1 && reel_size(b, -2) == 1;
    return outer ? reel_mul(a, b) : reel_matmul(a, b);
}

reel_tensor *aten_matmul(aten_call *op)
{
    ignore_argument(op, "out_dtype");
    reel_tensor *a = self_arg(op);
    return product(a, tensor_at(op, 1));
}

reel_tensor *aten_inner(aten_call *op)
{
    reel_tensor *a = self_arg(op);
    reel_tensor *b = tensor_at(op, 1);
    if (rank_of(a) == 0 || rank_of(b) == 0)
        return reel_mul(a, b);
    if (rank_of(b) == 1)
        return reel_matmul(a, b);
    reel_shape rows = reel_shape_of(b);
    rows.rank--;
    return reel_unflatten(reel_linear(a, reel_flatten(b, 0, -2)), -1, rows);
}

reel_tensor *aten_linear(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    reel_tensor *weight = tensor_arg(op, "weight");
    reel_tensor *bias = optional_arg(op, "bias");
    if (rank_of(weight) == 2 && rank_of(bias) <= 1)
        return bias ? reel_linear_bias(x, weight, bias) : reel_linear(x, weight);
    reel_tensor *y = rank_of(weight) == 2 ? reel_linear(x, weight) : reel_matmul(x, weight);
    return bias ? reel_cast_like(reel_add(y, bias), y) : y;
}

/* beta self + alpha (a b). The detail is 1 if a batch of products is summed. */
reel_tensor *aten_add_product(aten_call *op)
{
    reel_tensor *addend = self_arg(op);
    reel_tensor *a = tensor_at(op, 1);
    reel_tensor *y = product(a, tensor_at(op, 2));
    reel_tensor *sum = scaled_by_arg(op, op->detail ? reel_squeeze(reel_sum(y, 0), 0) : y, "alpha");
    if (real_arg(op, "beta", 1) != 0)
        sum = reel_add(sum, scaled_by_arg(op, addend, "beta"));
    return reel_cast_like(sum, y);
}

reel_tensor *aten_outer(aten_call *op)
{
    reel_tensor *column = reel_unsqueeze(self_arg(op), 1);
    return reel_mul(column, tensor_at(op, 1));
}

reel_tensor *aten_vecdot(aten_call *op)
{
    reel_tensor *a = self_arg(op);
    reel_tensor *products = reel_mul(a, tensor_at(op, 1));
    int axis = axis_arg(op, "dim", -1, rank_of(products));
    return reel_squeeze(reel_sum(products, axis), axis);
}

reel_tensor *aten_einsum(aten_call *op)
{
    const fx_value *equation = argument_at(op, 0);
    tensors operands = tensors_at(op, 1);
    ignore_argument(op, "path");
    return reel_einsum(equation->string, operands.items, operands.count);
}

reel_tensor *aten_tensordot(aten_call *op)
{
    reel_tensor *operands[] = {self_arg(op), tensor_at(op, 1)};
    reel_shape left = shape_arg(op, "dims_self");
    reel_shape right = shape_arg(op, "dims_other");
    char letters[] = "ijklmnop";
    for (int i = 0; i < right.rank; i++)
        letters[checked_axis(op, right.sizes[i], rank_of(operands[1]))] =
            (char)('a' + checked_axis(op, left.sizes[i], rank_of(operands[0])));
    return reel_einsum(arena_printf(op->recorder->memory, "%.*s,%.*s", rank_of(operands[0]),
                                    "abcdefgh", rank_of(operands[1]), letters),
                       operands, 2);
}

reel_tensor *aten_bilinear(aten_call *op)
{
    reel_tensor *operands[] = {self_arg(op), tensor_at(op, 2), tensor_at(op, 1)};
    reel_tensor *y = reel_einsum("...i,oij,...j->...o", operands, 3);
    reel_tensor *bias = optional_arg(op, "bias");
    return bias ? reel_add(y, bias) : y;
}

/* Three operands, each with some axes put in, are multiplied and summed over some axes. */
reel_tensor *aten_trilinear(aten_call *op)
{
    static const char *const added[] = {"expand1", "expand2", "expand3"};
    ignore_argument(op, "unroll_dim");
    reel_tensor *all = NULL;
    for (int i = 0; i < COUNT_OF(added); i++) {
        reel_tensor *x = tensor_at(op, i);
        int_list axes = ints_arg(op, added[i]);
        FOR_EACH (axis, axes)
            x = reel_unsqueeze(x, checked_axis(op, *axis, rank_of(x) + 1));
        all = i ? reel_mul(all, x) : x;
    }
    reel_axes summed = axes_arg(op, "sumdim", rank_of(all));
    return reduced(reel_sum_over(all, summed), summed, false);
}

/* The last offset may leave some of the `total` out. They join the last group, and are masked. */
static reel_tensor *sizes_from_offsets(reel_tensor *offsets, int64_t total)
{
    reel_tensor *last = reel_slice(offsets, 0, -1, REEL_END, 1);
    reel_tensor *parts[] = {reel_slice(offsets, 0, 0, -1, 1),
                            reel_maximum(last, reel_int(reel_tape_of(offsets), total))};
    reel_tensor *ends = reel_cat(parts, 2, 0);
    return reel_sub(ends, reel_pad(ends, 0, 1, -1, 0));
}

static reel_tensor *up_to_last_offset(reel_tensor *x, int axis, reel_tensor *offsets)
{
    return reel_masked_fill(x, reel_ge(positions_along(x, axis), reel_select(offsets, 0, -1)), 0);
}

static reel_tensor *grouped_product(reel_tensor *a, reel_tensor *b, reel_tensor *offsets)
{
    if (rank_of(b) == 2)
        return reel_grouped_matmul(up_to_last_offset(a, 1, offsets),
                                   up_to_last_offset(b, 0, offsets),
                                   sizes_from_offsets(offsets, reel_size(a, 1)));
    reel_tensor *rows = reel_grouped_matmul(a, b, sizes_from_offsets(offsets, reel_size(a, 0)));
    return up_to_last_offset(rows, 0, offsets);
}

/* The offsets divide the rows of a, the columns of b, or the axis between two matrices. */
reel_tensor *aten_grouped_mm(aten_call *op)
{
    reel_tensor *a = self_arg(op);
    reel_tensor *b = tensor_at(op, 1);
    reel_tensor *offsets = optional_arg(op, "offs");
    ignore_argument(op, "out_dtype");
    if (!offsets)
        return reel_matmul(a, b);
    if (rank_of(a) == 2)
        return grouped_product(a, b, offsets);
    return reel_transpose(
        grouped_product(reel_transpose(b, 0, 1), reel_transpose(a, 1, 2), offsets), 0, 1);
}

reel_tensor *aten_cross(aten_call *op)
{
    reel_tensor *a = self_arg(op);
    reel_tensor *b = tensor_at(op, 1);
    int axis = axis_arg(op, "dim", -1, rank_of(a));
    reel_tensor *forward = reel_mul(a, reel_roll(b, axis, -1));
    return reel_roll(reel_sub(forward, reel_mul(reel_roll(a, axis, -1), b)), axis, -1);
}

static reel_tensor *distance(reel_tensor *difference, double order)
{
    return vector_norm(difference, order, REEL_AXES(-1));
}

reel_tensor *aten_cdist(aten_call *op)
{
    reel_tensor *a = reel_unsqueeze(self_arg(op), -2);
    reel_tensor *b = reel_unsqueeze(tensor_at(op, 1), -3);
    ignore_argument(op, "compute_mode");
    return reel_squeeze(distance(reel_sub(a, b), real_arg(op, "p", 2)), -1);
}

/* The pairs above the diagonal, row by row. Row i ends after (i + 1) (2 n - 2 - i) / 2 of them. */
reel_tensor *aten_pdist(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    int64_t count = fixed_size(op, x, 0);
    reel_tensor *ends = reel_cumsum(reel_flip(reel_arange(op->tape, count), 0), 0);
    reel_tensor *pair = reel_arange(op->tape, count * (count - 1) / 2);
    reel_tensor *first = reel_squeeze(reel_sum(reel_le(ends, reel_unsqueeze(pair, 1)), 1), 1);
    reel_tensor *second = plus_int(reel_sub(pair, reel_index_select(ends, 0, first)), count);
    reel_tensor *from = reel_index_select(x, 0, first);
    reel_tensor *gaps = reel_sub(from, reel_index_select(x, 0, second));
    return reel_squeeze(distance(gaps, real_arg(op, "p", 2)), -1);
}

reel_tensor *aten_pairwise_distance(aten_call *op)
{
    reel_tensor *a = self_arg(op);
    reel_tensor *gaps = reel_add_scalar(reel_sub(a, tensor_at(op, 1)), real_arg(op, "eps", 1e-6));
    reel_tensor *kept = distance(gaps, real_arg(op, "p", 2));
    return bool_arg(op, "keepdim", false) ? kept : reel_squeeze(kept, -1);
}

reel_tensor *cosine_of(reel_tensor *a, reel_tensor *b, int axis, double least_length)
{
    reel_tensor *units[] = {a, b};
    reel_shape both = broadcast_shape(reel_shape_of(a), reel_shape_of(b));
    for (int i = 0; i < 2; i++) {
        reel_tensor *x = reel_expand(units[i], both);
        reel_tensor *length = vector_norm(x, 2, REEL_AXES(axis));
        units[i] = reel_div(x, reel_clamp(length, least_length, INFINITY));
    }
    return reel_squeeze(reel_sum(reel_mul(units[0], units[1]), axis), axis);
}

reel_tensor *aten_cosine_similarity(aten_call *op)
{
    reel_tensor *a = self_arg(op);
    reel_tensor *b = tensor_at(op, 1);
    int axis = axis_arg(op, "dim", 1, broadcast_shape(reel_shape_of(a), reel_shape_of(b)).rank);
    return cosine_of(a, b, axis, real_arg(op, "eps", 1e-8));
}
