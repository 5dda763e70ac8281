/* Copies of tensors in another arrangement. */
#include "import/operator.h"

/* PyTorch lets a vector of no elements join anything. */
static reel_tensor *join(aten_call *op, tensors parts, int64_t axis)
{
    int count = 0;
    FOR_EACH (part, parts)
        if (rank_of(*part) != 1 || reel_size(*part, 0) != 0)
            parts.items[count++] = *part;
    return reel_cat(parts.items, count ? count : 1,
                    checked_axis(op, axis, rank_of(parts.items[0])));
}

reel_tensor *aten_cat(aten_call *op)
{
    return join(op, tensors_at(op, 0), int_arg(op, "dim", 0));
}

reel_tensor *aten_stack(aten_call *op)
{
    tensors parts = tensors_at(op, 0);
    return reel_stack(parts.items, parts.count,
                      axis_arg(op, "dim", 0, rank_of(parts.items[0]) + 1));
}

/* vstack and hstack, whose detail is the axis that they join in a matrix. */
reel_tensor *aten_stack_as_matrices(aten_call *op)
{
    tensors parts = tensors_at(op, 0);
    FOR_EACH (part, parts)
        for (int rank = rank_of(*part); rank < 2 - op->detail; rank++)
            *part = reel_unsqueeze(*part, 0);
    return join(op, parts, rank_of(parts.items[0]) > 1 ? op->detail : 0);
}

reel_tensor *aten_broadcast_tensors(aten_call *op)
{
    tensors parts = tensors_at(op, 0);
    reel_shape shape = REEL_SCALAR;
    FOR_EACH (part, parts)
        shape = broadcast_shape(shape, reel_shape_of(*part));
    FOR_EACH (part, parts)
        give(op, reel_expand(*part, shape));
    return NULL;
}

reel_tensor *aten_meshgrid(aten_call *op)
{
    tensors lines = tensors_at(op, 0);
    bool swapped = string_is(op, "indexing", "xy") && lines.count > 1;
    reel_shape shape = REEL_SCALAR;
    for (int i = 0; i < lines.count; i++) {
        lines.items[i] = along_axis(lines.items[i], swapped && i < 2 ? 1 - i : i, lines.count);
        shape = broadcast_shape(shape, reel_shape_of(lines.items[i]));
    }
    FOR_EACH (line, lines)
        give(op, reel_expand(*line, shape));
    return NULL;
}

/* Each axis in turn gets a new one before it, which is expanded and merged into it. */
reel_tensor *aten_repeat(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    reel_shape repeats = shape_arg(op, argument_named(op, "dims") ? "dims" : "repeats");
    for (int rank = rank_of(x); rank < repeats.rank; rank++)
        x = reel_unsqueeze(x, 0);
    for (int i = 0; i < repeats.rank && x; i++) {
        int axis = rank_of(x) - repeats.rank + i;
        if (repeats.sizes[i] == 1)
            continue;
        x = reel_unsqueeze(x, axis);
        x = reel_expand(x, with_size(reel_shape_of(x), axis, repeats.sizes[i]));
        x = reel_flatten(x, axis, axis + 1);
    }
    return x;
}

/* For each of `total` places, the number of the run that it lies in. */
static reel_tensor *run_numbers(reel_tensor *lengths, int64_t total)
{
    reel_tensor *places = reel_unsqueeze(reel_arange(reel_tape_of(lengths), total), 1);
    return reel_squeeze(reel_sum(reel_le(reel_cumsum(lengths, 0), places), 1), 1);
}

reel_tensor *aten_repeat_interleave(aten_call *op)
{
    const fx_value *repeats = argument_named(op, "repeats");
    if (!repeats || (repeats->kind == FX_TENSOR && !argument_named(op, "output_size")))
        call_refuse(op, "its size depends on a tensor's values; give it an output_size");
    int64_t total = int_arg(op, "output_size", 0);
    if (!argument_named(op, "self"))
        return run_numbers(repeats->tensor, total);
    reel_tensor *x = argument_named(op, "dim") ? self_arg(op) : reel_flatten(self_arg(op), 0, -1);
    int axis = axis_arg(op, "dim", 0, rank_of(x));
    if (repeats->kind != FX_TENSOR)
        return reel_repeat_interleave(x, axis, value_int(op, repeats));
    reel_tensor *lengths = reel_expand(repeats->tensor, REEL_SHAPE(reel_size(x, axis)));
    return reel_index_select(x, axis, run_numbers(lengths, total));
}

reel_tensor *aten_flip(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    int_list axes = ints_arg(op, "dims");
    FOR_EACH (axis, axes)
        x = reel_flip(x, checked_axis(op, *axis, rank_of(x)));
    return x;
}

reel_tensor *aten_roll(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    reel_shape shifts = shape_arg(op, "shifts");
    reel_shape axes = shape_arg(op, "dims");
    if (axes.rank == 0)
        return reel_reshape(reel_roll(reel_flatten(x, 0, -1), 0, shifts.sizes[0]),
                            reel_shape_of(x));
    for (int i = 0; i < axes.rank; i++)
        x = reel_roll(x, checked_axis(op, axes.sizes[i], rank_of(x)), shifts.sizes[i]);
    return x;
}

reel_tensor *aten_rot90(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    reel_axes plane =
        argument_named(op, "dims") ? axes_arg(op, "dims", rank_of(x)) : REEL_AXES(0, 1);
    for (int64_t turns = (fixed_arg(op, "k", 1) % 4 + 4) % 4; turns > 0; turns--)
        x = reel_transpose(reel_flip(x, plane.axes[1]), plane.axes[0], plane.axes[1]);
    return x;
}

/* The detail is 1 for the upper triangle. */
reel_tensor *aten_triangle(aten_call *op)
{
    return (op->detail ? reel_triu : reel_tril)(self_arg(op), int_arg(op, "diagonal", 0));
}

reel_tensor *aten_fill_diagonal(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    if (rank_of(x) != 2 || bool_arg(op, "wrap", false))
        call_refuse(op, "reel fills only the one diagonal of a matrix");
    return reel_where(reel_eq(positions_along(x, 0), positions_along(x, 1)),
                      fill_value(op, argument_at(op, 1)), x);
}

/* The last axis of `lines` becomes a diagonal of two new last axes. */
static reel_tensor *diagonal_matrices(reel_tensor *lines, int64_t offset)
{
    reel_tensor *line = reel_arange(reel_tape_of(lines), reel_size(lines, -1));
    reel_tensor *square =
        reel_masked_fill(reel_unsqueeze(lines, -1), reel_ne(reel_unsqueeze(line, 1), line), 0);
    int64_t above = offset > 0 ? offset : 0;
    return reel_pad(reel_pad(square, -1, above, above - offset, 0), -2, above - offset, above, 0);
}

reel_tensor *aten_diag_embed(aten_call *op)
{
    reel_tensor *x = diagonal_matrices(self_arg(op), fixed_arg(op, "offset", 0));
    int rows = axis_arg(op, "dim1", -2, rank_of(x));
    int columns = axis_arg(op, "dim2", -1, rank_of(x));
    if (rows > columns)
        return move_axis(move_axis(reel_transpose(x, -2, -1), -2, columns), -1, rows);
    return move_axis(move_axis(x, -2, rows), -1, columns);
}

reel_tensor *aten_diag(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    int64_t offset = fixed_arg(op, "diagonal", 0);
    return rank_of(x) == 1 ? diagonal_matrices(x, offset) : diagonal_of(op, x, offset, 0, 1);
}

reel_tensor *aten_trace(aten_call *op)
{
    return reel_sum_all(diagonal_of(op, self_arg(op), 0, 0, 1));
}

/* The amounts come in pairs, from the last axis on. The detail is the mode, if the name says it. */
reel_tensor *aten_pad(aten_call *op)
{
    static const char *const modes[] = {[REEL_PAD_REFLECT] = "reflect",
                                        [REEL_PAD_REPLICATE] = "replicate",
                                        [REEL_PAD_CIRCULAR] = "circular"};
    reel_pad_mode mode = (reel_pad_mode)op->detail;
    for (int i = REEL_PAD_REFLECT; i < COUNT_OF(modes); i++)
        mode = string_is(op, "mode", modes[i]) ? (reel_pad_mode)i : mode;
    reel_tensor *x = self_arg(op);
    int_list amounts = ints_arg(op, argument_named(op, "pad") ? "pad" : "padding");
    double value = real_arg(op, "value", 0);
    for (int i = 0; i + 1 < amounts.count; i += 2) {
        int64_t before = amounts.items[i];
        int64_t after = amounts.items[i + 1];
        if (before || after)
            x = mode == REEL_PAD_ZEROS ? reel_pad(x, -1 - i / 2, before, after, value)
                                       : reel_pad_with(x, -1 - i / 2, before, after, mode);
    }
    return x;
}

/* [..., c, r, r, h, w] to [..., c, h, r, w, r]. */
reel_tensor *aten_pixel_shuffle(aten_call *op)
{
    int64_t factor = fixed_arg(op, "upscale_factor", 1);
    reel_tensor *x = reel_unflatten(self_arg(op), -3, REEL_SHAPE(-1, factor, factor));
    x = move_axis(move_axis(x, -3, -1), -4, -3);
    return reel_flatten(reel_flatten(x, -2, -1), -3, -2);
}

reel_tensor *aten_pixel_unshuffle(aten_call *op)
{
    reel_shape split = REEL_SHAPE(-1, fixed_arg(op, "downscale_factor", 1));
    reel_tensor *x = reel_unflatten(reel_unflatten(self_arg(op), -2, split), -1, split);
    return reel_flatten(move_axis(move_axis(x, -3, -4), -1, -3), -5, -3);
}

reel_tensor *aten_channel_shuffle(aten_call *op)
{
    reel_tensor *x = reel_unflatten(self_arg(op), 1, REEL_SHAPE(fixed_arg(op, "groups", 1), -1));
    return reel_flatten(reel_transpose(x, 1, 2), 1, 2);
}

/* A run without gaps is joined between what lies before and after it, which needs no scatter. */
static reel_tensor *replace_slice(reel_tensor *x, reel_tensor *source, int axis, int64_t start,
                                  int64_t end, int64_t step)
{
    int64_t length = reel_size(x, axis);
    if (step != 1 || size_is_token(reel_tape_of(x), length)) {
        reel_tensor *copy = reel_clone(x);
        reel_copy_(reel_slice(copy, axis, start, end, step), source);
        return copy;
    }
    reel_tensor *before = reel_slice(x, axis, 0, start, 1);
    int64_t rest = reel_size_add(reel_tape_of(x), reel_size(before, axis), reel_size(source, axis));
    reel_tensor *parts[] = {before, source, reel_slice(x, axis, rest, REEL_END, 1)};
    return reel_cat(parts, COUNT_OF(parts), axis);
}

reel_tensor *aten_slice_scatter(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    return replace_slice(x, tensor_arg(op, "src"), axis_arg(op, "dim", 0, rank_of(x)),
                         int_arg(op, "start", 0), int_arg(op, "end", REEL_END),
                         fixed_arg(op, "step", 1));
}

reel_tensor *aten_select_scatter(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    int axis = axis_arg(op, "dim", 0, rank_of(x));
    int64_t index = int_arg(op, "index", 0);
    index = index < 0 ? reel_size_add(op->tape, reel_size(x, axis), index) : index;
    reel_tensor *here = reel_eq(positions_along(x, axis), reel_int(op->tape, index));
    return reel_where(here, reel_unsqueeze(tensor_arg(op, "src"), axis), x);
}

reel_tensor *aten_diff(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    int axis = axis_arg(op, "dim", -1, rank_of(x));
    reel_tensor *before = optional_arg(op, "prepend");
    reel_tensor *after = optional_arg(op, "append");
    x = before ? reel_cat((reel_tensor *[]){before, x}, 2, axis) : x;
    x = after ? reel_cat((reel_tensor *[]){x, after}, 2, axis) : x;
    for (int64_t times = fixed_arg(op, "n", 1); x && times > 0; times--) {
        reel_tensor *later = reel_slice(x, axis, 1, REEL_END, 1);
        x = (reel_dtype_of(x) == REEL_BOOL ? reel_ne : reel_sub)(later,
                                                                 reel_slice(x, axis, 0, -1, 1));
    }
    return x;
}
