/* nanogpt sample: prints continuations of a prompt as they are drawn. Standard output carries
 * only the samples. */
#include "apps/nanogpt/commands.h"

#include "apps/common/unicode.h"
#include "apps/lm/generate/generator.h"
#include "apps/nanogpt/device.h"
#include "apps/nanogpt/sources.h"
#include "core/clock.h"

#include <errno.h>
#include <string.h>

#define FILE_PREFIX "FILE:"

enum { MAX_PROMPT_BYTES = 64 << 20 };

typedef struct {
    const tokenizer *tokenizer;
    utf8_printer characters;
    error_slot *error;
} printer;

static bool print_token(int32_t id, void *user)
{
    printer *out = user;
    utf8_print(&out->characters, out->tokenizer->pieces[id]);
    return fflush(stdout) == 0 ||
           refuse(out->error, "cannot write the output: %s", strerror(errno));
}

static bool read_prompt(const settings *given, const tokenizer *tokens, int64_t vocabulary,
                        token_list *prompt)
{
    bool is_file = strncmp(given->start, FILE_PREFIX, strlen(FILE_PREFIX)) == 0;
    const char *source = is_file ? given->start + strlen(FILE_PREFIX) : "start";
    const char *start =
        is_file ? textfile_read(prompt->memory, source, MAX_PROMPT_BYTES) : given->start;
    if (!start)
        return false;
    /* The default is a line end, which a text of one line never taught. */
    if (!settings_given(given, "start") && !tokens->rules && !tokens->character_ids['\n'])
        token_list_add(prompt, 0);
    else if (!tokenizer_encode(tokens, start, prompt))
        return refuse_within(prompt->memory->error, "%s", source);
    for (size_t i = 0; i < prompt->count; i++)
        if (prompt->ids[i] >= vocabulary)
            return refuse(prompt->memory->error, "%s: token %d is beyond the model's %lld", source,
                          prompt->ids[i], (long long)vocabulary);
    return prompt->count > 0 ||
           refuse(prompt->memory->error, "%s is empty, but a prompt needs at least one token",
                  source);
}

static bool print_samples(const settings *given, const generator *steps, const tokenizer *tokens,
                          const token_list *prompt)
{
    printer out = {tokens, {.stream = stdout}, prompt->memory->error};
    double started = clock_seconds();
    for (int64_t sample = 0; sample < given->num_samples; sample++) {
        for (size_t i = 0; i < prompt->count; i++)
            utf8_print(&out.characters, tokens->pieces[prompt->ids[i]]);
        bool generated = generate(steps, prompt, given->max_new_tokens, print_token, &out);
        utf8_print_end(&out.characters);
        puts(generated ? "\n---------------" : "");
        if (!generated)
            return false;
    }
    double count = (double)given->num_samples * (double)given->max_new_tokens;
    double seconds = clock_seconds() - started;
    fprintf(stderr, "%.0f tokens in %.2f s: %.0f tokens/s\n", count, seconds, count / seconds);
    return true;
}

bool command_sample(pool *memory, const settings *given)
{
    if (!device_check_settings(given, memory->error))
        return false;
    const saved_model *saved = open_chosen(memory, given->init_from, given->out_dir);
    const tokenizer *tokens = saved ? saved_tokenizer(memory, saved) : NULL;
    if (!tokens)
        return false;
    const model_config *config = &saved->facts.config;
    sampling_rule rule = {tokens->count < config->vocab_size ? tokens->count : config->vocab_size,
                          given->temperature, given->top_p, given->top_k};
    token_list prompt = {.memory = memory};
    reel_compile_options options;
    reel_context *ctx = read_prompt(given, tokens, rule.vocabulary, &prompt)
                            ? device_open(memory, given, (uint64_t)given->seed, &options)
                            : NULL;
    if (!ctx)
        return false;
    model_config fitted =
        generator_fit_block(*config, (int64_t)prompt.count + given->max_new_tokens);
    generator steps = generator_compile(ctx, &fitted, &rule, &options);
    bool printed = context_is_well(ctx, memory->error) && saved_load_weights(saved, ctx) &&
                   print_samples(given, &steps, tokens, &prompt);
    return context_is_well(ctx, memory->error) && printed;
}
