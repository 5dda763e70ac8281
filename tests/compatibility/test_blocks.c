/* Resumes a version 1 checkpoint with weights in 4 bits, 8 bits and bf16, and moments in 8 bits.
 * Never edit this program, or the checkpoint.
 *
 * usage: test_blocks [CHECKPOINT_TO_WRITE] */
#include "tests/support/support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 16, COUNT = SIDE * SIDE };

static const char *const layers[] = {"four", "eight", "half"};

static reel_context *open_context(void)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu", .seed = 1});
    reel_store_params(ctx, "four", REEL_IN_4_BITS);
    reel_store_params(ctx, "eight", REEL_IN_8_BITS);
    reel_store_params(ctx, "half", REEL_IN_BF16);
    return ctx;
}

static reel_step *compile(reel_context *ctx)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_full(tape, REEL_F32, REEL_SHAPE(1, SIDE), 1);
    for (int i = 0; i < 3; i++)
        x = reel_linear(x, reel_param(tape, layers[i], REEL_F32, REEL_SHAPE(SIDE, SIDE),
                                      reel_init_constant(0)));
    reel_tensor *loss = reel_mean_all(reel_square(reel_add_scalar(x, 3)));
    reel_output(loss, "loss");
    reel_minimize(loss, reel_adamw(reel_scalar(tape, 0.01), NULL),
                  &(reel_minimize_options){.moments = REEL_IN_8_BITS});
    return reel_compile(tape, &(reel_compile_options){.mode = REEL_EAGER});
}

static void fill_waves(float *values)
{
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)sin(i * i) / 2;
}

static float run_thrice(reel_step *step)
{
    for (int i = 0; i < 3; i++)
        reel_run(step);
    return fetch_float(step, "loss");
}

/* The file also has the loss that the unbroken run went on to. */
static int write_checkpoint(const char *path)
{
    char loss[32] = "";
    for (int pass = 0; pass < 2; pass++) {
        reel_context *ctx = open_context();
        reel_step *step = compile(ctx);
        float values[COUNT];
        fill_waves(values);
        reel_write(ctx, "four", values, sizeof values);
        reel_write(ctx, "eight", values, sizeof values);
        run_thrice(step);
        reel_save(
            ctx, path,
            &(reel_file_options){.metadata = &(reel_metadata){"loss", loss}, .metadata_count = 1});
        snprintf(loss, sizeof loss, "%.9g", run_thrice(step));
        assert_ok(ctx);
        reel_close(ctx);
    }
    return 0;
}

static void blocks_of_version_1_resume(void **state)
{
    (void)state;
    char path[1024];
    snprintf(path, sizeof path, "%s/tests/compatibility/blocks_1.safetensors",
             getenv("REEL_SOURCE_DIR"));
    reel_context *ctx = open_context();
    reel_load(ctx, path, NULL);
    reel_step *step = compile(ctx);
    float written[COUNT], read[COUNT];
    fill_waves(written);
    reel_read(ctx, "four", read, sizeof read);
    assert_floats_close(read, written, COUNT, 0.08);
    reel_read(ctx, "eight", read, sizeof read);
    assert_floats_close(read, written, COUNT, 0.002);
    const char *loss = reel_file_metadata(reel_file_open(ctx, path), "loss");
    assert_ok(ctx);
    assert_close(run_thrice(step), strtod(loss, NULL), 1e-6);
    reel_close(ctx);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest cases[] = {cmocka_unit_test(blocks_of_version_1_resume)};
    return argc > 1 ? write_checkpoint(argv[1]) : cmocka_run_group_tests(cases, NULL, NULL);
}
