/* The size of whole models' programs, planned for an H100 that need not be there. */
#include "apps/lm/models/gpt.h"
#include "apps/reel/workloads/workloads.h"
#include "tests/support/support.h"

enum { BATCH = 12, LENGTH = 1024, LAYERS = 3, WIDTH = 640, HEADS = 10, VOCABULARY = 50304 };

static reel_step_info plan(void (*record)(recording *, const void *), const void *settings)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    recording recorded = {.tape = reel_tape_new(ctx)};
    record(&recorded, settings);
    reel_compile_options options = {.precision = REEL_BF16, .target = "sm_90"};
    reel_step_info info;
    reel_describe_step(reel_compile(recorded.tape, &options), &info);
    assert_ok(ctx);
    reel_close(ctx);
    return info;
}

static void record_nanogpt(recording *into, const void *settings)
{
    (void)settings;
    model_config config = {.block_size = LENGTH,
                           .vocab_size = VOCABULARY,
                           .n_layer = LAYERS,
                           .n_head = HEADS,
                           .n_embd = WIDTH};
    train_with_adamw(
        into, gpt_loss(&config, index_input(into, "ids", REEL_SHAPE(BATCH, LENGTH), VOCABULARY),
                       index_input(into, "targets", REEL_SHAPE(BATCH, LENGTH), VOCABULARY)));
}

static reel_tensor *own_norm(reel_tensor *x, const char *name)
{
    reel_tensor *gain =
        reel_param(reel_tape_of(x), name, REEL_F32, REEL_SHAPE(WIDTH), reel_init_constant(1));
    reel_tensor *mean_square = reel_div_scalar(reel_sum(reel_mul(x, x), -1), WIDTH);
    return reel_mul(reel_div(x, reel_sqrt(reel_add_scalar(mean_square, 1e-6))), gain);
}

/* Cross-entropy, plus a penalty on the softmax's normaliser. */
static reel_tensor *own_loss(reel_tensor *logits, reel_tensor *targets)
{
    logits = reel_cast(logits, REEL_F32);
    reel_tensor *peak = reel_detach(reel_max(logits, -1));
    reel_tensor *log_sum = reel_add(reel_log(reel_sum(reel_exp(reel_sub(logits, peak)), -1)), peak);
    reel_tensor *chosen = reel_gather(logits, -1, reel_unsqueeze(targets, -1));
    reel_tensor *penalty = reel_mul_scalar(reel_mul(log_sum, log_sum), 1e-4);
    return reel_mean_all(reel_add(reel_sub(log_sum, chosen), penalty));
}

static reel_tensor *own_block(reel_tensor *x)
{
    const reel_linear_options plain = {.no_bias = true};
    reel_tensor *parts[3];
    reel_chunk(reel_nn_linear(own_norm(x, "gain1"), "qkv", 3 * WIDTH, &plain), -1, 3, parts);
    for (int i = 0; i < 3; i++)
        parts[i] = reel_transpose(reel_unflatten(parts[i], -1, REEL_SHAPE(HEADS, -1)), 1, 2);
    reel_tensor *mixed =
        reel_attention(parts[0], parts[1], parts[2], &(reel_attention_options){.causal = true});
    mixed = reel_flatten(reel_transpose(mixed, 1, 2), 2, 3);
    x = reel_add(x, reel_nn_linear(mixed, "out", WIDTH, &plain));
    reel_tensor *hidden = reel_gelu(reel_nn_linear(own_norm(x, "gain2"), "up", 4 * WIDTH, &plain));
    return reel_add(x, reel_nn_linear(hidden, "down", WIDTH, &plain));
}

static void record_own_gpt(recording *into, const void *settings)
{
    (void)settings;
    reel_tape *tape = into->tape;
    reel_init small = reel_init_normal(0, 0.02);
    reel_tensor *ids = index_input(into, "ids", REEL_SHAPE(BATCH, LENGTH), VOCABULARY);
    reel_tensor *targets = index_input(into, "targets", REEL_SHAPE(BATCH, LENGTH), VOCABULARY);
    reel_tensor *table = reel_param(tape, "table", REEL_F32, REEL_SHAPE(VOCABULARY, WIDTH), small);
    reel_tensor *places = reel_param(tape, "places", REEL_F32, REEL_SHAPE(LENGTH, WIDTH), small);
    reel_tensor *x = reel_add(reel_embedding(ids, table), places);
    for (int layer = 0; layer < LAYERS; layer++) {
        reel_scope_begin(tape, "%d", layer);
        x = own_block(x);
        reel_scope_end(tape);
    }
    train_with_adamw(into, own_loss(reel_linear(own_norm(x, "gain"), table), targets));
}

static void a_users_own_norm_and_loss_fuse_as_well_as_the_librarys(void **state)
{
    (void)state;
    reel_step_info own = plan(record_own_gpt, NULL);
    reel_step_info usual = plan(record_nanogpt, NULL);
    print_message("%d kernels against %d\n", own.kernels, usual.kernels);
    assert_in_range(own.kernels, 1, usual.kernels);
    assert_in_range(own.temporary_bytes, 1, usual.temporary_bytes);
}

/* The limits are what PyTorch 2.11 allocates for the same steps, less 32 MiB for the workspace of
 * the vendor libraries, which a plan leaves out. */
static void models_take_no_more_memory_than_in_pytorch(void **state)
{
    (void)state;
    assert_in_range(plan(gpt2_workload.record, gpt2_workload.settings).peak_bytes >> 20, 1,
                    6898 - 32);
    assert_in_range(plan(char_workload.record, char_workload.settings).peak_bytes >> 20, 1,
                    1639 - 32);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_users_own_norm_and_loss_fuse_as_well_as_the_librarys),
        cmocka_unit_test(models_take_no_more_memory_than_in_pytorch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
