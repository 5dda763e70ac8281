/* GPT without biases at four sizes, and one of its attention layers by itself. */
#include "apps/reel/workloads/workloads.h"

typedef struct {
    int64_t batch, length, layers, heads, width, vocabulary;
    double dropout;
} gpt_shape;

static const reel_norm_options no_bias = {.no_bias = true};

static reel_tensor *self_attention(reel_tensor *x, const gpt_shape *shape,
                                   const reel_linear_options *linear)
{
    reel_tensor *parts[3];
    reel_chunk(reel_nn_linear(x, "qkv", 3 * shape->width, linear), -1, 3, parts);
    for (int i = 0; i < 3; i++)
        parts[i] = reel_split_heads(parts[i], shape->heads);
    reel_tensor *mixed =
        reel_attention(parts[0], parts[1], parts[2],
                       &(reel_attention_options){.causal = true, .dropout = shape->dropout});
    return reel_nn_linear(reel_merge_heads(mixed), "out", shape->width, linear);
}

static reel_tensor *feed_forward(reel_tensor *x, const gpt_shape *shape,
                                 const reel_linear_options *linear)
{
    reel_tensor *hidden = reel_gelu(reel_nn_linear(x, "up", 4 * shape->width, linear));
    return reel_nn_linear(hidden, "down", shape->width, linear);
}

static void record_gpt(recording *into, const void *settings)
{
    const gpt_shape *shape = settings;
    reel_tape *tape = into->tape;
    reel_shape tokens = REEL_SHAPE(shape->batch, shape->length);
    reel_tensor *ids = index_input(into, "ids", tokens, shape->vocabulary);
    reel_tensor *targets = index_input(into, "targets", tokens, shape->vocabulary);
    reel_linear_options linear = {.no_bias = true, .weight_init = reel_init_normal(0, 0.02)};
    reel_tensor *table =
        reel_param(tape, "tokens.weight", REEL_F32, REEL_SHAPE(shape->vocabulary, shape->width),
                   linear.weight_init);
    reel_tensor *positions = reel_param(
        tape, "positions", REEL_F32, REEL_SHAPE(shape->length, shape->width), linear.weight_init);

    reel_tensor *x = reel_dropout(reel_add(reel_embedding(ids, table), positions), shape->dropout);
    for (int branch = 0; branch < 2 * shape->layers; branch++) {
        reel_scope_begin(tape, "h.%d.%s", branch / 2, branch % 2 ? "mlp" : "attention");
        reel_tensor *normed = reel_nn_layer_norm(x, "norm", &no_bias);
        reel_tensor *change = (branch % 2 ? feed_forward : self_attention)(normed, shape, &linear);
        x = reel_add(x, reel_dropout(change, shape->dropout));
        reel_scope_end(tape);
    }
    reel_tensor *logits = reel_linear(reel_nn_layer_norm(x, "norm", &no_bias), table);
    train_with_adamw(reel_cross_entropy(logits, targets, -100));
}

static void record_mha(recording *into, const void *settings)
{
    const gpt_shape *shape = settings;
    reel_tensor *x =
        normal_input(into, "x", REEL_F32, REEL_SHAPE(shape->batch, shape->length, shape->width));
    reel_tensor *y = self_attention(x, shape, &(reel_linear_options){.no_bias = true});
    output_gradients(reel_sum_all(reel_cast(y, REEL_F32)), &x, 1);
}

const workload gpt2_workload = {"gpt2", "GPT-2 124M, 12 x 1024 tokens", record_gpt,
                                &(const gpt_shape){12, 1024, 12, 12, 768, 50304, 0}};
const workload gpt2_xl_workload = {"gpt2-xl", "GPT-2 1.5B, 8 x 1024 tokens", record_gpt,
                                   &(const gpt_shape){8, 1024, 48, 25, 1600, 50304, 0}};
const workload char_workload = {"char", "nanoGPT's Shakespeare model, with dropout", record_gpt,
                                &(const gpt_shape){64, 256, 6, 6, 384, 65, 0.2}};
const workload tiny_workload = {"tiny", "nanoGPT's model for CPUs", record_gpt,
                                &(const gpt_shape){12, 64, 4, 4, 128, 65, 0}};
const workload mha_workload = {"mha", "one attention layer, 8 x 1024 x 768, with no update",
                               record_mha, &(const gpt_shape){8, 1024, 1, 12, 768, 0, 0}};
