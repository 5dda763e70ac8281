/* Fine-tunes a model that PyTorch exported, and saves it as a state dict; round_trip.py does the
 * steps before and after. The model learns whether a row of tokens starts with an odd one. */
#include "example.h"

enum { BATCH = 64, LENGTH = 6, WORDS = 20 };

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL.pt2 TUNED.safetensors\n", argv[0]);
        return 2;
    }
    reel_context *ctx = reel_open(NULL);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *tokens = reel_randint(tape, REEL_SHAPE(BATCH, LENGTH), WORDS);
    reel_tensor *labels = reel_remainder(reel_select(tokens, 1, 0), reel_int(tape, 2));

    reel_tensor *logits;
    reel_nn_module(tape, reel_module_open(ctx, argv[1]), "model", &tokens, 1, &logits, 1);
    reel_tensor *loss = reel_cross_entropy(logits, labels, -1);
    reel_output(loss, "loss");
    reel_minimize(loss, reel_adamw(reel_scalar(tape, 1e-2), NULL), NULL);
    float last_loss = train(reel_compile(tape, NULL), 60);

    /* The scope's variables alone, and without its name, are the model's state dict. */
    reel_save(ctx, argv[2], &(reel_file_options){.only = "model.*", .variable_prefix = "model."});
    return finish(ctx, last_loss < 0.1);
}
