/* A model that is ready to write, as plain sampling and chatting share it. */
#pragma once

#include "apps/lm/generate/generator.h"
#include "apps/lm/weights/saved.h"
#include "apps/nanogpt/settings.h"

#define SAMPLE_SEPARATOR "---------------"

/* Start one with its first four fields. */
typedef struct {
    pool *memory;
    const settings *given;
    const saved_model *saved;
    const tokenizer *tokenizer;
    reel_context *ctx;
    generator steps;
    int64_t written; /* tokens so far */
    double seconds;  /* that those took */
} sampler;

/* The value of a key that may also be FILE:PATH, or NULL. `source` gets a name for messages. */
const char *sampler_read_text(const sampler *writer, const char *key, const char *value,
                              const char **source);
/* Refuses a prompt that is empty, or that has a token which the model lacks. */
bool sampler_check_prompt(const sampler *writer, const token_list *prompt, const char *source);

/* Compiles and loads the model, for texts of about this many tokens. */
bool sampler_start(sampler *writer, int64_t tokens);
/* From here on a text ends at any of the tokens that the model's files say end one. */
void sampler_stop_at_ends(sampler *writer);

/* Prints the last `shown` tokens of a prompt, and then its continuation as it is drawn. `copy`, if
 * it is not NULL, gets the same. */
bool sampler_write(sampler *writer, const token_list *prompt, size_t shown, FILE *copy);
void sampler_report_speed(const sampler *writer);
