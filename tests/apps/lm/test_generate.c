/* Generating: the cache against the plain model, and the rules that choose tokens. */
#include "tests/apps/fixture.h"

#include "apps/lm/generate/generator.h"

#include <math.h>

enum { BLOCK = 8, VOCABULARY = 11, WIDTH = 16 };

static const model_config config = {
    BLOCK,           VOCABULARY,   .n_layer = 2,          .n_head = 2,
    .n_embd = WIDTH, .bias = true, .family = &gpt2_family};

static bool keep(int32_t id, void *list)
{
    token_list_add(list, id);
    return true;
}

static token_list continued(pool *memory, const generator *steps, size_t prompt_length,
                            int64_t count)
{
    token_list prompt = {.memory = memory};
    token_list all = {.memory = memory};
    for (size_t i = 0; i < prompt_length; i++) {
        token_list_add(&prompt, (int32_t)(7 * i % VOCABULARY));
        token_list_add(&all, prompt.ids[i]);
    }
    assert_true(generate(steps, &prompt, count, keep, &all));
    assert_int_equal(all.count, prompt_length + (size_t)count);
    return all;
}

/* Large weights, so that every earlier token matters to the next. */
static void randomise(pool *memory, reel_context *ctx)
{
    for (int i = 0; i < reel_variable_count(ctx); i++) {
        reel_tensor_info info;
        reel_describe_variable(ctx, reel_variable_name(ctx, i), &info);
        float *values = arena_array(&memory->arena, info.bytes, 1);
        fill_random(values, info.bytes / sizeof(float), (uint64_t)i);
        if (info.parameter && info.shape.rank == 2)
            reel_write(ctx, info.name, values, info.bytes);
    }
}

static int32_t likeliest_without_cache(reel_step *plain, const int32_t *tokens, size_t count)
{
    size_t length = count < BLOCK ? count : BLOCK;
    int32_t window[BLOCK] = {0};
    int64_t best[BLOCK] = {0};
    memcpy(window, tokens + count - length, length * sizeof *window);
    reel_feed(plain, "tokens", window, sizeof window);
    reel_run(plain);
    reel_fetch(plain, "best", best, sizeof best);
    return (int32_t)best[length - 1];
}

static void the_cache_changes_nothing_even_past_the_block(void **state)
{
    reel_context *ctx = reel_open(&(reel_options){.device = test_device(), .seed = 1});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *tokens = reel_input(tape, "tokens", REEL_I32, REEL_SHAPE(1, BLOCK));
    reel_output(reel_argmax(model_logits(&config, &(model_input){.ids = tokens}), -1), "best");
    reel_step *plain = reel_compile(tape, NULL);
    generator steps = generator_compile(ctx, &config, &(sampling_rule){VOCABULARY, .top_p = 1},
                                        &(reel_compile_options){0});
    randomise(*state, ctx);
    assert_ok(ctx);
    int changes = 0;
    for (size_t length = 1; length <= BLOCK + 2; length++) {
        token_list all = continued(*state, &steps, length, 12);
        for (size_t i = length; i < all.count; i++) {
            assert_int_equal(all.ids[i], likeliest_without_cache(plain, all.ids, i));
            changes += all.ids[i] != all.ids[i - 1];
        }
    }
    assert_true(changes > 20);
    assert_ok(ctx);
    reel_close(ctx);
}

/* With the last norm's gain at zero, the logits are the first column of the table. */
static void assert_draws(pool *memory, sampling_rule rule, const double expected[4])
{
    enum { DRAWS = 2000 };
    const model_config constant = {
        BLOCK,           VOCABULARY,   .n_layer = 0,          .n_head = 1,
        .n_embd = WIDTH, .bias = true, .family = &gpt2_family};
    const float chances[VOCABULARY] = {0.2F, 0.4F, 0.1F, 0.3F, 9, 9, 9, 9, 9, 9, 9};
    float table[VOCABULARY][WIDTH] = {0};
    for (int id = 0; id < VOCABULARY; id++)
        table[id][0] = logf(chances[id]);
    reel_context *ctx = reel_open(&(reel_options){.device = test_device(), .seed = 2});
    generator steps = generator_compile(ctx, &constant, &rule, &(reel_compile_options){0});
    reel_write(ctx, "transformer.wte.weight", table, sizeof table);
    reel_write(ctx, "transformer.ln_f.weight", (float[WIDTH]){0}, WIDTH * sizeof(float));
    reel_write(ctx, "transformer.ln_f.bias", (float[WIDTH]){1}, WIDTH * sizeof(float));
    assert_ok(ctx);
    double shares[VOCABULARY] = {0};
    int repeats = 0;
    for (int i = 0; i < DRAWS / 2; i++) {
        token_list all = continued(memory, &steps, 1, 2);
        shares[all.ids[1]] += 1.0 / DRAWS;
        shares[all.ids[2]] += 1.0 / DRAWS;
        repeats += all.ids[1] == all.ids[2];
    }
    double chance_of_repeat = 0;
    for (int id = 0; id < VOCABULARY; id++) {
        double share = id < 4 ? expected[id] : 0;
        assert_close(shares[id], share, share > 0 ? 0.03 : 0);
        chance_of_repeat += share * share;
    }
    assert_close(2.0 * repeats / DRAWS, chance_of_repeat,
                 0.04); /* the two steps draw independently */
    reel_close(ctx);
}

static void draws_follow_the_rule_and_skip_padding(void **state)
{
    assert_draws(*state, (sampling_rule){4, .temperature = 1, .top_p = 1},
                 (double[]){0.2, 0.4, 0.1, 0.3});
    assert_draws(*state, (sampling_rule){4, .temperature = 0.5, .top_p = 1, .top_k = 2},
                 (double[]){0, 0.64, 0, 0.36});
    assert_draws(*state, (sampling_rule){4, .temperature = 1, .top_p = 0.75, .top_k = 200},
                 (double[]){2. / 9, 4. / 9, 0, 3. / 9});
    assert_draws(*state, (sampling_rule){4, .top_p = 1}, (double[]){0, 1, 0, 0});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(the_cache_changes_nothing_even_past_the_block),
        IN_FOLDER(draws_follow_the_rule_and_skip_padding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
