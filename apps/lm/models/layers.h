/* The parts that the GPT and the Llama share. */
#pragma once

#include "apps/lm/models/model.h"

/* Whether the linear layer of this name, with or without its scopes, has an adapter. */
bool lora_adapts(const lora_config *lora, const char *layer);

/* A linear layer, with its adapter if it has one. A bias starts as zeros. */
reel_tensor *adapted_linear(const model_config *config, reel_tensor *x, const char *name,
                            int64_t features, double deviation, bool bias);

typedef struct {
    reel_tensor *q, *k, *v; /* [batch, heads, length, head size] */
    double scale;           /* 0 for the usual one */
    int64_t window;         /* 0 to see all earlier keys */
} attention_operands;

/* Each token attends to itself and to earlier ones, through the input's cache if it has one. */
reel_tensor *causal_attention(const model_config *config, const model_input *input,
                              attention_operands operands);

/* Of [batch, length, width], the tokens that need logits: with a cache, the last one only. */
reel_tensor *predicting_tokens(const model_input *input, reel_tensor *x);

/* In the scope lm_head, whoever owns the table. */
reel_tensor *head_logits(reel_tensor *x, reel_tensor *words);
