/* What the tests of saved steps share. */
#include "tests/runtime/saved/sequence.h"

#include "runtime/context/context.h"
#include "tests/emulator/device.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST = 12, WORDS = 20, WIDTH = 16 };

int files_set_up(void **state)
{
    files *made = test_malloc(sizeof *made);
    made->folder = test_folder_new();
    snprintf(made->step, sizeof made->step, "%s/model.step", made->folder);
    snprintf(made->checkpoint, sizeof made->checkpoint, "%s/model.safetensors", made->folder);
    *state = made;
    return 0;
}

int files_tear_down(void **state)
{
    test_folder_remove(((files *)*state)->folder);
    test_free(*state);
    return 0;
}

reel_context *open_without_compiler(const files *in, uint64_t seed)
{
    /* A device looks for its compiler when it opens. */
    static const char *const names[] = {"PATH", "REEL_CC", "REEL_NVRTC"};
    char *kept[COUNT_OF(names)];
    for (int i = 0; i < COUNT_OF(names); i++) {
        const char *value = getenv(names[i]);
        kept[i] = value ? strdup(value) : NULL;
        setenv(names[i], in->folder, 1);
    }
    reel_options options = {.device = test_device(), .seed = seed, .without_compiler = true};
    bool emulated = strncmp(options.device, "emulated", strlen("emulated")) == 0;
    reel_context *ctx = emulated ? context_open_with(emulated_open, &options) : reel_open(&options);
    for (int i = 0; i < COUNT_OF(names); i++) {
        assert_int_equal(kept[i] ? setenv(names[i], kept[i], 1) : unsetenv(names[i]), 0);
        free(kept[i]);
    }
    assert_ok(ctx);
    assert_true(emulated || !ctx->device->toolchain[0]);
    return ctx;
}

reel_tape *record_sequence_model(reel_context *ctx)
{
    reel_tape *tape = reel_tape_new(ctx);
    int64_t length = reel_dim(tape, "length", LONGEST);
    reel_tensor *ids = reel_input(tape, "ids", REEL_I64, REEL_SHAPE(length));
    float scales[WIDTH];
    fill_random(scales, WIDTH, 5);
    reel_tensor *x =
        reel_mul(reel_nn_embedding(ids, "words", WORDS, WIDTH, NULL),
                 reel_constant(tape, REEL_F32, REEL_SHAPE(WIDTH), scales, sizeof scales));
    x = reel_nn_linear(reel_dropout(x, 0.25), "head", WIDTH, NULL);
    /* Every second row: a size with a division in it. */
    reel_tensor *loss = reel_mean_all(reel_square(reel_slice(x, 0, 0, length, 2)));
    reel_output(loss, "loss");
    reel_minimize(loss, reel_adamw(reel_scalar(tape, 0.05), NULL),
                  &(reel_minimize_options){.accumulate = 3, .clip_norm = 1});
    return tape;
}

void run_sequence(reel_step *step, int first, int end, float losses[SEQUENCE_RUNS])
{
    for (int run = first; run < end; run++) {
        int64_t ids[LONGEST], length = LONGEST - (run % 4 * 3);
        for (int i = 0; i < length; i++)
            ids[i] = (run + i * i) % WORDS;
        reel_resize(step, "length", length);
        reel_feed(step, "ids", ids, (size_t)length * sizeof *ids);
        /* The first flush comes at the start of a cycle, and the second in its middle. */
        assert_int_equal(run == 3 || run == 5 ? reel_run_and_flush(step) : reel_run(step), REEL_OK);
        losses[run] = fetch_float(step, "loss");
    }
}
