/* The scales of fp8 keep their names and meaning, and a saved step that calibrates them still runs.
 *
 * The files are from one layer after three updates on inputs of size 1. The expected loss is that
 * of the next run, on inputs 100 times as large, which scales that were measured anew would not
 * clip.
 */
#include "tests/support/support.h"

#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 16 };

static const float expected_loss = 4.405255F;

static const char *path_of(const char *name)
{
    static char path[4096];
    const char *root = getenv("REEL_SOURCE_DIR");
    snprintf(path, sizeof path, "%s/tests/compatibility/fp8_1/%s", root ? root : ".", name);
    return path;
}

static reel_step *compile_layer(reel_context *ctx, reel_compile_options options)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(SIDE, SIDE));
    reel_tensor *loss = reel_mean_all(reel_square(reel_nn_linear(x, "layer", SIDE, NULL)));
    reel_output(loss, "loss");
    reel_minimize(loss, reel_sgd(reel_scalar(tape, 0.1), NULL), NULL);
    options.precision = REEL_FP8;
    options.fp8_least_size = 1;
    return reel_compile(tape, &options);
}

static float run(reel_step *step, float size)
{
    float x[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++)
        x[i] = size * (float)(i * i % 23 - 11) / 11;
    reel_feed(step, "x", x, sizeof x);
    reel_run(step);
    return fetch_float(step, "loss");
}

static void check_next_loss(reel_context *ctx, reel_step *step)
{
    reel_load(ctx, path_of("state.safetensors"), NULL);
    assert_ok(ctx);
    assert_close(run(step, 100), expected_loss, 1e-3);
    reel_close(ctx);
}

static void a_checkpoint_brings_its_scales(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    check_next_loss(ctx, compile_layer(ctx, (reel_compile_options){.mode = REEL_EAGER}));
}

#ifdef __x86_64__
static void a_saved_step_goes_on_from_them(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu", .without_compiler = true});
    check_next_loss(ctx, reel_load_step(ctx, path_of("x86-64.step")));
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_checkpoint_brings_its_scales),
#ifdef __x86_64__
        cmocka_unit_test(a_saved_step_goes_on_from_them),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
