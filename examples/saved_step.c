/* Shipping a step. One half of this program records, compiles and saves it; the other half trains
 * with it, and needs no model code and no compiler.
 *
 * usage: saved_step save FILE [TARGET] | saved_step train FILE; with no arguments it does both. */
#include "example.h"

#include <string.h>

enum { BATCH = 64 };

static int save(const char *path, const char *target)
{
    reel_context *ctx = reel_open(&(reel_options){.device = target ? "cpu" : NULL});
    reel_tape *tape = reel_tape_new(ctx);
    int64_t batch = reel_dim(tape, "batch", BATCH);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(batch, 1));
    reel_tensor *y = reel_input(tape, "y", REEL_F32, REEL_SHAPE(batch, 1));
    reel_tensor *hidden = reel_tanh(reel_nn_linear(x, "fc1", 16, NULL));
    reel_tensor *loss = reel_mse(reel_nn_linear(hidden, "fc2", 1, NULL), y);
    reel_output(loss, "loss");
    reel_minimize(loss, reel_adamw(reel_scalar(tape, 0.03), NULL), NULL);
    reel_save_step(reel_compile(tape, &(reel_compile_options){.target = target}), path);
    return finish(ctx, true);
}

static int train_from(const char *path)
{
    reel_context *ctx = reel_open(&(reel_options){.without_compiler = true});
    reel_step *step = reel_load_step(ctx, path);
    float x[BATCH / 2];
    float y[BATCH / 2];
    uint64_t random = 1;
    for (int i = 0; i < BATCH / 2; i++) {
        x[i] = 2 * uniform(&random) - 1;
        y[i] = sinf(3 * x[i]);
    }
    reel_resize(step, "batch", BATCH / 2);
    reel_feed(step, "x", x, sizeof x);
    reel_feed(step, "y", y, sizeof y);
    return finish(ctx, train(step, 300) < 0.01);
}

int main(int argc, char **argv)
{
    if (argc >= 3 && strcmp(argv[1], "save") == 0)
        return save(argv[2], argv[3]);
    if (argc == 3 && strcmp(argv[1], "train") == 0)
        return train_from(argv[2]);
    if (argc > 1) {
        fprintf(stderr, "usage: %s [save FILE [TARGET] | train FILE]\n", argv[0]);
        return 2;
    }
    int failed = save("sine.step", NULL) || train_from("sine.step");
    remove("sine.step");
    return failed;
}
