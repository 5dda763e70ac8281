/* What layers share, and the two plainest: linear and embedding. */
#include "autograd/layers.h"

#include <math.h>

call layer_begin(const char *kind, const char *name, reel_tensor *const *x)
{
    call op = call_with(kind, x, 1);
    if (!call_name(&op, name) || reel_scope_begin(op.tape, "%s", name) != REEL_OK)
        op.tape = NULL;
    return op;
}

reel_tensor *layer_end(const call *op, reel_tensor *result)
{
    return reel_scope_end(op->tape) == REEL_OK ? result : NULL;
}

const char *layer_weight_name(const call *op, const char *tied)
{
    if (!tied || !op->tape)
        return "weight";
    if (tied[0] == '/')
        return tied;
    return arena_printf(&op->tape->memory, "/%s%s", op->tape->scope->outer->prefix, tied);
}

reel_dtype layer_dtype(const call *op)
{
    return reel_dtype_of(op->operands[0]) == REEL_F64 ? REEL_F64 : REEL_F32;
}

reel_tensor *layer_param(const call *op, const char *name, reel_shape shape, reel_init init)
{
    return reel_param(op->tape, name, layer_dtype(op), shape, init);
}

reel_init layer_init(reel_init asked, reel_init usual)
{
    return asked.kind == INIT_DEFAULT ? usual : asked;
}

reel_init layer_fan_in(reel_init asked, double inputs)
{
    double bound = inputs > 0 ? 1 / sqrt(inputs) : 0;
    return layer_init(asked, reel_init_uniform(-bound, bound));
}

reel_tensor *layer_match(reel_tensor *weight, reel_tensor *x)
{
    return dtype_is_half(reel_dtype_of(x)) ? reel_cast(weight, reel_dtype_of(x)) : weight;
}

static reel_tensor *linear(const call *op, reel_tensor *x, int64_t features,
                           reel_linear_options options)
{
    if (!call_real(op, x) || !call_require(op, tensor_rank(x) > 0, "it takes no scalars"))
        return NULL;
    int64_t inputs = reel_size(x, -1);
    reel_init start = layer_fan_in(options.weight_init, (double)inputs);
    reel_tensor *weight = layer_match(layer_param(op, layer_weight_name(op, options.weight_name),
                                                  REEL_SHAPE(features, inputs), start),
                                      x);
    if (options.no_bias)
        return reel_linear(x, weight);
    start = layer_fan_in(options.bias_init, (double)inputs);
    return reel_linear_bias(x, weight, layer_param(op, "bias", REEL_SHAPE(features), start));
}

reel_tensor *reel_nn_linear(reel_tensor *x, const char *name, int64_t features,
                            const reel_linear_options *options)
{
    call op = layer_begin("linear", name, &x);
    return layer_end(&op, linear(&op, x, features, OPTIONS(reel_linear_options, options)));
}

reel_tensor *reel_nn_embedding(reel_tensor *indices, const char *name, int64_t count,
                               int64_t features, const reel_embedding_options *options)
{
    reel_embedding_options chosen = OPTIONS(reel_embedding_options, options);
    call op = layer_begin("embedding", name, &indices);
    reel_init start = layer_init(chosen.weight_init, reel_init_normal(0, 1));
    reel_tensor *weight = reel_param(op.tape, layer_weight_name(&op, chosen.weight_name),
                                     chosen.dtype, REEL_SHAPE(count, features), start);
    return layer_end(&op, op.tape ? reel_embedding(indices, weight) : NULL);
}
