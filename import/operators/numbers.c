/* Python's own arithmetic on dynamic sizes, and on numbers read from tensors.
 *
 * Integers made of sizes stay sizes, so that shapes can be made of them. Any other number is a
 * scalar tensor, since the host never waits for a value. */
#include "import/operator.h"

static reel_tensor *give_size(aten_call *op, int64_t size)
{
    return give_value(op, (fx_value){.kind = FX_INT, .integer = size});
}

reel_tensor *aten_size(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    return give_size(op, reel_size(x, axis_arg(op, "dim", 0, rank_of(x))));
}

reel_tensor *aten_stride(aten_call *op)
{
    reel_shape shape = reel_shape_of(self_arg(op));
    if (!fx_is_contiguous(self_type(op)))
        call_refuse(op, "reel knows dynamic strides only of contiguous tensors");
    int axis = axis_arg(op, "dim", 0, shape.rank);
    return give_size(op, sizes_product(op->tape, shape, axis + 1, shape.rank));
}

reel_tensor *aten_numel(aten_call *op)
{
    reel_shape shape = reel_shape_of(self_arg(op));
    return give_size(op, sizes_product(op->tape, shape, 0, shape.rank));
}

int64_t size_remainder(reel_tape *tape, int64_t a, int64_t b)
{
    return reel_size_sub(tape, a, reel_size_mul(tape, reel_size_div(tape, a, b), b));
}

int64_t size_power(reel_tape *tape, int64_t base, int64_t exponent)
{
    int64_t power = exponent >= 0 && exponent < 64 ? 1 : reel_size_div(tape, base, 0);
    for (int64_t i = 0; i < exponent && exponent < 64; i++)
        power = reel_size_mul(tape, power, base);
    return power;
}

/* Python computes in 64 bits. */
static reel_tensor *number_at(aten_call *op, int position)
{
    reel_tensor *x = tensor_at(op, position);
    return dtype_is_real(reel_dtype_of(x)) ? reel_cast(x, REEL_F64) : x;
}

reel_tensor *aten_number_binary(aten_call *op)
{
    const aten_operator *row = op->node->row;
    const fx_value *a = argument_at(op, 0);
    const fx_value *b = argument_at(op, 1);
    if (row->on_sizes && a->kind == FX_INT && b->kind == FX_INT)
        return give_size(op, row->on_sizes(op->tape, value_int(op, a), value_int(op, b)));
    reel_tensor *first = number_at(op, 0);
    return row->binary(first, number_at(op, 1));
}

reel_tensor *aten_number_neg(aten_call *op)
{
    const fx_value *x = argument_at(op, 0);
    return x->kind == FX_INT ? give_size(op, reel_size_sub(op->tape, 0, value_int(op, x)))
                             : reel_neg(number_at(op, 0));
}

/* The detail is the dtype of the result. */
reel_tensor *aten_number_unary(aten_call *op)
{
    const fx_value *given = argument_at(op, 0);
    if (given->kind == FX_INT && op->detail == REEL_I64)
        return give_size(op, given->integer);
    reel_tensor *x = reel_cast(self_arg(op), REEL_F64);
    return reel_cast(op->node->row->unary(x), (reel_dtype)op->detail);
}

reel_tensor *aten_item(aten_call *op)
{
    return reel_detach(reel_reshape(self_arg(op), REEL_SCALAR));
}

/* Assertions repeat what the export found, and what the check of the inputs covers. A dtype
 * that is worked out is in the file too. */
reel_tensor *aten_nothing(aten_call *op)
{
    for (int i = 0; i < op->node->arguments.count; i++)
        (void)argument_at(op, i);
    return NULL;
}
