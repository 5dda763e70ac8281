/* Linear layers with adapters, and causal attention with a cache, a window or packed examples. */
#include "apps/lm/models/layers.h"

#include <string.h>

bool lora_adapts(const lora_config *lora, const char *layer)
{
    const char *dot = strrchr(layer, '.');
    const char *name = dot ? dot + 1 : layer;
    for (const char *target = lora->rank ? lora->targets : ""; *target;) {
        size_t length = strcspn(target, ",");
        if (length == strlen(name) && strncmp(target, name, length) == 0)
            return true;
        target += length + (target[length] == ',');
    }
    return false;
}

/* As in peft, B starts as zeros, so a new adapter changes nothing. */
static reel_tensor *adapter(const lora_config *lora, reel_tensor *x, const char *name,
                            int64_t features)
{
    reel_tape *tape = reel_tape_of(x);
    reel_scope_begin(tape, "%s", name);
    x = reel_nn_linear(x, "lora_A", lora->rank, &(reel_linear_options){.no_bias = true});
    x = reel_nn_linear(
        reel_mul_scalar(x, lora->alpha / (double)lora->rank), "lora_B", features,
        &(reel_linear_options){.no_bias = true, .weight_init = reel_init_constant(0)});
    reel_scope_end(tape);
    return x;
}

reel_tensor *adapted_linear(const model_config *config, reel_tensor *x, const char *name,
                            int64_t features, double deviation, bool bias)
{
    reel_tensor *y =
        reel_nn_linear(x, name, features,
                       &(reel_linear_options){.no_bias = !bias,
                                              .weight_init = reel_init_normal(0, deviation),
                                              .bias_init = reel_init_constant(0),
                                              .dtype = config->dtype});
    const lora_config *lora = &config->lora;
    return lora_adapts(lora, name) ? reel_add(y, adapter(lora, x, name, features)) : y;
}

/* Writes `fresh` into its place in a cache, and returns the whole cache. */
static reel_tensor *remember(const model_config *config, const kv_cache *cache, const char *name,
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

/* What hides a key, besides the causal flag. Each may be NULL or 0. */
typedef struct {
    reel_tensor *start, *examples;
    int64_t window;
} key_limits;

static reel_tensor *example_at(reel_tensor *examples, reel_tensor *row, reel_tensor *token)
{
    return reel_index(examples, (reel_tensor *[]){row, token}, 2);
}

static reel_tensor *is_visible(const reel_position *at, void *user)
{
    const key_limits *limits = user;
    reel_tensor *query = limits->start ? reel_add(at->query, limits->start) : at->query;
    reel_tensor *conditions[3];
    int count = 0;
    if (limits->start)
        conditions[count++] = reel_le(at->key, query);
    if (limits->window)
        conditions[count++] =
            reel_lt(reel_sub(query, at->key), reel_int(reel_tape_of(query), limits->window));
    if (limits->examples)
        conditions[count++] = reel_eq(example_at(limits->examples, at->batch, at->query),
                                      example_at(limits->examples, at->batch, at->key));
    reel_tensor *visible = NULL;
    for (int i = 0; i < count; i++)
        visible = i ? reel_logical_and(visible, conditions[i]) : conditions[i];
    return visible;
}

reel_tensor *causal_attention(const model_config *config, const model_input *input,
                              attention_operands operands)
{
    const kv_cache *cache = input->cache;
    reel_tensor *q = operands.q;
    reel_tensor *keys = cache ? remember(config, cache, "keys", operands.k) : NULL;
    reel_tensor *values = cache ? remember(config, cache, "values", operands.v) : NULL;
    int64_t most_keys =
        cache ? config->block_size : reel_size_most(reel_tape_of(q), reel_size(q, 2));
    key_limits limits = {cache ? cache->start : NULL, input->examples,
                         operands.window < most_keys ? operands.window : 0};
    reel_attention_options options = {.causal = !limits.start, .scale = operands.scale};
    if (limits.start || limits.examples || limits.window) {
        options.visible = is_visible;
        options.user = &limits;
    }
    if (cache && cache->start)
        return reel_cast_like(reel_attention(reel_cast(q, cache->dtype), keys, values, &options),
                              q);
    options.dropout = config->dropout;
    return reel_attention(q, operands.k, operands.v, &options);
}

reel_tensor *predicting_tokens(const model_input *input, reel_tensor *x)
{
    if (!input->cache)
        return x;
    reel_tape *tape = reel_tape_of(x);
    return reel_narrow(x, 1, reel_int(tape, reel_size_sub(tape, reel_size(x, 1), 1)), 1);
}

reel_tensor *head_logits(reel_tensor *x, reel_tensor *words)
{
    reel_scope_begin(reel_tape_of(x), "lm_head");
    reel_tensor *logits = reel_linear(x, words);
    reel_scope_end(reel_tape_of(x));
    return logits;
}
