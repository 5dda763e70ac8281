/* Llama: RMS norm, rotary positions, grouped-query attention and SwiGLU, with the parameter names
 * of `transformers`. Tokens are integer tensors of [batch, length]. */
#pragma once

#include <reel/reel.h>

typedef struct {
    int64_t vocab_size, layers, width;
    int64_t hidden_width; /* inside the feed-forward layer */
    int64_t heads, key_heads;
} llama_config;

/* [batch, length, vocab_size]. */
reel_tensor *llama_logits(const llama_config *config, reel_tensor *tokens);
