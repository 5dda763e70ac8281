/* A small transformer that learns a fixed walk through its vocabulary. */
#include "tests/runtime/lean/model.h"

#include <stdlib.h>
#include <string.h>

enum { VOCABULARY = 64 };

setup usual_setup(void)
{
    bool real_gpu = strncmp(test_device(), "cuda", strlen("cuda")) == 0;
    setup how = {.width = real_gpu ? 256 : 32, .layers = 1, .batch = 2};
    how.length = real_gpu ? 256 : 16;
    how.compile.deterministic = true;
    how.compile.precision = test_on_gpu() ? REEL_BF16 : REEL_F32;
    return how;
}

int mode_count(void)
{
    return test_on_gpu() ? 1 : 2;
}

static reel_tensor *linear(reel_tensor *x, const char *name, int64_t features)
{
    return reel_nn_linear(x, name, features, &(reel_linear_options){.no_bias = true});
}

static reel_tensor *block(reel_tensor *x)
{
    int64_t width = reel_size(x, -1), heads = width > 128 ? width / 64 : 2;
    reel_tensor *qkv[3];
    reel_chunk(linear(reel_nn_rms_norm(x, "norm1", NULL), "qkv", 3 * width), -1, 3, qkv);
    for (int i = 0; i < 3; i++)
        qkv[i] = reel_split_heads(qkv[i], heads);
    reel_tensor *mixed =
        reel_attention(qkv[0], qkv[1], qkv[2], &(reel_attention_options){.causal = true});
    x = reel_add(x, linear(reel_merge_heads(mixed), "out", width));
    reel_tensor *hidden = reel_gelu(linear(reel_nn_rms_norm(x, "norm2", NULL), "up", 4 * width));
    return reel_add(x, linear(hidden, "down", width));
}

trainer trainer_open(setup how)
{
    trainer run = {how, test_open(7), NULL};
    reel_store_params(run.ctx, NULL, how.weights);
    return run;
}

void trainer_compile(trainer *run)
{
    const setup *how = &run->how;
    reel_tape *tape = reel_tape_new(run->ctx);
    reel_shape tokens = REEL_SHAPE(how->batch, how->length);
    reel_tensor *table = reel_param(tape, "table", REEL_F32, REEL_SHAPE(VOCABULARY, how->width),
                                    reel_init_normal(0, 0.1));
    reel_tensor *x = reel_embedding(reel_input(tape, "ids", REEL_I32, tokens), table);
    for (int layer = 0; layer < how->layers; layer++) {
        reel_scope_begin(tape, "block%d", layer);
        x = block(x);
        reel_scope_end(tape);
    }
    reel_tensor *loss = reel_cross_entropy(reel_linear(reel_nn_rms_norm(x, "norm", NULL), table),
                                           reel_input(tape, "targets", REEL_I32, tokens), -1);
    reel_output(loss, "loss");
    reel_tensor *rate = reel_scalar(tape, 0.1 / (double)how->width);
    reel_optimizer *optimizer = reel_adamw(rate, &(reel_adamw_options){.weight_decay = 0.1});
    if (how->muon)
        optimizer = reel_optimizer_join(reel_muon(rate, &(reel_muon_options){.params = "block*"}),
                                        optimizer);
    reel_minimize(loss, optimizer, &how->update);
    run->step = reel_compile(tape, &how->compile);
    reel_tape_free(tape);
}

trainer trainer_start(setup how)
{
    trainer run = trainer_open(how);
    trainer_compile(&run);
    assert_ok(run.ctx);
    return run;
}

float train(trainer run, int first, int end)
{
    size_t count = (size_t)(run.how.batch * run.how.length);
    int32_t *walk = malloc((count + 1) * sizeof *walk);
    for (int batch = first; batch < end; batch++) {
        walk[0] = batch * 11 % VOCABULARY;
        for (size_t i = 0; i < count; i++)
            walk[i + 1] = (5 * walk[i] + 3) % VOCABULARY;
        reel_feed(run.step, "ids", walk, count * sizeof *walk);
        reel_feed(run.step, "targets", walk + 1, count * sizeof *walk);
        reel_run(run.step);
    }
    free(walk);
    assert_ok(run.ctx);
    return fetch_float(run.step, "loss");
}

reel_step_info facts_of(trainer run)
{
    reel_step_info info;
    reel_describe_step(run.step, &info);
    assert_ok(run.ctx);
    return info;
}

void assert_same_variables(reel_context *actual, reel_context *expected)
{
    assert_int_equal(reel_variable_count(actual), reel_variable_count(expected));
    for (int i = 0; i < reel_variable_count(expected); i++) {
        reel_tensor_info info;
        reel_describe_variable(expected, reel_variable_name(expected, i), &info);
        if (strstr(info.name, "grad_sum")) /* which holds nothing between updates */
            continue;
        char *both = malloc(2 * info.bytes);
        reel_read(actual, info.name, both, info.bytes);
        reel_read(expected, info.name, both + info.bytes, info.bytes);
        assert_ok(actual);
        bool same = memcmp(both, both + info.bytes, info.bytes) == 0;
        free(both);
        if (!same)
            fail_msg("\"%s\" differs", info.name);
    }
}
