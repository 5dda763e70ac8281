/* New tensors, constant or random. Each has the dtype that the file gives its result. */
#include "import/operator.h"

/* An operator without a `size` makes a tensor like its first argument. */
static reel_shape new_shape(aten_call *op)
{
    ignore_argument(op, "self");
    ignore_argument(op, "stride");
    ignore_argument(op, "physical_layout");
    return argument_named(op, "size") ? shape_arg(op, "size") : reel_shape_of(self_arg(op));
}

/* The detail is the value. What PyTorch leaves unset is zero here. */
reel_tensor *aten_constant(aten_call *op)
{
    return reel_full(op->tape, result_dtype(op), new_shape(op), op->detail);
}

reel_tensor *aten_full(aten_call *op)
{
    reel_tensor *value = tensor_arg(op, argument_named(op, "value") ? "value" : "fill_value");
    return reel_expand(reel_cast(value, result_dtype(op)), new_shape(op));
}

reel_tensor *aten_scalar_tensor(aten_call *op)
{
    return reel_cast(self_arg(op), result_dtype(op));
}

static reel_tensor *progression(aten_call *op, int64_t count, double start, double step)
{
    reel_tensor *steps = reel_cast(reel_arange(op->tape, count), REEL_F64);
    return reel_add_scalar(reel_mul_scalar(steps, step), start);
}

reel_tensor *aten_arange(aten_call *op)
{
    bool whole = true;
    for (int i = 0; i < op->node->arguments.count; i++)
        whole &= op->arguments[i].kind != FX_REAL;
    if (!whole) {
        double start = real_arg(op, "start", 0);
        double step = real_arg(op, "step", 1);
        double count = ceil((real_arg(op, "end", 0) - start) / step);
        return progression(op, count >= 0 && count < 0x1p48 ? (int64_t)count : -1, start, step);
    }
    reel_tape *tape = op->tape;
    int64_t start = int_arg(op, "start", 0);
    int64_t end = int_arg(op, "end", 0);
    int64_t step = fixed_arg(op, "step", 1);
    int64_t stride = step < 0 ? -step : step;
    int64_t span = step < 0 ? reel_size_sub(tape, start, end) : reel_size_sub(tape, end, start);
    int64_t count = reel_size_div(tape, reel_size_add(tape, span, stride - 1), stride);
    reel_tensor *values = plus_int(times_int(reel_arange(tape, count), step), start);
    const int64_t spacing = start == 0 && !result_slot(op)->written ? step : 0;
    return give_value(op, (fx_value){.kind = FX_TENSOR, .tensor = values, .spacing = spacing});
}

reel_tensor *aten_linspace(aten_call *op)
{
    int64_t count = int_arg(op, "steps", 0);
    reel_tensor *start = reel_cast(tensor_arg(op, "start"), REEL_F64);
    reel_tensor *span = reel_sub(reel_cast(tensor_arg(op, "end"), REEL_F64), start);
    int64_t gaps = reel_size_max(op->tape, reel_size_sub(op->tape, count, 1), 1);
    reel_tensor *step = reel_div(span, reel_int(op->tape, gaps));
    return reel_add(start, reel_mul(progression(op, count, 0, 1), step));
}

reel_tensor *aten_eye(aten_call *op)
{
    int64_t rows = int_arg(op, "n", 0);
    reel_tensor *row = reel_unsqueeze(reel_arange(op->tape, rows), 1);
    return reel_eq(row, reel_arange(op->tape, int_arg(op, "m", rows)));
}

reel_tensor *aten_one_hot(aten_call *op)
{
    return reel_one_hot(self_arg(op), int_arg(op, "num_classes", -1));
}

reel_tensor *aten_rand(aten_call *op)
{
    return reel_rand(op->tape, result_dtype(op), new_shape(op));
}

reel_tensor *aten_randn(aten_call *op)
{
    return reel_randn(op->tape, result_dtype(op), new_shape(op));
}

reel_tensor *aten_randint(aten_call *op)
{
    int64_t low = int_arg(op, "low", 0);
    int64_t count = reel_size_sub(op->tape, int_arg(op, "high", 0), low);
    return plus_int(reel_randint(op->tape, new_shape(op), count), low);
}

reel_tensor *aten_randperm(aten_call *op)
{
    reel_tensor *keys = reel_rand(op->tape, REEL_F64, REEL_SHAPE(int_arg(op, "n", 0)));
    return reel_sort(keys, 0, false).indices;
}

reel_tensor *aten_uniform(aten_call *op)
{
    double low = real_arg(op, "from", 0);
    return reel_add_scalar(reel_mul_scalar(aten_rand(op), real_arg(op, "to", 1) - low), low);
}

reel_tensor *aten_exponential(aten_call *op)
{
    return reel_div_scalar(reel_log1p(reel_neg(aten_rand(op))), -real_arg(op, "lambd", 1));
}

/* As in PyTorch, no gradient reaches the mean or the deviation. */
reel_tensor *aten_normal(aten_call *op)
{
    reel_tensor *mean = optional_arg(op, "mean");
    reel_tensor *deviation = optional_arg(op, "std");
    reel_shape shape = broadcast_shape(reel_shape_of(mean), reel_shape_of(deviation));
    if (argument_named(op, "size") || argument_named(op, "self"))
        shape = new_shape(op);
    reel_tensor *draws = scaled_by_arg(op, reel_randn(op->tape, result_dtype(op), shape), "std");
    return reel_detach(mean ? reel_add(draws, mean) : draws);
}

reel_tensor *aten_bernoulli(aten_call *op)
{
    reel_tensor *chance = optional_arg(op, "p");
    bool fills_self = op->node->in_place && op->node->destination == 0;
    if (!chance)
        chance = fills_self ? reel_scalar(op->tape, 0.5) : self_arg(op);
    return reel_lt(reel_rand(op->tape, REEL_F32, new_shape(op)), chance);
}

reel_tensor *aten_multinomial(aten_call *op)
{
    return reel_multinomial(self_arg(op), int_arg(op, "num_samples", 1),
                            bool_arg(op, "replacement", false));
}

static double dropout_rate(aten_call *op)
{
    double rate = real_arg(op, "p", 0.5);
    return bool_arg(op, "train", true) ? rate : 0;
}

reel_tensor *aten_dropout(aten_call *op)
{
    double rate = dropout_rate(op);
    return rate == 0 ? self_arg(op) : reel_dropout(self_arg(op), rate);
}

/* What dropout multiplies by. */
static reel_tensor *dropout_factors(aten_call *op, reel_tensor *x, reel_shape shape)
{
    reel_tensor *ones = reel_full(op->tape, REEL_F32, shape, 1);
    return reel_cast_like(reel_dropout(ones, dropout_rate(op)), x);
}

reel_tensor *aten_native_dropout(aten_call *op)
{
    if (!result_is_used(op, 1))
        return aten_dropout(op);
    reel_tensor *x = self_arg(op);
    reel_tensor *factors = dropout_factors(op, x, reel_shape_of(x));
    give(op, reel_mul(x, factors));
    return give(op, reel_ne_scalar(factors, 0));
}

/* Whole channels are dropped. */
reel_tensor *aten_feature_dropout(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    reel_shape channels = reel_shape_of(x);
    for (int axis = 2; axis < channels.rank; axis++)
        channels.sizes[axis] = 1;
    return reel_mul(x, dropout_factors(op, x, channels));
}
