/* Saved steps of version 1 must load and go on training, on a machine without a compiler.
 *
 * Each file holds one step: an embedding over a run-time length, dropout and two linear layers,
 * which AdamW trains over two micro-steps. sm_90.step is in bf16 and has tensor maps, and
 * sm_90_f32.step calls cuBLASLt. The losses are those of the step that they were saved from, in
 * f32, after the checkpoint. */
#include <reel/reel.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST = 256, WORDS = 20, RUNS = 7 };

static float run(reel_step *step, int number)
{
    int64_t ids[LONGEST];
    int64_t length = LONGEST - (number % 3 * 37);
    for (int i = 0; i < length; i++)
        ids[i] = (number + i * i) % WORDS;
    reel_resize(step, "length", length);
    reel_feed(step, "ids", ids, (size_t)length * sizeof *ids);
    if (number == 2)
        reel_run_and_flush(step);
    else
        reel_run(step);
    float loss = NAN;
    reel_fetch(step, "loss", &loss, sizeof loss);
    return loss;
}

static const float expected[RUNS] = {2.37506F,  2.426982F, 2.863727F, 2.655714F,
                                     2.245505F, 1.49331F,  2.107222F};

static const char *path_of(const char *name)
{
    static char path[4096];
    const char *root = getenv("REEL_SOURCE_DIR");
    snprintf(path, sizeof path, "%s/tests/compatibility/saved_step_1/%s", root ? root : ".", name);
    return path;
}

enum { SKIPPED = 77 };

static int train(const char *device, const char *name, float tolerance)
{
    reel_context *ctx = reel_open(&(reel_options){.device = device, .without_compiler = true});
    reel_device_info info;
    reel_describe_device(ctx, &info);
#ifdef __x86_64__
    bool suits = !info.cuda || info.sm == 90;
#else
    bool suits = info.sm == 90;
#endif
    if (!suits && !reel_error(ctx)) {
        printf("skipped: needs an x86-64 processor or an sm_90 GPU\n");
        reel_close(ctx);
        return SKIPPED;
    }
    reel_step *step = reel_load_step(ctx, path_of(name));
    reel_load(ctx, path_of("start.safetensors"), NULL);
    int wrong = 0;
    for (int i = 0; i < RUNS; i++) {
        float loss = run(step, i);
        printf("%s, run %d: loss %.7g, expected %.7g\n", name, i, loss, expected[i]);
        wrong += !(fabsf(loss - expected[i]) <= tolerance * expected[i]);
    }
    if (reel_error(ctx))
        fprintf(stderr, "%s\n", reel_error(ctx));
    reel_close(ctx);
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(void)
{
    const char *device = getenv("REEL_TEST_DEVICE");
    setenv("PATH", "", 1);
    if (!device || strncmp(device, "cuda", strlen("cuda")) != 0)
        return train("cpu", "x86-64.step", 1e-5F);
    int status = train(device, "sm_90.step", 1e-2F);
    return status ? status : train(device, "sm_90_f32.step", 1e-4F);
}
