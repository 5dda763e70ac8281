/* Llama: RMS norm, rotary positions, grouped-query attention and a gated feed-forward layer, with
 * the parameter names of `transformers`. Mistral, Qwen and Gemma are settings of it. */
#pragma once

#include "apps/lm/models/model.h"

/* [batch, length, vocab_size]. With a cache, the last token's only. */
reel_tensor *llama_logits(const model_config *config, const model_input *input);

/* The blocks' weights, for reel_compile_options.split_weights. Biases, adapters and the experts'
 * first layers follow by themselves. */
#define LLAMA_SPLIT_WEIGHTS                                                                        \
    "*.[qkv]_proj.weight|*.gate_proj.weight|*.up_proj.weight:0, "                                  \
    "*.o_proj.weight|*.down_proj.weight|*.experts.down_proj:-1"
#define LLAMA_SPLIT_VOCABULARY ", *.embed_tokens.weight|lm_head.weight:0"
