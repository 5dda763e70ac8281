/* A GPT like modded-nanogpt's: QK norm, ReLU squared, U-net skips, capped logits, and Muon. */
#include "apps/reel/workloads/workloads.h"

enum { LAYERS = 12 };

static reel_tensor *linear(reel_tensor *x, const char *name, int64_t features)
{
    return reel_nn_linear(x, name, features, &(reel_linear_options){.no_bias = true});
}

static reel_tensor *norm(reel_tensor *x)
{
    return reel_rms_norm(x, 1e-6);
}

static reel_tensor *learned(reel_tape *tape, const char *name, int64_t count, double start)
{
    return reel_param(tape, name, REEL_F32, REEL_SHAPE(count), reel_init_constant(start));
}

static reel_tensor *scaled(reel_tensor *x, reel_tensor *scales, int index)
{
    return reel_mul(reel_select(scales, 0, index), x);
}

static reel_tensor *block(reel_tensor *x, int64_t heads)
{
    int64_t width = reel_size(x, -1);
    reel_tensor *qkv[3], *at = reel_arange(reel_tape_of(x), reel_size(x, 1));
    reel_chunk(linear(norm(x), "qkv", 3 * width), -1, 3, qkv);
    reel_tensor *q = reel_rotary(norm(reel_split_heads(qkv[0], heads)), at, NULL);
    reel_tensor *k = reel_rotary(norm(reel_split_heads(qkv[1], heads)), at, NULL);
    reel_tensor *v = reel_split_heads(qkv[2], heads);
    reel_tensor *y = reel_attention(q, k, v, &(reel_attention_options){.causal = true});
    x = reel_add(x, linear(reel_merge_heads(y), "out", width));
    y = reel_square(reel_relu(linear(norm(x), "up", 4 * width)));
    return reel_add(x, linear(y, "down", width));
}

static void record(recording *into, const void *settings)
{
    (void)settings;
    reel_tape *tape = into->tape;
    const bool small = into->small;
    const int64_t width = small ? 32 : 768, heads = small ? 2 : 6, vocabulary = small ? 101 : 50304;
    const int layers = small ? 2 : LAYERS;
    reel_shape tokens = small ? REEL_SHAPE(2, 24) : REEL_SHAPE(16, 1024);
    reel_tensor *ids = index_input(into, "ids", tokens, vocabulary);
    reel_tensor *targets = index_input(into, "targets", tokens, vocabulary);
    reel_tensor *keep = learned(tape, "keep", layers, 1), *mix = learned(tape, "mix", layers, 0.1);
    reel_tensor *skip = learned(tape, "skip", layers / 2, 1), *outputs[LAYERS];
    reel_tensor *first = norm(reel_nn_embedding(ids, "embed", vocabulary, width, NULL)), *x = first;
    for (int i = 0; i < layers; i++) {
        reel_scope_begin(tape, "blocks.%d", i);
        if (i >= layers / 2)
            x = reel_add(x, scaled(outputs[layers - 1 - i], skip, i - layers / 2));
        x = outputs[i] = block(reel_add(scaled(x, keep, i), scaled(first, mix, i)), heads);
        reel_scope_end(tape);
    }
    reel_tensor *logits = linear(norm(x), "head", vocabulary);
    logits = reel_mul_scalar(reel_tanh(reel_div_scalar(logits, 30)), 30);
    reel_optimizer *muon =
        reel_muon(reel_scalar(tape, 0.02), &(reel_muon_options){.params = "blocks.*"});
    train_with(into, reel_cross_entropy(logits, targets, -100),
               reel_optimizer_join(muon, usual_adamw(tape, NULL)));
}

const workload speedrun_workload = {"speedrun", "a GPT with QK norm and Muon, 16 x 1024 tokens",
                                    record, NULL};
