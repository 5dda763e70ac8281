/* A GPT, written with public ops. The compiler derives its backward and finds its kernels. */
#include "apps/lm/models/gpt.h"

#include "apps/lm/models/layers.h"

#include <math.h>

#define DEVIATION 0.02

static reel_tensor *linear(const model_config *config, reel_tensor *x, const char *name,
                           int64_t features, double deviation)
{
    return adapted_linear(config, x, name, features, deviation, config->bias);
}

/* Back onto the residual stream, scaled so that its variance does not grow with depth. */
static reel_tensor *project(const model_config *config, reel_tensor *x, const char *name)
{
    double deviation = DEVIATION / sqrt(2 * (double)config->n_layer);
    return reel_dropout(linear(config, x, name, config->n_embd, deviation), config->dropout);
}

static reel_tensor *norm(const model_config *config, reel_tensor *x, const char *name)
{
    return reel_nn_layer_norm(x, name, &(reel_norm_options){.no_bias = !config->bias});
}

reel_tensor *gpt_attention(const model_config *config, reel_tensor *x, const model_input *input)
{
    reel_tensor *qkv[3];
    reel_chunk(linear(config, x, "attn.c_attn", 3 * config->n_embd, DEVIATION), -1, 3, qkv);
    for (int i = 0; i < 3; i++)
        qkv[i] = reel_split_heads(qkv[i], config->n_head);
    reel_tensor *mixed = causal_attention(
        config, input, (attention_operands){.q = qkv[0], .k = qkv[1], .v = qkv[2]});
    return project(config, reel_merge_heads(mixed), "attn.c_proj");
}

static reel_tensor *mlp(const model_config *config, reel_tensor *x)
{
    x = linear(config, x, "mlp.c_fc", 4 * config->n_embd, DEVIATION);
    return project(config, config->tanh_gelu ? reel_gelu_tanh(x) : reel_gelu(x), "mlp.c_proj");
}

static reel_tensor *table(reel_tape *tape, const char *name, int64_t rows, int64_t width)
{
    return reel_param(tape, name, REEL_F32, REEL_SHAPE(rows, width),
                      reel_init_normal(0, DEVIATION));
}

static reel_tensor *embed_positions(const model_input *input, reel_tensor *places)
{
    int64_t length = reel_size(input->ids, 1);
    if (input->positions)
        return reel_embedding(input->positions, places);
    return input->cache && input->cache->start ? reel_narrow(places, 0, input->cache->start, length)
                                               : reel_slice(places, 0, 0, length, 1);
}

reel_tensor *gpt_logits(const model_config *config, const model_input *input)
{
    reel_tape *tape = reel_tape_of(input->ids);
    reel_scope_begin(tape, "transformer");
    reel_tensor *words = table(tape, "wte.weight", config->vocab_size, config->n_embd);
    reel_tensor *places = table(tape, "wpe.weight", config->block_size, config->n_embd);
    places = embed_positions(input, places);
    reel_tensor *x =
        reel_dropout(reel_add(reel_embedding(input->ids, words), places), config->dropout);
    for (int layer = 0; layer < config->n_layer; layer++) {
        reel_scope_begin(tape, "h.%d", layer);
        x = reel_add(x, gpt_attention(config, norm(config, x, "ln_1"), input));
        x = reel_add(x, mlp(config, norm(config, x, "ln_2")));
        reel_scope_end(tape);
    }
    x = norm(config, predicting_tokens(input, x), "ln_f");
    reel_scope_end(tape);
    if (config->own_head)
        words = table(tape, "lm_head.weight", config->vocab_size, config->n_embd);
    return head_logits(x, words);
}

reel_tensor *gpt_loss(const model_config *config, reel_tensor *tokens, reel_tensor *targets)
{
    return reel_cross_entropy(gpt_logits(config, &(model_input){.ids = tokens}), targets, -1);
}
