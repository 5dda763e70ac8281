/* write_logits MODE MODEL ID...: writes the model's f32 logits for those tokens to standard output,
 * for the comparison with `transformers`. */
#include "apps/common/options.h"
#include "apps/nanogpt/sources.h"

#include <stdlib.h>

static bool write_logits(pool *memory, const reel_compile_options *options, const char *model,
                         int count, char **ids)
{
    const saved_model *saved = open_pretrained(memory, model);
    if (!saved)
        return false;
    int32_t *tokens = POOL_NEW(memory, int32_t, (size_t)count);
    for (int i = 0; i < count; i++)
        tokens[i] = (int32_t)strtol(ids[i], NULL, 10);
    size_t size = (size_t)(count * saved->facts.config.vocab_size);
    float *logits = POOL_NEW(memory, float, size);

    reel_context *ctx = pool_cpu_context(memory);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *input = reel_input(tape, "tokens", REEL_I32, REEL_SHAPE(1, count));
    reel_output(model_logits(&saved->facts.config, &(model_input){.ids = input}), "logits");
    reel_step *step = reel_compile(tape, options);
    if (!saved_load_weights(saved, ctx))
        return false;
    reel_feed(step, "tokens", tokens, (size_t)count * sizeof *tokens);
    reel_run(step);
    reel_fetch(step, "logits", logits, size * sizeof *logits);
    return context_is_well(ctx, memory->error) &&
           fwrite(logits, sizeof *logits, size, stdout) == size;
}

int main(int argc, char **argv)
{
    error_slot error = {0};
    pool memory = pool_new(&error, NULL);
    reel_compile_options options = {0};
    bool written = argc > 3 && parse_mode(argv[1], &options.mode) &&
                   write_logits(&memory, &options, argv[2], argc - 3, argv + 3);
    if (!written)
        fprintf(stderr, "%s\n",
                !error_ok(&error) ? error.message : "usage: write_logits MODE MODEL ID...");
    pool_free(&memory);
    return written ? EXIT_SUCCESS : EXIT_FAILURE;
}
