/* A small vision transformer learns which row of a noisy image is brighter. */
#include "example.h"

enum { BATCH = 32, SIDE = 8, PATCH = 4, WIDTH = 32, HEADS = 2 };

static reel_tensor *learned(reel_tape *tape, const char *name, int64_t rows)
{
    return reel_param(tape, name, REEL_F32, REEL_SHAPE(rows, WIDTH), reel_init_normal(0, 0.5));
}

/* A class token, then one token for each patch. */
static reel_tensor *tokens_of(reel_tensor *images)
{
    reel_tape *tape = reel_tape_of(images);
    reel_tensor *patches = reel_nn_conv2d(images, "patches", WIDTH, PATCH,
                                          &(reel_conv2d_options){.stride = {PATCH, PATCH}});
    reel_tensor *parts[] = {
        reel_expand(learned(tape, "class", 1), REEL_SHAPE(reel_size(images, 0), -1, -1)),
        reel_transpose(reel_flatten(patches, 2, 3), 1, 2),
    };
    reel_tensor *x = reel_cat(parts, 2, 1);
    return reel_add(x, learned(tape, "positions", reel_size(x, 1)));
}

static reel_tensor *block(reel_tensor *x)
{
    reel_tensor *qkv[3];
    reel_chunk(reel_nn_linear(reel_nn_layer_norm(x, "norm1", NULL), "qkv", 3 * WIDTH, NULL), -1, 3,
               qkv);
    for (int i = 0; i < 3; i++)
        qkv[i] = reel_split_heads(qkv[i], HEADS);
    reel_tensor *mixed = reel_merge_heads(reel_attention(qkv[0], qkv[1], qkv[2], NULL));
    x = reel_add(x, reel_nn_linear(mixed, "out", WIDTH, NULL));
    reel_tensor *hidden =
        reel_nn_linear(reel_nn_layer_norm(x, "norm2", NULL), "up", 2 * WIDTH, NULL);
    return reel_add(x, reel_nn_linear(reel_dropout(reel_gelu(hidden), 0.1), "down", WIDTH, NULL));
}

int main(void)
{
    reel_context *ctx = reel_open(NULL);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *labels = reel_randint(tape, REEL_SHAPE(BATCH), SIDE);
    reel_tensor *x = block(tokens_of(images_of_rows(labels, SIDE)));
    reel_tensor *logits = reel_nn_linear(reel_select(x, 1, 0), "head", SIDE, NULL);
    reel_tensor *loss = reel_cross_entropy(logits, labels, -1);
    reel_output(loss, "loss");
    reel_minimize(loss, reel_adamw(reel_scalar(tape, 0.005), NULL), NULL);
    return finish(ctx, train(reel_compile(tape, NULL), 150) < 0.2);
}
