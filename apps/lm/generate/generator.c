/* The two steps of sampling, and the loop that runs them. */
#include "apps/lm/generate/generator.h"

#include <string.h>

/* [1, 1]: one id, from [1, vocab_size] logits. */
static reel_tensor *choose(const sampling_rule *rule, reel_tensor *logits)
{
    logits = reel_cast(reel_slice(logits, -1, 0, rule->vocabulary, 1), REEL_F32);
    if (rule->temperature < 1e-30 || rule->top_k == 1 || rule->top_p == 0)
        return reel_argmax(logits, -1);
    logits = reel_div_scalar(logits, rule->temperature);
    int64_t kept = rule->top_k && rule->top_k < rule->vocabulary ? rule->top_k : rule->vocabulary;
    if (kept == rule->vocabulary && rule->top_p == 1)
        return reel_multinomial(reel_softmax(logits, -1), 1, true);
    reel_sorted best = reel_topk(logits, -1, kept);
    reel_tensor *chances = reel_softmax(best.values, -1);
    if (rule->top_p < 1) {
        reel_tensor *likelier = reel_sub(reel_cumsum(chances, -1), chances);
        chances = reel_masked_fill(
            chances, reel_gt(likelier, reel_scalar(reel_tape_of(logits), rule->top_p)), 0);
    }
    return reel_gather(best.indices, -1, reel_multinomial(chances, 1, true));
}

static reel_step *compile_step(reel_context *ctx, const model_config *config,
                               const sampling_rule *rule, const reel_compile_options *options,
                               bool continues)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tape_set_training(tape, false);
    reel_tensor *last =
        reel_transient(tape, "last_token", REEL_I32, REEL_SHAPE(1, 1), reel_init_constant(0));
    reel_tensor *cached =
        reel_transient(tape, "cached_tokens", REEL_I64, REEL_SCALAR, reel_init_constant(0));
    int64_t length = continues ? 1 : reel_dim(tape, "length", config->block_size);
    reel_tensor *tokens =
        continues ? last : reel_input(tape, "tokens", REEL_I32, REEL_SHAPE(1, length));
    kv_cache cache = {options->precision, continues ? cached : NULL};
    reel_copy_(
        last,
        choose(rule, reel_squeeze(
                         model_logits(config, &(model_input){.ids = tokens, .cache = &cache}), 1)));
    (continues ? reel_add_ : reel_copy_)(cached, reel_int(tape, length));
    reel_output(last, "token");
    reel_step *step = reel_compile(tape, options);
    reel_tape_free(tape);
    return step;
}

model_config generator_fit_block(model_config config, int64_t tokens)
{
    /* Powers of two let most prompts use kernels that are compiled already. */
    int64_t block = 256;
    while (block < tokens && block < config.block_size)
        block *= 2;
    if (!model_is_gpt(&config) && block < config.block_size)
        config.block_size = block;
    return config;
}

generator generator_compile(reel_context *ctx, const model_config *config,
                            const sampling_rule *rule, const reel_compile_options *options)
{
    generator steps = {.block_size = config->block_size};
    steps.prefill = compile_step(ctx, config, rule, options, false);
    steps.decode = compile_step(ctx, config, rule, options, true);
    return steps;
}

/* The latest tokens that the host has seen, at most a block of them. */
typedef struct {
    int32_t *ids;
    size_t count, most;
} window;

static void slide(window *recent, int32_t id)
{
    if (recent->count == recent->most)
        memmove(recent->ids, recent->ids + 1, --recent->count * sizeof id);
    recent->ids[recent->count++] = id;
}

static bool start(reel_step *step)
{
    reel_run(step);
    return reel_fetch_start(step, "token") == REEL_OK;
}

static bool start_anew(reel_step *prefill, const window *recent)
{
    reel_resize(prefill, "length", (int64_t)recent->count);
    reel_feed(prefill, "tokens", recent->ids, recent->count * sizeof *recent->ids);
    return start(prefill);
}

static bool finish(reel_step *step, int32_t *id)
{
    return reel_fetch_finish(step, "token", id, sizeof *id) == REEL_OK;
}

bool generate(const generator *steps, const token_list *prompt, int64_t count, token_sink *emit,
              void *user)
{
    pool memory = pool_beside(prompt->memory);
    size_t block = (size_t)steps->block_size;
    window recent = {POOL_NEW(&memory, int32_t, block), 0, block};
    for (size_t i = prompt->count > block ? prompt->count - block : 0; i < prompt->count; i++)
        slide(&recent, prompt->ids[i]);

    /* Positions are absolute, so once the text outgrows the block every cached key is stale, and
     * each token takes a pass over the whole window, as in nanoGPT. */
    bool well = true;
    reel_step *running = NULL;
    for (int64_t left = count; well && left > 0; left--) {
        if (!running)
            well = start_anew(running = steps->prefill, &recent);
        reel_step *next = left > 1 && recent.count < block ? steps->decode : NULL;
        int32_t id = 0;
        well = well && (!next || start(next)) && finish(running, &id);
        if (well && token_list_has(&steps->stops, id)) {
            well = !next || finish(next, &id); /* or else the next text would start with it */
            break;
        }
        well = well && emit(id, user);
        slide(&recent, id);
        running = next;
    }
    pool_free(&memory);
    return well;
}
