/* A Llama-style model: RMS norm, rotary positions, grouped-query attention and SwiGLU. */
#include "apps/reel/workloads/workloads.h"

enum { BATCH = 12, LENGTH = 1024, LAYERS = 12, WIDTH = 768, HIDDEN = 2048, VOCABULARY = 32000 };
enum { HEADS = 12, KEY_HEADS = 4, HEAD_SIZE = WIDTH / HEADS };

static reel_tensor *linear(reel_tensor *x, const char *name, int64_t features)
{
    return reel_nn_linear(
        x, name, features,
        &(reel_linear_options){.no_bias = true, .weight_init = reel_init_normal(0, 0.02)});
}

static reel_tensor *heads(reel_tensor *x, const char *name, int64_t count)
{
    return reel_split_heads(linear(x, name, count * HEAD_SIZE), count);
}

static reel_tensor *self_attention(reel_tensor *x)
{
    reel_tensor *positions = reel_arange(reel_tape_of(x), LENGTH);
    reel_tensor *q = reel_rotary(heads(x, "q", HEADS), positions, NULL);
    reel_tensor *k = reel_rotary(heads(x, "k", KEY_HEADS), positions, NULL);
    reel_tensor *mixed =
        reel_attention(q, k, heads(x, "v", KEY_HEADS), &(reel_attention_options){.causal = true});
    return linear(reel_merge_heads(mixed), "out", WIDTH);
}

static reel_tensor *feed_forward(reel_tensor *x)
{
    reel_tensor *gate = reel_silu(linear(x, "gate", HIDDEN));
    return linear(reel_mul(gate, linear(x, "up", HIDDEN)), "down", WIDTH);
}

static void record_llama(recording *into, const void *settings)
{
    (void)settings;
    reel_tensor *ids = index_input(into, "ids", REEL_SHAPE(BATCH, LENGTH), VOCABULARY);
    reel_tensor *targets = index_input(into, "targets", REEL_SHAPE(BATCH, LENGTH), VOCABULARY);
    reel_tensor *x =
        reel_nn_embedding(ids, "tokens", VOCABULARY, WIDTH,
                          &(reel_embedding_options){.weight_init = reel_init_normal(0, 0.02)});
    for (int layer = 0; layer < LAYERS; layer++) {
        reel_scope_begin(into->tape, "layers.%d", layer);
        x = reel_add(x, self_attention(reel_nn_rms_norm(x, "norm1", NULL)));
        x = reel_add(x, feed_forward(reel_nn_rms_norm(x, "norm2", NULL)));
        reel_scope_end(into->tape);
    }
    reel_tensor *logits = linear(reel_nn_rms_norm(x, "norm", NULL), "head", VOCABULARY);
    train_with_adamw(reel_cross_entropy(logits, targets, -100));
}

const workload llama_workload = {"llama", "a Llama of 125M parameters, 12 x 1024 tokens",
                                 record_llama, NULL};
