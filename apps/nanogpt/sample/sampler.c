/* Loads a model for sampling, and prints what it writes. */
#include "apps/nanogpt/sample/sampler.h"

#include "apps/common/unicode.h"
#include "apps/nanogpt/device.h"
#include "core/clock.h"

#include <errno.h>
#include <string.h>

#define FILE_PREFIX "FILE:"

enum { MAX_PROMPT_BYTES = 64 << 20 };

const char *sampler_read_text(const sampler *writer, const char *key, const char *value,
                              const char **source)
{
    bool is_file = strncmp(value, FILE_PREFIX, strlen(FILE_PREFIX)) == 0;
    *source = is_file ? value + strlen(FILE_PREFIX) : key;
    if (is_file)
        return textfile_read(writer->memory, *source, MAX_PROMPT_BYTES);
    if (utf8_is_valid(value, strlen(value)))
        return value;
    refuse(writer->memory->error, "%s: the text is not UTF-8", key);
    return NULL;
}

static int64_t vocabulary(const sampler *writer)
{
    int64_t size = writer->saved->facts.config.vocab_size;
    return writer->tokenizer->count < size ? writer->tokenizer->count : size;
}

bool sampler_check_prompt(const sampler *writer, const token_list *prompt, const char *source)
{
    error_slot *error = writer->memory->error;
    for (size_t i = 0; i < prompt->count; i++)
        if (prompt->ids[i] >= vocabulary(writer))
            return refuse(error, "%s: token %d is beyond the model's %lld", source, prompt->ids[i],
                          (long long)vocabulary(writer));
    return prompt->count > 0 ||
           refuse(error, "%s is empty, but a prompt needs at least one token", source);
}

bool sampler_start(sampler *writer, int64_t tokens)
{
    const settings *given = writer->given;
    reel_compile_options options;
    writer->ctx = device_open(writer->memory, given, &writer->saved->facts.config,
                              (uint64_t)given->seed, &options);
    if (!writer->ctx)
        return false;
    sampling_rule rule = {vocabulary(writer), given->temperature, given->top_p, given->top_k};
    model_config fitted = generator_fit_block(writer->saved->facts.config, tokens);
    writer->steps = generator_compile(writer->ctx, &fitted, &rule, &options);
    writer->steps.stops.memory = writer->memory;
    return context_is_well(writer->ctx, writer->memory->error) &&
           saved_load_weights(writer->saved, writer->ctx);
}

void sampler_stop_at_ends(sampler *writer)
{
    saved_list_stops(writer->saved, &writer->steps.stops);
    token_list_add(&writer->steps.stops, writer->tokenizer->end_of_text);
}

typedef struct {
    sampler *writer;
    utf8_printer shown, copy;
    bool has_started;
} printer;

static void print_piece(printer *out, int32_t id)
{
    const tokenizer *tokens = out->writer->tokenizer;
    span piece = tokens->pieces[id];
    if (!out->has_started && tokens->drops_first_space && piece.size && piece.bytes[0] == ' ')
        piece = (span){piece.bytes + 1, piece.size - 1};
    out->has_started = true;
    utf8_print(&out->shown, piece);
    if (out->copy.stream)
        utf8_print(&out->copy, piece);
}

static bool print_token(int32_t id, void *user)
{
    printer *out = user;
    print_piece(out, id);
    out->writer->written++;
    return fflush(stdout) == 0 ||
           refuse(out->writer->memory->error, "cannot write the output: %s", strerror(errno));
}

bool sampler_write(sampler *writer, const token_list *prompt, size_t shown, FILE *copy)
{
    printer out = {writer, {.stream = stdout}, .copy.stream = copy};
    double started = clock_seconds();
    for (size_t i = prompt->count - shown; i < prompt->count; i++)
        print_piece(&out, prompt->ids[i]);
    bool generated =
        generate(&writer->steps, prompt, writer->given->max_new_tokens, print_token, &out);
    utf8_print_end(&out.shown);
    utf8_print_end(&out.copy);
    putchar('\n');
    writer->seconds += clock_seconds() - started;
    return context_is_well(writer->ctx, writer->memory->error) && generated;
}

void sampler_report_speed(const sampler *writer)
{
    fprintf(stderr, "%lld tokens in %.2f s: %.0f tokens/s\n", (long long)writer->written,
            writer->seconds, writer->written ? (double)writer->written / writer->seconds : 0);
}
