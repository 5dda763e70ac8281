/* Operators whose results may share their operand's storage, and the conversions among them. */
#include "import/operator.h"

reel_tensor *aten_alias(aten_call *op)
{
    return self_arg(op);
}

reel_tensor *aten_detach(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    if (op->node->copies)
        return reel_detach(x);
    return give_value(op, (fx_value){.kind = FX_TENSOR, .tensor = x, .detached = true});
}

/* Where PyTorch copies, it makes a tensor contiguous that was not. Only a write can tell a copy
 * from a view, and not even that if nothing else reads the storage. */
static reel_tensor *view_or_copy(aten_call *op, reel_tensor *view)
{
    const fx_slot *result = result_slot(op);
    if (!fx_is_contiguous(self_type(op)) && fx_is_contiguous(result->type))
        return reel_clone(view);
    return result->written && result->only_view ? reel_clone(view) : view;
}

reel_tensor *aten_contiguous(aten_call *op)
{
    return view_or_copy(op, self_arg(op));
}

/* A conversion to the same dtype gives its operand, unless nobody could tell. Otherwise it must be
 * recorded, since under mixed precision it may change something. */
reel_tensor *aten_to(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    reel_tensor *other = optional_arg(op, "other");
    const fx_slot *result = result_slot(op);
    bool same = !bool_arg(op, "copy", false) && self_type(op)->dtype == result->type->dtype &&
                self_type(op)->is_short == result->type->is_short;
    if (same && (result->written || op->recorder->no_grad || !dtype_is_real(result->type->dtype)))
        return x;
    if (other && reel_dtype_of(other) == result->type->dtype)
        return reel_cast_like(x, other);
    /* PyTorch wraps a real that is too large for a byte, where a cast would saturate. */
    if (dtype_is_real(reel_dtype_of(x)) &&
        (result->type->dtype == REEL_U8 || result->type->dtype == REEL_I8))
        x = reel_cast(x, REEL_I32);
    return wrapped_to(reel_cast(x, result->type->dtype), result->type);
}

reel_tensor *aten_to_copy(aten_call *op)
{
    return reel_cast(self_arg(op), result_dtype(op));
}

reel_tensor *aten_copy(aten_call *op)
{
    reel_shape shape = reel_shape_of(self_arg(op));
    reel_tensor *source = tensor_arg(op, "src");
    while (rank_of(source) > shape.rank)
        source = reel_squeeze(source, 0);
    return reel_expand(source, shape);
}

/* The second argument is a list of sizes, or a tensor whose shape is meant. */
static reel_shape target_shape(aten_call *op)
{
    const fx_value *target = argument_at(op, 1);
    if (target->kind == FX_TENSOR)
        return reel_shape_of(target->tensor);
    if (target->kind != FX_LIST)
        call_refuse(op, "reel cannot read one dtype's bits as another's");
    return shape_arg(op, op->node->arguments.items[1].name);
}

reel_tensor *aten_reshape(aten_call *op)
{
    if (self_type(op)->dtype != result_dtype(op)) /* the overload view.dtype */
        return reel_bitcast(self_arg(op), result_dtype(op));
    return view_or_copy(op, reel_reshape(self_arg(op), target_shape(op)));
}

reel_tensor *aten_expand(aten_call *op)
{
    return reel_expand(self_arg(op), target_shape(op));
}

reel_tensor *aten_flatten(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    int first = axis_arg(op, "start_dim", 0, rank_of(x));
    return view_or_copy(op, reel_flatten(x, first, axis_arg(op, "end_dim", -1, rank_of(x))));
}

reel_tensor *aten_unflatten(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    int axis = axis_arg(op, "dim", 0, rank_of(x));
    return view_or_copy(op, reel_unflatten(x, axis, shape_arg(op, "sizes")));
}

/* A dynamic axis stays, whatever size it has here. */
reel_tensor *aten_squeeze(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    reel_axes asked = axes_arg(op, "dim", rank_of(x));
    reel_axes dropped = {0};
    for (int i = 0; i < asked.count; i++)
        if (reel_size(x, asked.axes[i]) == 1 && !self_type(op)->symbols[asked.axes[i]])
            dropped.axes[dropped.count++] = asked.axes[i];
    return reduced(x, dropped, false);
}

reel_tensor *aten_unsqueeze(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    return reel_unsqueeze(x, axis_arg(op, "dim", 0, rank_of(x) + 1));
}

/* The detail is the least number of axes. */
reel_tensor *aten_at_least(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    for (int rank = rank_of(x); rank < op->detail; rank++)
        x = reel_unsqueeze(x, rank < 2 ? 0 : -1);
    return x;
}

/* Without arguments it swaps the last two axes, if there are two. */
reel_tensor *aten_transpose(aten_call *op)
{
    reel_tensor *x = self_with_axis(op);
    int rank = rank_of(x);
    if (op->node->arguments.count == 1)
        return rank < 2 ? x : reel_transpose(x, -2, -1);
    int first = checked_axis(op, value_int(op, argument_at(op, 1)), rank);
    return reel_transpose(x, first, checked_axis(op, value_int(op, argument_at(op, 2)), rank));
}

/* Without an order it reverses the axes. */
reel_tensor *aten_permute(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    reel_axes order = axes_arg(op, "dims", rank_of(x));
    for (int i = 0; !argument_named(op, "dims") && i < order.count; i++)
        order.axes[i] = order.count - 1 - i;
    return reel_permute(x, order);
}

reel_tensor *aten_movedim(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    reel_axes from = axes_arg(op, "source", rank_of(x));
    reel_axes to = axes_arg(op, "destination", rank_of(x));
    reel_axes order = {.count = rank_of(x)};
    unsigned moved = 0;
    unsigned filled = 0;
    for (int i = 0; i < from.count; i++) {
        order.axes[to.axes[i]] = from.axes[i];
        moved |= 1U << from.axes[i];
        filled |= 1U << to.axes[i];
    }
    for (int axis = 0, next = 0; axis < order.count; axis++) {
        while (moved >> next & 1)
            next++;
        if (!(filled >> axis & 1))
            order.axes[axis] = next++;
    }
    return reel_permute(x, order);
}

reel_tensor *aten_select(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    int axis = axis_arg(op, "dim", 0, rank_of(x));
    return reel_select(x, axis, int_arg(op, "index", 0));
}

/* A dim may be 0 here, so x[:1] has a size that depends on it. PyTorch knows better. */
reel_tensor *aten_slice(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    int axis = axis_arg(op, "dim", 0, rank_of(x));
    int64_t start = int_arg(op, "start", 0);
    x = reel_slice(x, axis, start, int_arg(op, "end", REEL_END), fixed_arg(op, "step", 1));
    const fx_type *type = result_slot(op)->type;
    if (type->symbols[axis] || !size_is_token(op->tape, reel_size(x, axis)))
        return x;
    return reel_narrow(x, axis, reel_int(op->tape, 0), type->shape.sizes[axis]);
}

reel_tensor *aten_narrow(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    int axis = axis_arg(op, "dim", 0, rank_of(x));
    int64_t length = int_arg(op, "length", 0);
    if (argument_at(op, 2)->kind == FX_TENSOR)
        return reel_narrow(x, axis, tensor_arg(op, "start"), length);
    return reel_slice(reel_slice(x, axis, int_arg(op, "start", 0), REEL_END, 1), axis, 0, length,
                      1);
}

/* The file says how many parts there are. The last one takes what is left. */
static reel_tensor *give_parts(aten_call *op, reel_tensor *x, int axis, int_list sizes)
{
    int64_t start = 0;
    for (int i = 0; i < op->node->results.count && sizes.count > 0; i++) {
        int64_t end = reel_size_add(op->tape, start, sizes.items[i % sizes.count]);
        give(op, reel_slice(x, axis, start, i + 1 < op->node->results.count ? end : REEL_END, 1));
        start = end;
    }
    return NULL;
}

reel_tensor *aten_split(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    const char *sizes = argument_named(op, "split_size") ? "split_size" : "split_sizes";
    return give_parts(op, x, axis_arg(op, "dim", 0, rank_of(x)), ints_arg(op, sizes));
}

reel_tensor *aten_chunk(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    int axis = axis_arg(op, "dim", 0, rank_of(x));
    int64_t count = fixed_arg(op, "chunks", 1);
    int64_t each =
        reel_size_div(op->tape, reel_size_add(op->tape, reel_size(x, axis), count - 1), count);
    return give_parts(op, x, axis, (int_list){.items = &each, .count = 1});
}

reel_tensor *aten_tensor_split(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    int axis = axis_arg(op, "dim", 0, rank_of(x));
    int_list cuts = ints_arg(op, "indices");
    int64_t sections = fixed_arg(op, "sections", 0);
    for (int64_t i = 1; i < sections && i < op->node->results.count; i++) {
        int64_t length = fixed_size(op, x, axis);
        int64_t longer = length % sections < i ? length % sections : i;
        LIST_PUSH(op->recorder->memory, cuts, length / sections * i + longer);
    }
    for (int i = 0; i <= cuts.count; i++)
        give(op, reel_slice(x, axis, i ? cuts.items[i - 1] : 0,
                            i < cuts.count ? cuts.items[i] : REEL_END, 1));
    return NULL;
}

reel_tensor *aten_unbind(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    int axis = axis_arg(op, "dim", 0, rank_of(x));
    for (int i = 0; i < op->node->results.count; i++)
        give(op, reel_select(x, axis, i));
    return NULL;
}

reel_tensor *diagonal_of(aten_call *op, reel_tensor *x, int64_t offset, int rows, int columns)
{
    x = reel_slice(x, offset < 0 ? rows : columns, offset < 0 ? -offset : offset, REEL_END, 1);
    x = move_axis(move_axis(x, rows, -1), columns - (columns > rows), -1);
    int64_t width = fixed_size(op, x, -1);
    return reel_slice(reel_flatten(reel_slice(x, -2, 0, width, 1), -2, -1), -1, 0, REEL_END,
                      width + 1);
}

static reel_tensor *diagonal_from(aten_call *op, reel_tensor *x)
{
    return diagonal_of(op, x, fixed_arg(op, "offset", 0), axis_arg(op, "dim1", 0, rank_of(x)),
                       axis_arg(op, "dim2", 1, rank_of(x)));
}

reel_tensor *aten_diagonal(aten_call *op)
{
    return diagonal_from(op, self_arg(op));
}

static void require_unwritten(const aten_call *op)
{
    if (result_slot(op)->written && !op->node->copies)
        call_refuse(op, "reel cannot write through a view of this kind");
}

reel_tensor *aten_unfold(aten_call *op)
{
    require_unwritten(op);
    reel_tensor *x = self_arg(op);
    int axis = axis_arg(op, "dimension", 0, rank_of(x));
    return sliding_windows(x, axis, fixed_arg(op, "size", 1), fixed_arg(op, "step", 1), 1);
}

/* The elements in the order of PyTorch's storage, which they must fill without gaps. */
static reel_tensor *in_storage_order(aten_call *op, reel_tensor *x, const fx_type *type)
{
    reel_axes order = {.count = type->shape.rank};
    fx_type sorted = *type;
    for (int axis = 0; axis < order.count; axis++) {
        int place = 0;
        for (int other = 0; other < order.count; other++)
            place += type->strides[other] > type->strides[axis] ||
                     (type->strides[other] == type->strides[axis] && other < axis);
        order.axes[place] = axis;
        sorted.shape.sizes[place] = type->shape.sizes[axis];
        sorted.strides[place] = type->strides[axis];
    }
    if (!fx_is_contiguous(&sorted) || (!fx_is_static(type) && !fx_is_contiguous(type)))
        call_refuse(op, "its operand has gaps in its storage");
    return reel_flatten(reel_permute(x, order), 0, -1);
}

static reel_tensor *strided_from(aten_call *op, reel_tensor *x)
{
    const fx_type *type = self_type(op);
    reel_tensor *storage = in_storage_order(op, x, type);
    reel_shape shape = shape_arg(op, "size");
    reel_shape strides = shape_arg(op, "stride");
    int64_t offset = int_arg(op, "storage_offset", type->offset);
    reel_tensor *index = reel_int(op->tape, reel_size_sub(op->tape, offset, type->offset));
    for (int axis = 0; axis < shape.rank; axis++) {
        reel_tensor *steps =
            times_int(reel_arange(op->tape, shape.sizes[axis]), strides.sizes[axis]);
        index = reel_add(index, along_axis(steps, axis, shape.rank));
    }
    return reel_index_select(storage, 0, index);
}

reel_tensor *aten_as_strided(aten_call *op)
{
    require_unwritten(op);
    return strided_from(op, self_arg(op));
}

/* The same view of the elements' numbers says where the source goes. */
static reel_tensor *scatter_through(aten_call *op, reel_tensor *(*view)(aten_call *, reel_tensor *))
{
    reel_tensor *x = self_arg(op);
    reel_tensor *flat = reel_flatten(x, 0, -1);
    reel_tensor *numbers = reel_reshape(positions_along(flat, 0), reel_shape_of(x));
    reel_tensor *places = reel_flatten(view(op, numbers), 0, -1);
    reel_tensor *source = reel_flatten(tensor_arg(op, "src"), 0, -1);
    return reel_reshape(reel_scatter(flat, 0, places, source), reel_shape_of(x));
}

reel_tensor *aten_diagonal_scatter(aten_call *op)
{
    return scatter_through(op, diagonal_from);
}

reel_tensor *aten_as_strided_scatter(aten_call *op)
{
    return scatter_through(op, strided_from);
}
