/* A GPT whose MLPs are the top 2 of 16 SwiGLU experts, with no token dropped or padded. */
#include "apps/reel/workloads/workloads.h"

enum { TOP = 2 };

typedef struct {
    int64_t width, layers, heads, experts, hidden, vocabulary, batch, length;
} sizes;

static reel_tensor *linear(reel_tensor *x, const char *name, int64_t features)
{
    reel_linear_options options = {.no_bias = true, .weight_init = reel_init_normal(0, 0.02)};
    return reel_nn_linear(x, name, features, &options);
}

static reel_tensor *table(reel_tape *tape, const char *name, int64_t rows, int64_t width)
{
    return reel_param(tape, name, REEL_F32, REEL_SHAPE(rows, width), reel_init_normal(0, 0.02));
}

static reel_tensor *attention(reel_tensor *x, int64_t heads)
{
    reel_tensor *qkv[3];
    reel_chunk(linear(x, "qkv", 3 * reel_size(x, -1)), -1, 3, qkv);
    for (int i = 0; i < 3; i++)
        qkv[i] = reel_split_heads(qkv[i], heads);
    reel_tensor *y =
        reel_attention(qkv[0], qkv[1], qkv[2], &(reel_attention_options){.causal = true});
    return linear(reel_merge_heads(y), "out", reel_size(x, -1));
}

static void record(recording *into, const void *settings)
{
    static const sizes small = {32, 1, 2, 4, 48, 101, 2, 24};
    const sizes *model = into->small ? &small : settings;
    const reel_experts_options options = {.weight_init = reel_init_normal(0, 0.02)};
    reel_tape *tape = into->tape;
    reel_shape tokens = REEL_SHAPE(model->batch, model->length);
    reel_tensor *ids = index_input(into, "ids", tokens, model->vocabulary);
    reel_tensor *targets = index_input(into, "targets", tokens, model->vocabulary);
    reel_tensor *x =
        reel_embedding(ids, table(tape, "embed.weight", model->vocabulary, model->width));
    x = reel_add(x, table(tape, "positions", model->length, model->width));
    reel_tensor *balance = reel_scalar(tape, 0);
    for (int i = 0; i < model->layers; i++) {
        reel_scope_begin(tape, "layers.%d", i);
        x = reel_add(x, attention(reel_nn_rms_norm(x, "norm1", NULL), model->heads));
        reel_mixture mixed = reel_nn_experts(reel_nn_rms_norm(x, "norm2", NULL), "mlp",
                                             model->experts, TOP, model->hidden, &options);
        x = reel_add(x, mixed.output);
        balance = reel_add(balance, mixed.routing.balance);
        reel_scope_end(tape);
    }
    reel_tensor *logits = linear(reel_nn_rms_norm(x, "norm", NULL), "head", model->vocabulary);
    train_with_adamw(
        into, reel_add(reel_cross_entropy(logits, targets, -100), reel_mul_scalar(balance, 0.01)));
}

const workload moe_workload = {"moe", "a GPT with the top 2 of 16 experts, 8 x 1024 tokens", record,
                               &(const sizes){768, 6, 12, 16, 1024, 32000, 8, 1024}};
