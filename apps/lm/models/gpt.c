/* A GPT, written with public ops. The compiler derives its backward and finds its kernels. */
#include "apps/lm/models/gpt.h"

#include <math.h>

#define DEVIATION 0.02

static reel_tensor *linear(const gpt_config *config, reel_tensor *x, const char *name,
                           int64_t features, double deviation)
{
    return reel_nn_linear(x, name, features,
                          &(reel_linear_options){.no_bias = !config->bias,
                                                 .weight_init = reel_init_normal(0, deviation),
                                                 .bias_init = reel_init_constant(0)});
}

/* Back onto the residual stream, scaled so that its variance does not grow with depth. */
static reel_tensor *project(const gpt_config *config, reel_tensor *x, const char *name)
{
    double deviation = DEVIATION / sqrt(2 * (double)config->n_layer);
    return reel_dropout(linear(config, x, name, config->n_embd, deviation), config->dropout);
}

static reel_tensor *norm(const gpt_config *config, reel_tensor *x, const char *name)
{
    return reel_nn_layer_norm(x, name, &(reel_norm_options){.no_bias = !config->bias});
}

/* Writes `fresh` into its place in a cache, and returns the whole cache. */
static reel_tensor *remember(const gpt_config *config, const gpt_cache *cache, const char *name,
                             reel_tensor *fresh)
{
    reel_shape shape = reel_shape_of(fresh);
    shape.sizes[2] = config->block_size;
    reel_tensor *kept =
        reel_transient(reel_tape_of(fresh), name, cache->dtype, shape, reel_init_constant(0));
    int64_t length = reel_size(fresh, 2);
    reel_copy_(cache->start ? reel_narrow(kept, 2, cache->start, length)
                            : reel_slice(kept, 2, 0, length, 1),
               fresh);
    return kept;
}

static reel_tensor *not_in_the_future(const reel_position *at, void *start)
{
    return reel_le(at->key, reel_add(at->query, start));
}

static reel_tensor *attend(const gpt_config *config, const gpt_cache *cache, reel_tensor *q,
                           reel_tensor *k, reel_tensor *v)
{
    reel_tensor *keys = cache ? remember(config, cache, "keys", k) : NULL;
    reel_tensor *values = cache ? remember(config, cache, "values", v) : NULL;
    if (!cache || !cache->start)
        return reel_attention(
            q, k, v, &(reel_attention_options){.causal = true, .dropout = config->dropout});
    reel_attention_options options = {.visible = not_in_the_future, .user = cache->start};
    return reel_cast_like(reel_attention(reel_cast(q, cache->dtype), keys, values, &options), q);
}

reel_tensor *gpt_attention(const gpt_config *config, reel_tensor *x, const gpt_cache *cache)
{
    reel_tensor *qkv[3];
    reel_chunk(linear(config, x, "attn.c_attn", 3 * config->n_embd, DEVIATION), -1, 3, qkv);
    for (int i = 0; i < 3; i++)
        qkv[i] = reel_split_heads(qkv[i], config->n_head);
    reel_tensor *mixed = attend(config, cache, qkv[0], qkv[1], qkv[2]);
    return project(config, reel_merge_heads(mixed), "attn.c_proj");
}

static reel_tensor *mlp(const gpt_config *config, reel_tensor *x)
{
    x = linear(config, x, "mlp.c_fc", 4 * config->n_embd, DEVIATION);
    return project(config, config->tanh_gelu ? reel_gelu_tanh(x) : reel_gelu(x), "mlp.c_proj");
}

static reel_tensor *table(reel_tape *tape, const char *name, int64_t rows, int64_t width)
{
    return reel_param(tape, name, REEL_F32, REEL_SHAPE(rows, width),
                      reel_init_normal(0, DEVIATION));
}

reel_tensor *gpt_logits(const gpt_config *config, reel_tensor *tokens, const gpt_cache *cache)
{
    reel_tape *tape = reel_tape_of(tokens);
    int64_t length = reel_size(tokens, 1);
    reel_scope_begin(tape, "transformer");
    reel_tensor *words = table(tape, "wte.weight", config->vocab_size, config->n_embd);
    reel_tensor *places = table(tape, "wpe.weight", config->block_size, config->n_embd);
    places = cache && cache->start ? reel_narrow(places, 0, cache->start, length)
                                   : reel_slice(places, 0, 0, length, 1);
    reel_tensor *x = reel_dropout(reel_add(reel_embedding(tokens, words), places), config->dropout);
    for (int layer = 0; layer < config->n_layer; layer++) {
        reel_scope_begin(tape, "h.%d", layer);
        x = reel_add(x, gpt_attention(config, norm(config, x, "ln_1"), cache));
        x = reel_add(x, mlp(config, norm(config, x, "ln_2")));
        reel_scope_end(tape);
    }
    if (cache)
        x = reel_narrow(x, 1, reel_int(tape, reel_size_sub(tape, length, 1)), 1);
    x = norm(config, x, "ln_f");
    reel_scope_end(tape);
    if (config->own_head)
        words = table(tape, "lm_head.weight", config->vocab_size, config->n_embd);
    return reel_linear(x, words);
}

reel_tensor *gpt_loss(const gpt_config *config, reel_tensor *tokens, reel_tensor *targets)
{
    return reel_cross_entropy(gpt_logits(config, tokens, NULL), targets, -1);
}
