/* A program written against version 1. It resumes the checkpoint that version 1 wrote, and must see
 * the losses that the unbroken run saw. Never edit it, or the checkpoint.
 *
 * usage: program_1 CHECKPOINT [write] */
#include <math.h>
#include <reel/reel.h>
#include <stdio.h>
#include <string.h>

enum { ROWS = 6, LENGTH = 4, TOKENS = ROWS * LENGTH, VOCABULARY = 7, WIDTH = 8 };
enum { SAVED_AFTER = 7, RESUMED = 6 }; /* the save falls inside an accumulation */

static reel_tensor *record_loss(reel_tape *tape)
{
    reel_shape batch = REEL_SHAPE(reel_dim(tape, "rows", ROWS + 2), LENGTH);
    reel_tensor *ids = reel_input(tape, "ids", REEL_I64, batch);
    reel_tensor *x = reel_nn_embedding(ids, "tokens", VOCABULARY, WIDTH, NULL);
    reel_scope_begin(tape, "block.%d", 0);
    reel_tensor *heads = reel_split_heads(reel_nn_layer_norm(x, "norm", NULL), 2);
    heads = reel_attention(heads, heads, heads, &(reel_attention_options){.causal = true});
    x = reel_add(x, reel_nn_linear(reel_merge_heads(heads), "out", WIDTH, NULL));
    x = reel_dropout(reel_gelu(reel_nn_batch_norm(x, "positions", NULL)), 0.25);
    reel_scope_end(tape);
    reel_tensor *logits = reel_nn_linear(x, "head", VOCABULARY,
                                         &(reel_linear_options){.weight_name = "/tokens.weight"});
    return reel_cross_entropy(logits, reel_input(tape, "targets", REEL_I64, batch), -1);
}

static reel_step *compile_training(reel_context *ctx)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *loss = record_loss(tape);
    reel_output(loss, "loss");
    reel_tensor *rate = reel_schedule_cosine(reel_update_count(tape, NULL), 0.05, 10,
                                             &(reel_schedule_options){.warmup = 2});
    reel_optimizer *optimizer = reel_optimizer_join(
        reel_sgd(rate, &(reel_sgd_options){.params = "*.bias", .momentum = 0.9}),
        reel_adamw(rate, &(reel_adamw_options){.weight_decay = 0.1}));
    reel_minimize(loss, optimizer, &(reel_minimize_options){.accumulate = 2, .clip_norm = 1});
    return reel_compile(tape, NULL);
}

static float train_on_batch(reel_step *step, int number)
{
    int64_t tokens[TOKENS + 1];
    for (int i = 0; i <= TOKENS; i++)
        tokens[i] = (i * i + number) % VOCABULARY;
    float loss = NAN;
    reel_resize(step, "rows", ROWS);
    reel_feed(step, "ids", tokens, TOKENS * sizeof *tokens);
    reel_feed(step, "targets", tokens + 1, TOKENS * sizeof *tokens);
    reel_run(step);
    reel_fetch(step, "loss", &loss, sizeof loss);
    return loss;
}

/* Also prints the losses that follow the save, for `expected` below. */
static void write_checkpoint(reel_context *ctx, const char *path)
{
    reel_step *step = compile_training(ctx);
    for (int number = 0; number < SAVED_AFTER; number++)
        train_on_batch(step, number);
    reel_metadata note = {"note", "kept since version 1"};
    reel_save(ctx, path, &(reel_file_options){.metadata = &note, .metadata_count = 1});
    for (int i = 0; i < RESUMED; i++)
        printf("%.6fF, ", train_on_batch(step, SAVED_AFTER + i));
}

static bool resumes(reel_context *ctx, const char *path)
{
    static const float expected[RESUMED] = {3.142691F, 2.356603F, 3.074507F,
                                            2.860712F, 2.405162F, 2.423008F};
    const char *note = reel_file_metadata(reel_file_open(ctx, path), "note");
    bool same = note && strcmp(note, "kept since version 1") == 0;
    reel_load(ctx, path, NULL);
    reel_step *step = compile_training(ctx);
    for (int i = 0; i < RESUMED; i++) {
        float loss = train_on_batch(step, SAVED_AFTER + i);
        printf("loss %f, expected %f\n", loss, expected[i]);
        same &= fabsf(loss - expected[i]) < 1e-4F;
    }
    return same;
}

int main(int argc, char **argv)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu", .seed = 1});
    bool passed = argc > 2 || (argc == 2 && resumes(ctx, argv[1]));
    if (argc > 2)
        write_checkpoint(ctx, argv[1]);
    if (reel_error(ctx))
        printf("%s\n", reel_error(ctx));
    passed &= !reel_error(ctx);
    reel_close(ctx);
    return passed ? 0 : 1;
}
