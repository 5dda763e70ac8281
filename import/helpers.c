/* Small compositions of public ops that many rules share. */
#include "import/operator.h"

bool size_is_token(reel_tape *tape, int64_t size)
{
    return size > INT32_MAX && size <= REEL_MAX_ELEMENTS && reel_size_most(tape, size) != size;
}

int64_t fixed_size(const aten_call *op, const reel_tensor *x, int axis)
{
    int64_t size = reel_size(x, axis);
    if (size < 0 || size > INT32_MAX)
        call_refuse(op, "axis %d of %s must have a fixed size", axis, reel_describe(x));
    return size;
}

int64_t sizes_product(reel_tape *tape, reel_shape shape, int first, int end)
{
    int64_t product = 1;
    for (int axis = first; axis < end; axis++)
        product = reel_size_mul(tape, product, shape.sizes[axis]);
    return product;
}

/* Sizes that do not broadcast are left for reel_expand to report. */
reel_shape broadcast_shape(reel_shape a, reel_shape b)
{
    if (a.rank < b.rank)
        return broadcast_shape(b, a);
    for (int axis = 0; axis < b.rank; axis++)
        if (b.sizes[axis] != 1)
            a.sizes[a.rank - b.rank + axis] = b.sizes[axis];
    return a;
}

reel_shape with_size(reel_shape shape, int axis, int64_t size)
{
    shape.sizes[axis] = size;
    return shape;
}

reel_tensor *move_axis(reel_tensor *x, int from, int to)
{
    reel_axes order = {.count = rank_of(x)};
    from += from < 0 ? order.count : 0;
    to += to < 0 ? order.count : 0;
    for (int axis = 0, next = 0; axis < order.count; axis++) {
        next += next == from;
        order.axes[axis] = axis == to ? from : next++;
    }
    return from == to ? x : reel_permute(x, order);
}

reel_tensor *along_axis(reel_tensor *vector, int axis, int rank)
{
    reel_shape line = {.rank = rank};
    for (int other = 0; other < rank && other < REEL_MAX_RANK; other++)
        line.sizes[other] = other == axis ? -1 : 1;
    return reel_reshape(vector, line);
}

reel_tensor *positions_along(reel_tensor *x, int axis)
{
    return along_axis(reel_arange(reel_tape_of(x), reel_size(x, axis)), axis, rank_of(x));
}

reel_tensor *reduced(reel_tensor *kept, reel_axes axes, bool keep_axes)
{
    for (int axis = rank_of(kept) - 1; !keep_axes && axis >= 0; axis--)
        for (int i = 0; i < axes.count; i++)
            kept = axes.axes[i] == axis ? reel_squeeze(kept, axis) : kept;
    return kept;
}

reel_tensor *sliding_windows(reel_tensor *x, int axis, int64_t size, int64_t step, int64_t dilation)
{
    reel_tape *tape = reel_tape_of(x);
    int64_t reach = reel_size_mul(tape, size - 1, dilation) + 1;
    int64_t room = reel_size_sub(tape, reel_size(x, axis), reach);
    int64_t count = reel_size_add(tape, reel_size_div(tape, room, step), 1);
    if (size == step && dilation == 1) {
        reel_tensor *whole = reel_slice(x, axis, 0, reel_size_mul(tape, count, size), 1);
        return move_axis(reel_unflatten(whole, axis, REEL_SHAPE(count, size)), axis + 1, -1);
    }
    reel_tensor *starts = reel_unsqueeze(times_int(reel_arange(tape, count), step), 1);
    reel_tensor *index = reel_add(starts, times_int(reel_arange(tape, size), dilation));
    return move_axis(reel_index_select(x, axis, index), axis + 1, -1);
}

reel_tensor *widened(reel_tensor *x)
{
    return reel_dtype_of(x) == REEL_F64 ? x : reel_cast(x, REEL_F32);
}

reel_tensor *times_int(reel_tensor *x, int64_t factor)
{
    return factor == 1 ? x : reel_mul(x, reel_int(reel_tape_of(x), factor));
}

reel_tensor *plus_int(reel_tensor *x, int64_t addend)
{
    return addend == 0 ? x : reel_add(x, reel_int(reel_tape_of(x), addend));
}

reel_tensor *one_minus(reel_tensor *x)
{
    return reel_sub(reel_int(reel_tape_of(x), 1), x);
}

reel_tensor *scaled_by_arg(aten_call *op, reel_tensor *x, const char *name)
{
    reel_tensor *factor = optional_arg(op, name);
    return factor ? reel_mul(x, factor) : x;
}

reel_tensor *wrapped_to(reel_tensor *x, const fx_type *type)
{
    if (!type->is_short)
        return x;
    reel_tensor *mask = reel_int(reel_tape_of(x), UINT16_MAX);
    return plus_int(reel_bitwise_and(plus_int(x, -INT16_MIN), mask), INT16_MIN);
}
