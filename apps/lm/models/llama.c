/* A Llama, written with public ops. */
#include "apps/lm/models/llama.h"

#include "apps/lm/models/layers.h"

#include <math.h>

static double deviation(const model_config *config)
{
    return config->llama.deviation > 0 ? config->llama.deviation : 0.02;
}

static reel_tensor *linear(const model_config *config, reel_tensor *x, const char *name,
                           int64_t features, bool bias)
{
    return adapted_linear(config, x, name, features, deviation(config), bias);
}

static reel_tensor *norm(const model_config *config, reel_tensor *x, const char *name)
{
    double eps = config->llama.norm_eps;
    if (!config->llama.gains_from_one)
        return reel_nn_rms_norm(x, name, &(reel_norm_options){.eps = eps, .dtype = config->dtype});
    reel_tape *tape = reel_tape_of(x);
    reel_scope_begin(tape, "%s", name);
    reel_tensor *weight = reel_param(tape, "weight", config->dtype, REEL_SHAPE(reel_size(x, -1)),
                                     reel_init_constant(0));
    x = reel_mul(reel_rms_norm(x, eps), reel_add_scalar(reel_cast(weight, REEL_F32), 1));
    reel_scope_end(tape);
    return x;
}

/* They broadcast against [batch, heads, length]. */
static reel_tensor *positions_of(const model_input *input)
{
    if (input->positions)
        return reel_unsqueeze(input->positions, 1);
    reel_tensor *positions = reel_arange(reel_tape_of(input->ids), reel_size(input->ids, 1));
    return input->cache && input->cache->start ? reel_add(positions, input->cache->start)
                                               : positions;
}

static reel_tensor *rotate(const rope_config *rope, reel_tensor *x, reel_tensor *positions)
{
    if (!rope->frequencies)
        return reel_rotary(x, positions, &(reel_rotary_options){.base = rope->base});
    int64_t half = reel_size(x, -1) / 2;
    reel_tensor *frequencies = reel_constant(reel_tape_of(x), REEL_F32, REEL_SHAPE(half),
                                             rope->frequencies, (size_t)half * sizeof(float));
    reel_tensor *angles = reel_mul(reel_unsqueeze(reel_cast(positions, REEL_F32), -1), frequencies);
    /* A head of one pair has the frequency 1, so it turns by the angle given as its position. */
    reel_tensor *pairs = reel_transpose(reel_unflatten(x, -1, REEL_SHAPE(2, half)), -2, -1);
    return reel_flatten(reel_transpose(reel_rotary(pairs, angles, NULL), -2, -1), -2, -1);
}

/* `norm_name` is NULL for the values, which are never normalized. */
static reel_tensor *heads(const model_config *config, reel_tensor *x, const char *name,
                          int64_t count, const char *norm_name)
{
    const llama_config *llama = &config->llama;
    int64_t size = llama->head_size ? llama->head_size : config->n_embd / config->n_head;
    x = reel_split_heads(linear(config, x, name, count * size, llama->qkv_bias), count);
    if (!norm_name || !llama->normalizes_heads)
        return x;
    return reel_cast_like(norm(config, x, norm_name), x); /* mixed precision would leave it f32 */
}

static reel_tensor *attention(const model_config *config, const model_input *input, reel_tensor *x,
                              bool slides)
{
    const llama_config *llama = &config->llama;
    const rope_config *rope = slides ? &llama->window_rope : &llama->rope;
    reel_tensor *positions = positions_of(input);
    reel_tensor *q = heads(config, x, "self_attn.q_proj", config->n_head, "self_attn.q_norm");
    q = rotate(rope, q, positions);
    reel_tensor *k = heads(config, x, "self_attn.k_proj", llama->key_heads, "self_attn.k_norm");
    k = rotate(rope, k, positions);
    reel_tensor *v = heads(config, x, "self_attn.v_proj", llama->key_heads, NULL);
    reel_tensor *mixed = causal_attention(
        config, input,
        (attention_operands){q, k, v, llama->attention_scale, slides ? llama->window : 0});
    return linear(config, reel_merge_heads(mixed), "self_attn.o_proj", config->n_embd,
                  llama->output_bias);
}

static reel_tensor *mlp(const model_config *config, reel_tensor *x)
{
    const llama_config *llama = &config->llama;
    reel_tensor *gate = linear(config, x, "mlp.gate_proj", llama->hidden_width, llama->mlp_bias);
    gate = config->tanh_gelu ? reel_gelu_tanh(gate) : reel_silu(gate);
    x = reel_mul(gate, linear(config, x, "mlp.up_proj", llama->hidden_width, llama->mlp_bias));
    return linear(config, x, "mlp.down_proj", config->n_embd, llama->mlp_bias);
}

/* Sums over the layers with experts, for each expert. */
typedef struct {
    reel_tensor *choices, *chances; /* of the tokens that chose it, and of its probabilities */
    int64_t layers;
} expert_usage;

static reel_tensor *mixture(const model_config *config, reel_tensor *x, expert_usage *usage)
{
    const experts_config *experts = &config->llama.experts;
    reel_mixture mixed = reel_nn_experts(
        x, "mlp", experts->count, experts->chosen, experts->hidden_width,
        &(reel_experts_options){.routing.unnormalized = !experts->normalizes,
                                .weight_init = reel_init_normal(0, deviation(config)),
                                .dtype = config->dtype});
    reel_tensor *choices = reel_cast(mixed.routing.counts, REEL_F32);
    reel_tensor *chances = reel_sum(reel_flatten(mixed.routing.probabilities, 0, 1), 0);
    usage->choices = usage->layers ? reel_add(usage->choices, choices) : choices;
    usage->chances = usage->layers ? reel_add(usage->chances, chances) : chances;
    usage->layers++;
    return mixed.output;
}

/* As in `transformers`, the balance is that of all layers together. */
static reel_tensor *balance_penalty(const experts_config *experts, const expert_usage *usage)
{
    reel_tensor *shares = reel_div(usage->choices, reel_sum_all(usage->choices));
    reel_tensor *chances = reel_div(usage->chances, reel_detach(reel_sum_all(usage->chances)));
    return reel_mul_scalar(reel_sum_all(reel_mul(shares, chances)),
                           experts->balance_weight * (double)(experts->count * experts->chosen));
}

static reel_tensor *block(const model_config *config, const model_input *input, reel_tensor *x,
                          int layer, expert_usage *usage)
{
    const llama_config *llama = &config->llama;
    reel_tensor *mixed = attention(config, input, norm(config, x, "input_layernorm"),
                                   llama->slides && llama->slides[layer]);
    if (!llama->normalizes_outputs) {
        x = reel_add(x, mixed);
        reel_tensor *normal = norm(config, x, "post_attention_layernorm");
        bool routes = llama->experts.routes && llama->experts.routes[layer];
        return reel_add(x, routes ? mixture(config, normal, usage) : mlp(config, normal));
    }
    x = reel_add(x, norm(config, mixed, "post_attention_layernorm"));
    reel_tensor *fed = mlp(config, norm(config, x, "pre_feedforward_layernorm"));
    return reel_add(x, norm(config, fed, "post_feedforward_layernorm"));
}

static reel_tensor *embed(const model_config *config, reel_tensor *ids)
{
    const llama_config *llama = &config->llama;
    reel_tensor *x = reel_nn_embedding(
        ids, "embed_tokens", config->vocab_size, config->n_embd,
        &(reel_embedding_options){.weight_init = reel_init_normal(0, deviation(config)),
                                  .dtype = config->dtype,
                                  .padding_index = llama->padding_token,
                                  .has_padding_index = llama->has_padding_token});
    if (config->dtype != REEL_F32) /* the residual stream is f32, however the weights are stored */
        x = reel_cast(x, REEL_F32);
    return llama->scales_embeddings ? reel_mul_scalar(x, sqrt((double)config->n_embd)) : x;
}

reel_tensor *llama_logits(const model_config *config, const model_input *input)
{
    reel_tape *tape = reel_tape_of(input->ids);
    reel_scope_begin(tape, "model");
    reel_tensor *x = embed(config, input->ids);
    expert_usage usage = {0};
    for (int layer = 0; layer < config->n_layer; layer++) {
        reel_scope_begin(tape, "layers.%d", layer);
        x = block(config, input, x, layer, &usage);
        reel_scope_end(tape);
    }
    if (input->penalty && usage.layers && config->llama.experts.balance_weight > 0)
        *input->penalty = balance_penalty(&config->llama.experts, &usage);
    x = norm(config, predicting_tokens(input, x), "norm");
    reel_scope_end(tape);
    if (config->own_head)
        return linear(config, x, "lm_head", config->vocab_size, false);
    return head_logits(x, reel_cast_like(reel_variable(tape, "model.embed_tokens.weight"), x));
}
