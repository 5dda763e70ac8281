/* One causal multi-head attention layer, written in the ways that people write it. */
#include "apps/reel/workloads/layer.h"

#include <math.h>

const char *const layer_way_names[WAY_COUNT] = {"loop over heads", "packed QKV, explicit softmax",
                                                "cuDNN", "generated"};

static reel_tensor *explicit_attention(reel_tensor *const *qkv, const layer_settings *layer)
{
    reel_tensor *positions = reel_arange(reel_tape_of(qkv[0]), layer->length);
    reel_tensor *future = reel_gt(positions, reel_unsqueeze(positions, -1));
    reel_tensor *scores = reel_mul_scalar(reel_matmul(qkv[0], reel_transpose(qkv[1], -2, -1)),
                                          sqrt(layer->heads / (double)layer->width));
    return reel_matmul(reel_softmax(reel_masked_fill(scores, future, -INFINITY), -1), qkv[2]);
}

static reel_tensor *head_by_head(reel_tensor *x, reel_tensor *weight, const layer_settings *layer)
{
    reel_tensor *weights = reel_unflatten(weight, 0, REEL_SHAPE(3, layer->heads, -1));
    reel_tensor *heads[MOST_HEADS];
    for (int head = 0; head < layer->heads; head++) {
        reel_tensor *qkv[3];
        for (int i = 0; i < 3; i++)
            qkv[i] = reel_linear(x, reel_select(reel_select(weights, 0, i), 0, head));
        heads[head] = explicit_attention(qkv, layer);
    }
    return reel_cat(heads, layer->heads, -1);
}

static reel_tensor *all_heads(reel_tensor *x, reel_tensor *weight, const layer_settings *layer)
{
    reel_tensor *qkv[3];
    reel_chunk(reel_linear(x, weight), -1, 3, qkv);
    for (int i = 0; i < 3; i++)
        qkv[i] = reel_transpose(reel_unflatten(qkv[i], -1, REEL_SHAPE(layer->heads, -1)), 1, 2);
    reel_attention_options options = {
        .causal = true,
        .backend = layer->way == WAY_CUDNN ? REEL_ATTENTION_CUDNN : REEL_ATTENTION_GENERATED};
    reel_tensor *mixed = layer->way == WAY_PACKED
                             ? explicit_attention(qkv, layer)
                             : reel_attention(qkv[0], qkv[1], qkv[2], &options);
    return reel_flatten(reel_transpose(mixed, 1, 2), 2, 3);
}

void record_layer(recording *into, const void *settings)
{
    const layer_settings *layer = settings;
    reel_tensor *x =
        normal_input(into, "x", REEL_F32, REEL_SHAPE(layer->batch, layer->length, layer->width));
    reel_tensor *weight =
        reel_param(into->tape, "qkv.weight", REEL_F32, REEL_SHAPE(3 * layer->width, layer->width),
                   reel_init_normal(0, 1 / sqrt((double)layer->width)));
    reel_tensor *mixed = (layer->way == WAY_LOOP ? head_by_head : all_heads)(x, weight, layer);
    reel_tensor *y =
        reel_nn_linear(mixed, "out", layer->width, &(reel_linear_options){.no_bias = true});
    reel_tensor *loss = reel_sum_all(reel_cast(y, REEL_F32));
    if (layer->backward)
        output_gradients(loss, &x, 1);
    else
        reel_output(loss, "loss");
}
