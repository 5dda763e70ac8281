/* A Llama-style model (RMS norm, rotary positions, grouped-query attention, SwiGLU) learns to
 * repeat the token two places back, which it can do only by attending to it. */
#include "example.h"

enum { BATCH = 16, LENGTH = 16, VOCABULARY = 16, WIDTH = 32, LAYERS = 2 };
enum { HEADS = 4, KEY_HEADS = 2, HEAD_SIZE = WIDTH / HEADS, UPDATES = 150 };

static reel_tensor *linear(reel_tensor *x, const char *name, int64_t features)
{
    return reel_nn_linear(x, name, features, &(reel_linear_options){.no_bias = true});
}

static reel_tensor *heads(reel_tensor *x, const char *name, int64_t count)
{
    return reel_split_heads(linear(x, name, count * HEAD_SIZE), count);
}

static reel_tensor *attention(reel_tensor *x, reel_tensor *positions)
{
    reel_tensor *q = reel_rotary(heads(x, "q", HEADS), positions, NULL);
    reel_tensor *k = reel_rotary(heads(x, "k", KEY_HEADS), positions, NULL);
    x = reel_attention(q, k, heads(x, "v", KEY_HEADS), &(reel_attention_options){.causal = true});
    return linear(reel_merge_heads(x), "out", WIDTH);
}

static reel_tensor *swiglu(reel_tensor *x)
{
    reel_tensor *halves[2];
    reel_chunk(linear(x, "up", 4 * WIDTH), -1, 2, halves);
    return linear(reel_mul(reel_silu(halves[0]), halves[1]), "down", WIDTH);
}

static reel_tensor *model(reel_tensor *tokens)
{
    reel_tape *tape = reel_tape_of(tokens);
    reel_tensor *positions = reel_arange(tape, reel_size(tokens, 1));
    reel_tensor *x = reel_nn_embedding(tokens, "tokens", VOCABULARY, WIDTH, NULL);
    for (int layer = 0; layer < LAYERS; layer++) {
        reel_scope_begin(tape, "layers.%d", layer);
        x = reel_add(x, attention(reel_nn_rms_norm(x, "norm1", NULL), positions));
        x = reel_add(x, swiglu(reel_nn_rms_norm(x, "norm2", NULL)));
        reel_scope_end(tape);
    }
    return linear(reel_nn_rms_norm(x, "norm", NULL), "head", VOCABULARY);
}

int main(void)
{
    reel_context *ctx = reel_open(NULL);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *tokens = reel_randint(tape, REEL_SHAPE(BATCH, LENGTH), VOCABULARY);
    reel_tensor *targets = reel_pad(tokens, 1, 2, -2, -1);
    reel_tensor *loss = reel_cross_entropy(model(tokens), targets, -1);
    reel_output(loss, "loss");

    reel_tensor *rate =
        reel_schedule_cosine(reel_update_count(tape, NULL), 0.02, UPDATES,
                             &(reel_schedule_options){.warmup = 10, .floor = 0.002});
    reel_adamw_options options = {.weight_decay = 0.1, .decay_matrices_only = true};
    reel_minimize(loss, reel_adamw(rate, &options), &(reel_minimize_options){.clip_norm = 1});
    return finish(ctx, train(reel_compile(tape, NULL), UPDATES) < 0.2);
}
