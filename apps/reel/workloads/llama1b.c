/* Llama-3.2-1B's shape with heads of 128: packed projections, grouped queries, a tied head. */
#include "apps/reel/workloads/workloads.h"

typedef struct {
    int64_t width, layers, hidden, heads, key_heads, vocabulary, batch, length;
} sizes;

static reel_tensor *linear(reel_tensor *x, const char *name, int64_t features)
{
    reel_linear_options options = {.no_bias = true, .weight_init = reel_init_normal(0, 0.02)};
    return reel_nn_linear(x, name, features, &options);
}

static reel_tensor *attention(reel_tensor *x, int64_t heads, int64_t key_heads)
{
    int64_t width = reel_size(x, -1), kv = width / heads * key_heads;
    reel_tensor *qkv[3], *at = reel_arange(reel_tape_of(x), reel_size(x, 1));
    reel_split(linear(x, "qkv", width + 2 * kv), -1, (int64_t[]){width, kv, kv}, 3, qkv);
    reel_rotary_options rope = {.base = 500000};
    reel_tensor *q = reel_rotary(reel_split_heads(qkv[0], heads), at, &rope);
    reel_tensor *k = reel_rotary(reel_split_heads(qkv[1], key_heads), at, &rope);
    reel_tensor *v = reel_split_heads(qkv[2], key_heads);
    reel_tensor *y = reel_attention(q, k, v, &(reel_attention_options){.causal = true});
    return linear(reel_merge_heads(y), "out", width);
}

static reel_tensor *swiglu(reel_tensor *x, int64_t hidden)
{
    reel_tensor *halves[2];
    reel_chunk(linear(x, "gate_up", 2 * hidden), -1, 2, halves);
    return linear(reel_mul(reel_silu(halves[0]), halves[1]), "down", reel_size(x, -1));
}

static void record(recording *into, const void *settings)
{
    static const sizes small = {64, 1, 96, 4, 2, 101, 2, 24};
    const sizes *model = into->small ? &small : settings;
    reel_shape tokens = REEL_SHAPE(model->batch, model->length);
    reel_tensor *ids = index_input(into, "ids", tokens, model->vocabulary);
    reel_tensor *targets = index_input(into, "targets", tokens, model->vocabulary);
    reel_tensor *table =
        reel_param(into->tape, "embed.weight", REEL_F32,
                   REEL_SHAPE(model->vocabulary, model->width), reel_init_normal(0, 0.02));
    reel_tensor *x = reel_embedding(ids, table);
    for (int i = 0; i < model->layers; i++) {
        reel_scope_begin(into->tape, "layers.%d", i);
        x = reel_add(x,
                     attention(reel_nn_rms_norm(x, "norm1", NULL), model->heads, model->key_heads));
        x = reel_add(x, swiglu(reel_nn_rms_norm(x, "norm2", NULL), model->hidden));
        reel_scope_end(into->tape);
    }
    reel_tensor *logits = reel_linear(reel_nn_rms_norm(x, "norm", NULL), table);
    train_with_adamw(into, reel_cross_entropy(logits, targets, -100));
}

const workload llama1b_workload = {"llama1b", "a Llama of 1.2B parameters, 2 x 4096 tokens", record,
                                   &(const sizes){2048, 16, 8192, 16, 4, 128256, 2, 4096}};
