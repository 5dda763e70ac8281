/* Resumes a version 1 checkpoint that holds the optional tensors: each parameter's count, a second
 * optimizer's accumulation, and an average's remainder and statistics. Never edit this program, or
 * the checkpoint.
 *
 * usage: test_own_state [CHECKPOINT_TO_WRITE] */
#include "tests/support/support.h"

#include <stdlib.h>

typedef struct {
    reel_step *head_only, *actor, *critic;
} steps;

static reel_step *trainer(reel_context *ctx, const char *frozen, const char *averaged)
{
    static const float rows[] = {1, 2, 4, 8, -3, 5};
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_constant(tape, REEL_F32, REEL_SHAPE(3, 2), rows, sizeof rows);
    x = reel_nn_linear(reel_nn_batch_norm(x, "body", NULL), "head", 1, NULL);
    reel_tensor *value =
        reel_param(tape, "critic", REEL_BF16, REEL_SHAPE(1), reel_init_constant(2));
    reel_minimize(reel_mean_all(reel_square(reel_sub(x, value))),
                  reel_adam(reel_scalar(tape, 0.05), NULL),
                  &(reel_minimize_options){.frozen = frozen, .accumulate = 2});
    if (averaged)
        reel_average_params(tape, averaged, reel_scalar(tape, 0.99));
    return reel_compile(tape, &(reel_compile_options){.mode = REEL_EAGER});
}

static steps compile_all(reel_context *ctx)
{
    steps made = {.head_only = trainer(ctx, "body.*|critic", NULL)};
    made.actor = trainer(ctx, "critic", NULL);
    made.critic = trainer(ctx, "body.*|head.*", "mean");
    return made;
}

static void run_times(reel_step *step, int times)
{
    for (int i = 0; i < times; i++)
        reel_run(step);
}

enum { WATCHED = 4 };

static void go_on(reel_context *ctx, const steps *all, float values[WATCHED])
{
    run_times(all->actor, 4);
    run_times(all->critic, 3);
    float pair[2] = {0};
    reel_read(ctx, "body.weight", pair, sizeof pair);
    values[0] = pair[0];
    reel_read(ctx, "head.bias", &values[1], sizeof(float));
    reel_read(ctx, "mean.critic.remainder", &values[2], sizeof(float));
    reel_read(ctx, "mean.body.running_mean", pair, sizeof pair);
    values[3] = pair[0];
}

/* Also prints what the unbroken run goes on to, for `expected` below. */
static int write_checkpoint(const char *path)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu", .seed = 1});
    steps all = compile_all(ctx);
    run_times(all.head_only, 10);
    run_times(all.actor, 2);
    run_times(all.critic, 5);
    reel_save(ctx, path, NULL);
    float values[WATCHED] = {0};
    go_on(ctx, &all, values);
    for (int i = 0; i < WATCHED; i++)
        printf("%.7fF, ", values[i]);
    reel_status status = reel_error_status(ctx);
    reel_close(ctx);
    return status != REEL_OK;
}

static void the_run_goes_on_as_if_unbroken(void **state)
{
    (void)state;
    static const float expected[WATCHED] = {0.8544694F, 0.1486834F, -0.0027938F, 0.6134890F};
    char path[4096];
    snprintf(path, sizeof path, "%s/tests/compatibility/own_state_1.safetensors",
             getenv("REEL_SOURCE_DIR"));
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_load(ctx, path, NULL);
    steps all = compile_all(ctx);
    float values[WATCHED] = {0};
    go_on(ctx, &all, values);
    assert_ok(ctx);
    for (int i = 0; i < WATCHED; i++)
        assert_float_equal(values[i], expected[i], 1e-5);
    reel_close(ctx);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_run_goes_on_as_if_unbroken)};
    return argc > 1 ? write_checkpoint(argv[1]) : cmocka_run_group_tests(tests, NULL, NULL);
}
