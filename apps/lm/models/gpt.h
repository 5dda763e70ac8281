/* nanoGPT's model, with its parameter names and initialisation. Tokens are integer tensors of
 * [batch, length], and the length is at most the block size. */
#pragma once

#include <reel/reel.h>

typedef struct {
    int64_t block_size, vocab_size, n_layer, n_head, n_embd;
    double dropout;
    bool bias;
    bool tanh_gelu; /* as OpenAI's GPT-2 was trained; nanoGPT has the erf form */
    bool own_head;  /* the output layer does not share the table of tokens */
} gpt_config;

/* Keeps every layer's keys and values in the context, so that a later token need not redo them. */
typedef struct {
    reel_dtype dtype;
    reel_tensor *start; /* how many tokens are cached already; NULL to start anew */
} gpt_cache;

/* [batch, length, vocab_size]. With a cache, which may be NULL, the last token's only. */
reel_tensor *gpt_logits(const gpt_config *config, reel_tensor *tokens, const gpt_cache *cache);
/* One block's attention layer, on [batch, length, n_embd]. */
reel_tensor *gpt_attention(const gpt_config *config, reel_tensor *x, const gpt_cache *cache);
/* The mean cross-entropy over the targets that are not -1. */
reel_tensor *gpt_loss(const gpt_config *config, reel_tensor *tokens, reel_tensor *targets);
