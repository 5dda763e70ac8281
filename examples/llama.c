/* The Llama of apps/lm/models/llama.c learns to repeat the token two places back, which it can do
 * only by attending to it. Its rate warms up and decays, and its gradients are clipped. */
#include "apps/lm/models/llama.h"
#include "example.h"

enum { BATCH = 16, LENGTH = 16, VOCABULARY = 16, UPDATES = 150 };

static const model_config model = {.vocab_size = VOCABULARY,
                                   .n_layer = 2,
                                   .n_head = 4,
                                   .n_embd = 32,
                                   .own_head = true,
                                   .llama = {.hidden_width = 64, .key_heads = 2}};

int main(void)
{
    reel_context *ctx = reel_open(NULL);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *tokens = reel_randint(tape, REEL_SHAPE(BATCH, LENGTH), VOCABULARY);
    reel_tensor *targets = reel_pad(tokens, 1, 2, -2, -1);
    reel_tensor *loss =
        reel_cross_entropy(llama_logits(&model, &(model_input){.ids = tokens}), targets, -1);
    reel_output(loss, "loss");

    reel_tensor *rate =
        reel_schedule_cosine(reel_update_count(tape, NULL), 0.02, UPDATES,
                             &(reel_schedule_options){.warmup = 10, .floor = 0.002});
    reel_adamw_options options = {.weight_decay = 0.1, .decay_matrices_only = true};
    reel_minimize(loss, reel_adamw(rate, &options), &(reel_minimize_options){.clip_norm = 1});
    return finish(ctx, train(reel_compile(tape, NULL), UPDATES) < 0.2);
}
