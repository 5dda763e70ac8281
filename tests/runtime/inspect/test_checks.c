/* REEL_CHECK finds planted faults, names them, and lets sound steps pass. */
#include "runtime/step/step.h"
#include "tests/runtime/models.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ALL_CHECKS = REEL_CHECK_BOUNDS | REEL_CHECK_NAN | REEL_CHECK_COMPARE, LENGTH = 4 };

/* exp(log(x)) + 1 in one kernel, with the logarithm in a scope of its own. */
static reel_step *compile_chain(reel_context *ctx, unsigned checks, const float *x)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *y = reel_input(tape, "x", REEL_F32, REEL_SHAPE(reel_dim(tape, "length", LENGTH)));
    reel_scope_begin(tape, "inner");
    y = reel_log(y);
    reel_scope_end(tape);
    reel_scope_begin(tape, "outer");
    reel_output(reel_add_scalar(reel_exp(y), 1), "y");
    reel_step *step = reel_compile(tape, &(reel_compile_options){.checks = checks});
    reel_feed(step, "x", x, LENGTH * sizeof *x);
    assert_ok(ctx);
    return step;
}

static void the_op_that_makes_a_nan_is_found_inside_its_kernel(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_run(compile_chain(ctx, REEL_CHECK_NAN, (float[]){1, 2, -3, 4}));
    assert_contains(reel_error(ctx), "launch 0, exp_log");
    assert_contains(reel_error(ctx), "inner: log(f32[length])");
    assert_fails_with(ctx, "element 2");
    reel_run(compile_chain(ctx, REEL_CHECK_NAN, (float[]){1, NAN, 3, 4}));
    assert_fails_with(ctx, "the input \"x\" already holds a NaN, at element 1");
    reel_close(ctx);
}

static void the_environment_turns_checks_on(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    setenv("REEL_CHECK", "bounds,nan", true);
    reel_run(compile_chain(ctx, 0, (float[]){-1, 2, 3, 4}));
    assert_fails_with(ctx, "the first NaN");
    setenv("REEL_CHECK", "nan,bunds", true);
    assert_null(reel_compile(record_line(ctx, 1), NULL));
    unsetenv("REEL_CHECK");
    assert_fails_with(ctx, "REEL_CHECK has \"bunds\"");
    reel_close(ctx);
}

/* The API refuses a dim past its bound, so the test sets it from inside. */
static void an_access_out_of_bounds_is_stopped_and_named(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_step *step = compile_chain(ctx, REEL_CHECK_BOUNDS, (float[]){1, 2, 3, 4});
    step->dims.items[0] = LENGTH + 1;
    reel_run(step);
    assert_contains(reel_error(ctx), "launch 0, exp_log");
    assert_contains(reel_error(ctx), "outer: ");
    assert_contains(reel_error(ctx), "access to x");
    assert_fails_with(ctx, "index 4 is out of range for size 4");
    reel_close(ctx);
}

static device_functions sound, faulty;

static bool build_sine_for_exp(device *self, const char *source, text *binary)
{
    char *changed = strdup(source);
    char *call = changed ? strstr(changed, "real_exp(v") : NULL;
    if (call) {
        char *name = call + strlen("real_");
        name[0] = 's', name[1] = 'i', name[2] = 'n';
    }
    bool built = call && sound.build(self, changed, binary);
    free(changed);
    return built;
}

static device *open_with_faulty_compiler(const char *name, error_slot *error, warning_log log)
{
    device *opened = device_open(name, error, log);
    faulty = sound = *opened->does;
    faulty.build = build_sine_for_exp;
    opened->does = &faulty;
    opened->toolchain[0] = '!'; /* keeps its work apart in the cache */
    return opened;
}

static void a_wrong_kernel_is_caught_by_comparison(void **state)
{
    (void)state;
    reel_context *ctx =
        context_open_with(open_with_faulty_compiler, &(reel_options){.device = test_device()});
    reel_run(compile_chain(ctx, REEL_CHECK_COMPARE, (float[]){1, 2, 3, 4}));
    assert_contains(reel_error(ctx), "launch 0, exp_log");
    assert_contains(reel_error(ctx), "outer: add(");
    assert_fails_with(ctx, "element 0 is 1, but the plain path gives 2");
    reel_close(ctx);
}

/* Batch norm makes the gradient of the bias before it pure rounding noise. */
static void sound_training_passes_every_check(void **state)
{
    (void)state;
    enum { BATCH = 4, TOKENS = 96, WIDTH = 32 };
    static float x[BATCH * TOKENS * WIDTH];
    fill_random(x, sizeof x / sizeof *x, 1);
    const reel_dtype precisions[] = {REEL_F32, REEL_BF16};
    for (int i = 0; i < COUNT_OF(precisions); i++) {
        reel_context *ctx = test_open(1);
        reel_tape *tape = reel_tape_new(ctx);
        reel_tensor *h = reel_input(tape, "x", REEL_F32, REEL_SHAPE(BATCH, 1, TOKENS, WIDTH));
        h = reel_nn_linear(reel_nn_layer_norm(h, "norm", NULL), "in", WIDTH, NULL);
        h = reel_attention(h, h, h, &(reel_attention_options){.causal = true, .dropout = 0.1});
        h = reel_nn_linear(reel_flatten(h, 0, 2), "out", WIDTH, NULL);
        h = reel_dropout(reel_gelu(reel_nn_batch_norm(h, "batch", NULL)), 0.1);
        reel_minimize(reel_mean_all(reel_square(h)), reel_adamw(reel_scalar(tape, 0.01), NULL),
                      &(reel_minimize_options){.clip_norm = 1});
        reel_step *step = reel_compile(
            tape, &(reel_compile_options){.precision = precisions[i], .checks = ALL_CHECKS});
        reel_feed(step, "x", x, sizeof x);
        reel_run(step);
        reel_run(step);
        assert_ok(ctx);
        reel_close(ctx);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_op_that_makes_a_nan_is_found_inside_its_kernel),
        cmocka_unit_test(the_environment_turns_checks_on),
        cmocka_unit_test(an_access_out_of_bounds_is_stopped_and_named),
        cmocka_unit_test(a_wrong_kernel_is_caught_by_comparison),
        cmocka_unit_test(sound_training_passes_every_check),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
