/* nanoGPT's model, with its parameter names and initialisation. */
#pragma once

#include "apps/lm/models/model.h"

/* [batch, length, vocab_size]. With a cache, the last token's only. */
reel_tensor *gpt_logits(const model_config *config, const model_input *input);
/* One block's attention layer, on [batch, length, n_embd]. */
reel_tensor *gpt_attention(const model_config *config, reel_tensor *x, const model_input *input);
/* The mean cross-entropy over the targets that are not -1. */
reel_tensor *gpt_loss(const model_config *config, reel_tensor *tokens, reel_tensor *targets);

/* The blocks' weights, for reel_compile_options.split_weights. */
#define GPT_SPLIT_WEIGHTS "*.c_attn.weight:0/3, *.c_fc.weight:0, *.c_proj.weight:1"
#define GPT_SPLIT_VOCABULARY ", *.wte.weight|*lm_head.weight:0"
