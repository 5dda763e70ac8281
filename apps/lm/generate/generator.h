/* Continues a prompt token by token, from a KV cache. The choice of each token is part of the
 * compiled step and stays on the device, so the next step starts before the host has seen it. */
#pragma once

#include "apps/lm/models/family.h"
#include "apps/lm/tokenizer/bpe.h"

typedef struct {
    int64_t vocabulary; /* ids from here on are padding, and never drawn */
    double temperature, top_p;
    int64_t top_k; /* 0 for all */
} sampling_rule;

typedef struct {
    reel_step *prefill; /* reads a whole window of tokens */
    reel_step *decode;  /* reads the one token that was drawn last */
    int64_t block_size;
    token_list stops; /* each of which ends a text, and is not part of it */
} generator;

/* The model with a block, and so a cache, little longer than `tokens`, if its weights allow that.
 */
model_config generator_fit_block(model_config config, int64_t tokens);

/* Declares the model's parameters too. A failure shows on the context. */
generator generator_compile(reel_context *ctx, const model_config *config,
                            const sampling_rule *rule, const reel_compile_options *options);

/* Gives `emit` up to `count` tokens after a prompt that is not empty. If it returns false, so does
 * this. */
typedef bool token_sink(int32_t id, void *user);
bool generate(const generator *steps, const token_list *prompt, int64_t count, token_sink *emit,
              void *user);
