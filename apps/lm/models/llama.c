/* A Llama, written with public ops. */
#include "apps/lm/models/llama.h"

#define DEVIATION 0.02

static reel_tensor *linear(reel_tensor *x, const char *name, int64_t features)
{
    return reel_nn_linear(
        x, name, features,
        &(reel_linear_options){.no_bias = true, .weight_init = reel_init_normal(0, DEVIATION)});
}

static reel_tensor *heads(const llama_config *config, reel_tensor *x, const char *name,
                          int64_t count)
{
    return reel_split_heads(linear(x, name, count * (config->width / config->heads)), count);
}

static reel_tensor *attention(const llama_config *config, reel_tensor *x)
{
    reel_tensor *positions = reel_arange(reel_tape_of(x), reel_size(x, 1));
    reel_tensor *q =
        reel_rotary(heads(config, x, "self_attn.q_proj", config->heads), positions, NULL);
    reel_tensor *k =
        reel_rotary(heads(config, x, "self_attn.k_proj", config->key_heads), positions, NULL);
    reel_tensor *v = heads(config, x, "self_attn.v_proj", config->key_heads);
    reel_tensor *mixed = reel_attention(q, k, v, &(reel_attention_options){.causal = true});
    return linear(reel_merge_heads(mixed), "self_attn.o_proj", config->width);
}

static reel_tensor *mlp(const llama_config *config, reel_tensor *x)
{
    reel_tensor *gate = reel_silu(linear(x, "mlp.gate_proj", config->hidden_width));
    x = reel_mul(gate, linear(x, "mlp.up_proj", config->hidden_width));
    return linear(x, "mlp.down_proj", config->width);
}

reel_tensor *llama_logits(const llama_config *config, reel_tensor *tokens)
{
    reel_tape *tape = reel_tape_of(tokens);
    reel_scope_begin(tape, "model");
    reel_tensor *x =
        reel_nn_embedding(tokens, "embed_tokens", config->vocab_size, config->width,
                          &(reel_embedding_options){.weight_init = reel_init_normal(0, DEVIATION)});
    for (int layer = 0; layer < config->layers; layer++) {
        reel_scope_begin(tape, "layers.%d", layer);
        x = reel_add(x, attention(config, reel_nn_rms_norm(x, "input_layernorm", NULL)));
        x = reel_add(x, mlp(config, reel_nn_rms_norm(x, "post_attention_layernorm", NULL)));
        reel_scope_end(tape);
    }
    x = reel_nn_rms_norm(x, "norm", NULL);
    reel_scope_end(tape);
    return linear(x, "lm_head", config->vocab_size);
}
