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

reel_dtype layer_dtype(const call *op, reel_dtype asked)
{
    return asked == REEL_F32 && reel_dtype_of(op->operands[0]) == REEL_F64 ? REEL_F64 : asked;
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
    return dtype_is_narrow(reel_dtype_of(x)) ? reel_cast(weight, reel_dtype_of(x)) : weight;
}

static reel_tensor *linear(const call *op, reel_tensor *x, int64_t features,
                           reel_linear_options options)
{
    if (!call_real(op, x) || !call_require(op, tensor_rank(x) > 0, "it takes no scalars"))
        return NULL;
    int64_t inputs = reel_size(x, -1);
    reel_dtype dtype = layer_dtype(op, options.dtype);
    reel_tensor *weight =
        reel_param(op->tape, layer_weight_name(op, options.weight_name), dtype,
                   REEL_SHAPE(features, inputs), layer_fan_in(options.weight_init, (double)inputs));
    weight = layer_match(weight, x);
    if (options.no_bias)
        return reel_linear(x, weight);
    reel_tensor *bias = reel_param(op->tape, "bias", dtype, REEL_SHAPE(features),
                                   layer_fan_in(options.bias_init, (double)inputs));
    return reel_linear_bias(x, weight, bias);
}

reel_tensor *reel_nn_linear(reel_tensor *x, const char *name, int64_t features,
                            const reel_linear_options *options)
{
    call op = layer_begin("linear", name, &x);
    return layer_end(&op, linear(&op, x, features, OPTIONS(reel_linear_options, options)));
}

reel_tensor *reel_embedding_padded(reel_tensor *indices, reel_tensor *weight, int64_t padding_index)
{
    call op = CALL("embedding", indices, weight);
    reel_tensor *rows = reel_embedding(indices, weight);
    if (!rows)
        return NULL;
    const size count = tensor_shape(weight)->sizes[0];
    if (!call_real(&op, weight) || !call_in_range(&op, "padding index", padding_index,
                                                  -size_most(count), size_most(count) - 1))
        return NULL;
    const size row = size_add(size_of(padding_index), padding_index < 0 ? count : size_of(0));
    reel_tensor *is_padding =
        reel_eq(reel_unsqueeze(indices, -1), reel_int(op.tape, tape_token(op.tape, row)));
    reel_tensor *upstream = tensor_upstream(rows);
    return tensor_derive(rows, upstream, rows, reel_masked_fill(upstream, is_padding, 0));
}

static reel_tensor *embedding(const call *op, reel_tensor *indices, reel_shape table,
                              reel_embedding_options options)
{
    reel_init start = layer_init(options.weight_init, reel_init_normal(0, 1));
    reel_tensor *weight = reel_param(op->tape, layer_weight_name(op, options.weight_name),
                                     options.dtype, table, start);
    if (!weight || !call_require(op, options.has_padding_index || !options.padding_index,
                                 "a padding_index needs has_padding_index"))
        return NULL;
    if (!options.has_padding_index)
        return reel_embedding(indices, weight);
    reel_tensor *rows = reel_embedding_padded(indices, weight, options.padding_index);
    if (rows) {
        variable *declared = weight->source->is.variable;
        declared->has_zero_row = true;
        declared->zero_row = (options.padding_index + table.sizes[0]) % table.sizes[0];
    }
    return rows;
}

reel_tensor *reel_nn_embedding(reel_tensor *indices, const char *name, int64_t count,
                               int64_t features, const reel_embedding_options *options)
{
    call op = layer_begin("embedding", name, &indices);
    return layer_end(&op, embedding(&op, indices, REEL_SHAPE(count, features),
                                    OPTIONS(reel_embedding_options, options)));
}
