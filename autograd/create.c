/* Tensors from numbers and host data, and conversions between dtypes. */
#include "autograd/record.h"

#include <inttypes.h>
#include <math.h>

reel_tensor *reel_scalar(reel_tape *tape, double value)
{
    call op = call_on(tape, "scalar");
    return call_not_token(&op, value) ? call_result(&op, node_real(tape->graph, value)) : NULL;
}

reel_tensor *reel_int(reel_tape *tape, int64_t value)
{
    call op = call_on(tape, "int");
    size token;
    if (op.tape && tape_find_token(tape, value, &token))
        return call_result(&op, node_size(tape->graph, token));
    return call_not_token(&op, (double)value) ? call_result(&op, node_integer(tape->graph, value))
                                              : NULL;
}

static bool holds(reel_dtype dtype, double value)
{
    return dtype_is_real(dtype) || dtype == REEL_BOOL ||
           (value >= dtype_least(dtype) && value <= dtype_largest(dtype));
}

reel_tensor *reel_full(reel_tape *tape, reel_dtype dtype, reel_shape shape_given, double value)
{
    call op = call_on(tape, "full");
    shape form;
    if (!call_dtype(&op, dtype) || !call_shape(&op, shape_given, &form) ||
        !call_not_token(&op, value) ||
        !call_require(&op, holds(dtype, value), "%s cannot hold %g", dtype_name(dtype), value))
        return NULL;
    return call_result(&op, node_full(tape->graph, dtype, &form, value));
}

reel_tensor *reel_zeros(reel_tape *tape, reel_dtype dtype, reel_shape shape)
{
    return reel_full(tape, dtype, shape, 0);
}

reel_tensor *reel_full_like(reel_tensor *x, double value)
{
    return reel_cast_like(reel_full(reel_tape_of(x), reel_dtype_of(x), reel_shape_of(x), value), x);
}

reel_tensor *tensor_number(reel_tensor *x, double value)
{
    if (tensor_is_real(x))
        return reel_scalar(reel_tape_of(x), value);
    return reel_full(reel_tape_of(x), reel_dtype_of(x), REEL_SCALAR, value);
}

reel_tensor *reel_arange(reel_tape *tape, int64_t count)
{
    call op = call_on(tape, "arange");
    shape form;
    return call_shape(&op, REEL_SHAPE(count), &form)
               ? call_result(&op, node_iota(tape->graph, &form, 0))
               : NULL;
}

reel_tensor *tensor_positions(reel_tensor *x, int axis)
{
    call op = CALL("arange", x);
    if (!call_axis(&op, &axis, tensor_rank(x)))
        return NULL;
    shape line = *tensor_shape(x);
    for (int other = 0; other < line.rank; other++)
        if (other != axis)
            line.sizes[other] = size_of(1);
    return call_result(&op, node_iota(op.tape->graph, &line, axis));
}

reel_tensor *tensor_along(reel_tensor *table, const reel_tensor *x, int axis)
{
    for (int later = axis + 1; later < tensor_rank(x); later++)
        table = reel_unsqueeze(table, -1);
    return table;
}

reel_tensor *reel_constant(reel_tape *tape, reel_dtype dtype, reel_shape shape_given,
                           const void *data, size_t bytes)
{
    call op = call_on(tape, "constant");
    shape form;
    if (!call_dtype(&op, dtype) || !call_shape(&op, shape_given, &form))
        return NULL;
    for (int axis = 0; axis < form.rank; axis++)
        if (!size_is_constant(form.sizes[axis]))
            return call_fail(&op, "its shape depends on a dim, which a constant's cannot");
    double wanted = (double)shape_elements(&form).constant * (double)dtype_bytes(dtype);
    if (wanted != (double)bytes)
        return call_fail(&op, "its dtype and shape take %.0f bytes, but %zu were given", wanted,
                         bytes);
    if (!data && bytes)
        return call_fail(&op, "the data is NULL");
    return call_result(&op, node_data(tape->graph, dtype, &form, bytes ? data : ""));
}

reel_tensor *reel_one_hot(reel_tensor *indices, int64_t classes)
{
    call op = CALL("one_hot", indices);
    size limit;
    if (!call_integer(&op, indices) || !call_size(&op, classes, &limit))
        return NULL;
    reel_tensor *checked =
        call_result(&op, node_check(node_convert(tensor_read(indices), REEL_I64), limit, op.name));
    return reel_cast(reel_eq(reel_unsqueeze(checked, -1), reel_arange(op.tape, classes)), REEL_I64);
}

reel_tensor *reel_cast(reel_tensor *x, reel_dtype dtype)
{
    call op = CALL("cast", x);
    return call_dtype(&op, dtype) ? call_result(&op, node_cast(tensor_read(x), dtype)) : NULL;
}

reel_tensor *reel_bitcast(reel_tensor *x, reel_dtype dtype)
{
    call op = CALL("bitcast", x);
    return call_dtype(&op, dtype) ? call_result(&op, node_bitcast(tensor_read(x), dtype)) : NULL;
}

reel_tensor *reel_cast_like(reel_tensor *x, reel_tensor *other)
{
    call op = CALL("cast_like", x, other);
    return op.tape ? call_result(&op, node_cast_like(tensor_read(x), tensor_read(other))) : NULL;
}

/* A node of its own, so that the gradient by the copy differs from that by x. */
reel_tensor *reel_clone(reel_tensor *x)
{
    call op = CALL("clone", x);
    return op.tape ? call_result(&op, node_reshape(tensor_read(x), tensor_shape(x))) : NULL;
}

/* From reel_scalar or reel_int: it must go on promoting as a number does. */
static bool is_number(reel_tensor *x)
{
    const node *value = tensor_read(x);
    return value && value->op == OP_CONSTANT && value->is.constant.weak;
}

reel_tensor *tensor_widen(reel_tensor *x)
{
    bool wide = reel_dtype_of(x) == REEL_F64 || (tensor_is_real(x) && is_number(x));
    return wide ? x : reel_cast(x, REEL_F32);
}

/* A cast that aot/autocast.c may give another dtype. */
static reel_tensor *cast_for_autocast(reel_tensor *x, reel_dtype dtype, cast_origin origin)
{
    reel_tensor *y = reel_cast(x, dtype);
    node *cast = tensor_read(y);
    if (cast && cast->op == OP_CAST && dtype_is_real(dtype) && dtype != REEL_F64)
        cast->is.cast = origin;
    return y;
}

reel_tensor *tensor_pin(reel_tensor *x)
{
    reel_dtype dtype = tensor_is_real(x) ? reel_dtype_of(x) : REEL_F32;
    return is_number(x) ? x : cast_for_autocast(x, dtype, CAST_MAY_WIDEN);
}

reel_tensor *tensor_as_product(reel_tensor *x)
{
    return cast_for_autocast(x, reel_dtype_of(x), CAST_MAY_NARROW);
}

reel_tensor *tensor_narrow(reel_tensor *y, reel_tensor *x)
{
    return tensor_is_real(x) ? reel_cast_like(y, x) : y;
}

reel_tensor *tensor_restore(reel_tensor *y, reel_tensor *x)
{
    return dtype_is_narrow(reel_dtype_of(x))
               ? cast_for_autocast(y, reel_dtype_of(x), CAST_MAY_WIDEN)
               : y;
}
