/* The little that the examples share: made-up data, and how each one ends. */
#pragma once

#include <reel/reel.h>

#include <math.h>
#include <stdio.h>

/* Uniform in [0, 1), from a linear congruential generator. */
static inline float uniform(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (float)(*state >> 40) * 0x1p-24F;
}

/* A one-element f32 output; NaN after a failure. */
static inline float fetch_number(reel_step *step, const char *output)
{
    float value = NAN;
    reel_fetch(step, output, &value, sizeof value);
    return value;
}

/* Runs a step that needs no feeding, prints its "loss" now and then, and returns the last. */
static inline float train(reel_step *step, int updates)
{
    for (int i = 1; i <= updates && reel_run(step) == REEL_OK; i++)
        if (i == 1 || i % (updates / 5) == 0)
            printf("update %3d: loss %.4f\n", i, fetch_number(step, "loss"));
    return fetch_number(step, "loss");
}

/* Closes the context, and returns the program's exit status. */
static inline int finish(reel_context *ctx, bool as_expected)
{
    const char *error = reel_error(ctx);
    if (error || !as_expected)
        fprintf(stderr, "%s\n", error ? error : "the result is not as expected");
    reel_close(ctx);
    return error || !as_expected;
}

/* Noisy one-channel images, in which the row that each label names is brighter. */
static inline reel_tensor *images_of_rows(reel_tensor *labels, int64_t side)
{
    int64_t batch = reel_size(labels, 0);
    reel_tensor *rows = reel_reshape(reel_one_hot(labels, side), REEL_SHAPE(batch, 1, side, 1));
    reel_tensor *noise =
        reel_randn(reel_tape_of(labels), REEL_F32, REEL_SHAPE(batch, 1, side, side));
    return reel_add(rows, reel_mul_scalar(noise, 0.3));
}
