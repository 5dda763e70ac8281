/* A language model like Mamba-2: products within chunks of the sequence, and a scan that hands a
 * state from chunk to chunk. */
#include "apps/reel/workloads/workloads.h"

#include <math.h>

enum { TAPS = 4 };

static const reel_linear_options no_bias = {.no_bias = true};

/* exp(sums[i] - sums[j]) where j <= i, and 0 elsewhere. */
static reel_tensor *decays(reel_tensor *sums)
{
    reel_tensor *at = reel_arange(reel_tape_of(sums), reel_size(sums, -1));
    reel_tensor *later = reel_gt(at, reel_unsqueeze(at, 1));
    reel_tensor *ends = reel_unsqueeze(sums, -1);
    return reel_exp(reel_masked_fill(reel_sub(ends, reel_unsqueeze(sums, -2)), later, -INFINITY));
}

/* A chunk starts from the state that the one before it left. */
static void hand_on(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)index, (void)user;
    reel_tensor *state = step->carries[0], *added = step->inputs[0], *decay = step->inputs[1];
    step->outputs[0] = reel_cast_like(state, added);
    step->carries[0] = reel_add(reel_mul(state, decay), added);
}

/* m @ x for x of [..., rows, heads, size], as one product for all heads. */
static reel_tensor *for_all_heads(reel_tensor *m, reel_tensor *x)
{
    const reel_shape heads = REEL_SHAPE(reel_size(x, -2), reel_size(x, -1));
    return reel_unflatten(reel_matmul(m, reel_flatten(x, -2, -1)), -1, heads);
}

/* x is [batch, length, heads, size], a [batch, length, heads], b and c [batch, length, state]. */
static reel_tensor *state_space(reel_tensor *x, reel_tensor *a, reel_tensor *b, reel_tensor *c,
                                int64_t chunk)
{
    const reel_shape shape = reel_shape_of(x), chunks = REEL_SHAPE(-1, chunk);
    /* From here on the first axes are batch and chunk. */
    x = reel_unflatten(x, 1, chunks);
    a = reel_cumsum(reel_unflatten(a, 1, chunks), 2);
    b = reel_transpose(reel_unflatten(b, 1, chunks), 2, 3);
    c = reel_unflatten(c, 1, chunks);
    reel_tensor *scores = reel_unsqueeze(reel_matmul(c, b), 2);
    scores = reel_mul(scores, decays(reel_transpose(a, 2, 3)));
    reel_tensor *within = reel_transpose(reel_matmul(scores, reel_transpose(x, 2, 3)), 2, 3);

    a = reel_unsqueeze(a, -1);
    reel_tensor *total = reel_slice(a, 2, chunk - 1, chunk, 1);
    reel_tensor *added = for_all_heads(b, reel_mul(x, reel_exp(reel_sub(total, a))));
    reel_shape state = REEL_SHAPE(shape.sizes[0], reel_size(c, -1), shape.sizes[2], shape.sizes[3]);
    reel_scan_values states = {.inputs = {added, reel_exp(total)}};
    states.carries[0] = reel_zeros(reel_tape_of(x), REEL_F32, state);
    reel_scan(&states, hand_on, NULL, &(reel_scan_options){.axis = 1});

    reel_tensor *carried = reel_mul(for_all_heads(c, states.outputs[0]), reel_exp(a));
    return reel_reshape(reel_add(within, carried), shape);
}

/* Causal and depthwise, along axis 1 of [batch, length, channels]. */
static reel_tensor *convolve(reel_tensor *x)
{
    const reel_conv_options options = {.padding = {TAPS - 1}, .groups = reel_size(x, 2)};
    reel_tensor *y =
        reel_nn_conv(reel_transpose(x, 1, 2), "conv", options.groups, REEL_SHAPE(TAPS), &options);
    return reel_transpose(reel_slice(y, 2, 0, reel_size(x, 1), 1), 1, 2);
}

/* `size` is that of a head, of the state and of a chunk. */
static reel_tensor *layer(reel_tensor *u, int64_t size)
{
    reel_tape *tape = reel_tape_of(u);
    const int64_t width = reel_size(u, -1), inner = 2 * width, heads = inner / size;
    const int64_t mixed = inner + (2 * size);
    const reel_shape per_head = REEL_SHAPE(heads);
    reel_tensor *dt_bias =
        reel_param(tape, "dt_bias", REEL_F32, per_head, reel_init_uniform(-4, -2));
    reel_tensor *a_log = reel_param(tape, "a_log", REEL_F32, per_head, reel_init_uniform(0, 2));
    reel_tensor *skip = reel_param(tape, "skip", REEL_F32, per_head, reel_init_constant(1));
    reel_tensor *parts[3], *xbc[3], *y = reel_nn_rms_norm(u, "norm", NULL);
    y = reel_nn_linear(y, "in_proj", inner + mixed + heads, &no_bias);
    reel_split(y, -1, (int64_t[]){inner, mixed, heads}, 3, parts);
    reel_split(reel_silu(convolve(parts[1])), -1, (int64_t[]){inner, size, size}, 3, xbc);
    reel_tensor *x = reel_unflatten(xbc[0], -1, REEL_SHAPE(heads, size));
    reel_tensor *dt = reel_softplus(reel_add(parts[2], dt_bias));
    reel_tensor *a = reel_mul(dt, reel_neg(reel_exp(a_log)));
    y = state_space(reel_mul(x, reel_unsqueeze(dt, -1)), a, xbc[1], xbc[2], size);
    y = reel_flatten(reel_add(y, reel_mul(x, reel_unsqueeze(skip, -1))), 2, 3);
    y = reel_nn_rms_norm(reel_mul(y, reel_silu(parts[0])), "gated_norm", NULL);
    return reel_add(u, reel_nn_linear(y, "out_proj", width, &no_bias));
}

static void record(recording *into, const void *settings)
{
    (void)settings;
    const bool small = into->small;
    const int64_t vocabulary = small ? 50 : 32000;
    const reel_shape tokens = small ? REEL_SHAPE(2, 32) : REEL_SHAPE(8, 1024);
    reel_tensor *ids = index_input(into, "ids", tokens, vocabulary);
    reel_tensor *targets = index_input(into, "targets", tokens, vocabulary);
    reel_tensor *x = reel_nn_embedding(ids, "embedding", vocabulary, small ? 24 : 768, NULL);
    for (int i = 0; i < (small ? 2 : 4); i++) {
        reel_scope_begin(into->tape, "layers.%d", i);
        x = layer(x, small ? 8 : 64);
        reel_scope_end(into->tape);
    }
    x = reel_nn_linear(reel_nn_rms_norm(x, "norm", NULL), "head", vocabulary, &no_bias);
    train_with_adamw(into, reel_cross_entropy(x, targets, -100));
}

const workload mamba_workload = {"mamba", "four layers like Mamba-2's, 8 x 1024 tokens", record,
                                 NULL};
