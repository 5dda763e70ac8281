/* The library knows no model: a user's own norm, loss and optimizer fuse as the built-in ones do.
 */
#include "tests/autograd/scene.h"

#include "apps/lm/models/gpt.h"

enum { BATCH = 8, LENGTH = 512, LAYERS = 3, HEADS = 10, WIDTH = 640, VOCABULARY = 8192 };

static reel_tensor *own_rms_norm(reel_tensor *x, const char *name)
{
    reel_tensor *gain =
        reel_param(reel_tape_of(x), name, REEL_F32, REEL_SHAPE(WIDTH), reel_init_constant(1));
    reel_tensor *mean_square = reel_div_scalar(reel_sum(reel_mul(x, x), -1), WIDTH);
    return reel_mul(reel_div(x, reel_sqrt(reel_add_scalar(mean_square, 1e-6))), gain);
}

/* Cross-entropy with a penalty on the normaliser. */
static reel_tensor *own_loss(reel_tensor *logits, reel_tensor *targets)
{
    reel_tensor *wide = reel_cast(logits, REEL_F32);
    reel_tensor *largest = reel_detach(reel_max(wide, -1));
    reel_tensor *normaliser =
        reel_add(reel_log(reel_sum(reel_exp(reel_sub(wide, largest)), -1)), largest);
    reel_tensor *picked = reel_gather(wide, -1, reel_unsqueeze(targets, -1));
    return reel_mean_all(
        reel_add(reel_sub(normaliser, picked), reel_mul_scalar(reel_square(normaliser), 1e-4)));
}

static reel_tensor *linear(reel_tensor *x, const char *name, int64_t features)
{
    return reel_nn_linear(x, name, features, &(reel_linear_options){.no_bias = true});
}

static reel_tensor *own_gpt(const model_config *config, reel_tensor *tokens, reel_tensor *targets)
{
    reel_tape *tape = reel_tape_of(tokens);
    reel_tensor *x = reel_nn_embedding(tokens, "words", VOCABULARY, WIDTH, NULL);
    x = reel_add(
        x, reel_param(tape, "places", REEL_F32, REEL_SHAPE(LENGTH, WIDTH), reel_init_constant(0)));
    for (int layer = 0; layer < config->n_layer; layer++) {
        reel_scope_begin(tape, "%d", layer);
        reel_tensor *qkv = reel_unflatten(linear(own_rms_norm(x, "gain1"), "qkv", 3 * WIDTH), -1,
                                          REEL_SHAPE(3, HEADS, -1));
        qkv = reel_permute(qkv, REEL_AXES(2, 0, 3, 1, 4));
        reel_tensor *mixed =
            reel_attention(reel_select(qkv, 0, 0), reel_select(qkv, 0, 1), reel_select(qkv, 0, 2),
                           &(reel_attention_options){.causal = true});
        x = reel_add(x, linear(reel_merge_heads(mixed), "out", WIDTH));
        x = reel_add(
            x, linear(reel_gelu(linear(own_rms_norm(x, "gain2"), "up", 4 * WIDTH)), "down", WIDTH));
        reel_scope_end(tape);
    }
    return own_loss(reel_linear(own_rms_norm(x, "gain"), reel_variable(tape, "words.weight")),
                    targets);
}

/* AdamW as a textbook has it, with no help from reel_minimize. */
static void own_adamw(reel_tensor *loss)
{
    reel_tape *tape = reel_tape_of(loss);
    reel_init zeros = reel_init_constant(0);
    reel_tensor *one = reel_scalar(tape, 1);
    reel_tensor *count = reel_add_(reel_state(tape, "count", REEL_F32, REEL_SCALAR, zeros), one);
    for (int i = 0; i < reel_param_count(tape); i++) {
        reel_tensor *param = reel_param_at(tape, i);
        reel_tensor *grad = reel_grad(loss, param);
        reel_scope_begin(tape, "own.%s", reel_name_of(param));
        reel_tensor *mean = reel_state(tape, "mean", REEL_F32, reel_shape_of(param), zeros);
        reel_tensor *square = reel_state(tape, "square", REEL_F32, reel_shape_of(param), zeros);
        reel_lerp_(mean, grad, reel_scalar(tape, 0.1));
        reel_lerp_(square, reel_square(grad), reel_scalar(tape, 0.001));
        mean = reel_div(mean, reel_sub(one, reel_pow(reel_scalar(tape, 0.9), count)));
        square = reel_div(square, reel_sub(one, reel_pow(reel_scalar(tape, 0.999), count)));
        reel_mul_(param, reel_scalar(tape, 1 - 1e-4));
        reel_sub_(param,
                  reel_mul_scalar(reel_div(mean, reel_add_scalar(reel_sqrt(square), 1e-8)), 1e-3));
        reel_scope_end(tape);
    }
}

static void built_in_adamw(reel_tensor *loss)
{
    reel_minimize(loss,
                  reel_adamw(reel_scalar(reel_tape_of(loss), 1e-3),
                             &(reel_adamw_options){.weight_decay = 0.1}),
                  NULL);
}

typedef reel_tensor *model_function(const model_config *, reel_tensor *, reel_tensor *);

static int count_kernels(reel_context *ctx, const char *target, model_function *model,
                         void (*update)(reel_tensor *))
{
    model_config config = {.block_size = LENGTH,
                           .vocab_size = VOCABULARY,
                           .n_layer = LAYERS,
                           .n_head = HEADS,
                           .n_embd = WIDTH};
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *tokens = reel_input(tape, "tokens", REEL_I64, REEL_SHAPE(BATCH, LENGTH));
    reel_tensor *loss =
        model(&config, tokens, reel_input(tape, "targets", REEL_I64, REEL_SHAPE(BATCH, LENGTH)));
    reel_output(loss, "loss");
    update(loss);
    reel_step_info info;
    reel_describe_step(
        reel_compile(tape, &(reel_compile_options){.target = target, .precision = REEL_BF16}),
        &info);
    assert_ok(ctx);
    return info.kernels;
}

static void a_users_own_parts_take_no_more_kernels(void **state)
{
    const scene *in = *state;
    const char *targets[] = {"sm_90", "cpu"};
    for (int i = 0; i < 2; i++) {
        int app = count_kernels(in->ctx, targets[i], gpt_loss, built_in_adamw);
        int own_model = count_kernels(in->ctx, targets[i], own_gpt, built_in_adamw);
        int own_optimizer = count_kernels(in->ctx, targets[i], gpt_loss, own_adamw);
        print_message("%s: %d kernels, %d with another norm and loss, %d with another optimizer\n",
                      targets[i], app, own_model, own_optimizer);
        assert_in_range(own_model, 1, app);
        assert_in_range(own_optimizer, 1, app);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {scene_test(a_users_own_parts_take_no_more_kernels)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
