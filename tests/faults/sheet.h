/* Small cases with worked answers, run uncompiled, compiled and replayed. Races hide at small
 * sizes, so every tensor has a leading axis of copies, and the compiled runs are repeated with
 * enough of them for a million elements. Cases therefore count their axes from the end. */
#pragma once

#include "core/arena.h"
#include "tests/support/support.h"

typedef struct {
    const double *items;
    int64_t count;
} numbers;
#define NUMBERS(...) ((numbers){(double[]){__VA_ARGS__}, COUNT_OF(((double[]){__VA_ARGS__}))})

typedef struct {
    const char *name;
    reel_dtype dtype;
    numbers values;
    double tolerance;
} entry;

typedef struct {
    arena memory;
    reel_tape *tape;
    int64_t copies;
    LIST(entry) inputs, outputs;
} sheet;

/* The values repeat as often as the tensor needs. */
reel_tensor *given(sheet *on, reel_dtype dtype, reel_shape shape, numbers values);
#define vector(on, dtype, ...)                                                                     \
    given(on, dtype, REEL_SHAPE(NUMBERS(__VA_ARGS__).count), NUMBERS(__VA_ARGS__))

#define expect(on, x, tolerance, ...) expect_at(on, x, tolerance, NUMBERS(__VA_ARGS__), __LINE__)
void expect_at(sheet *on, reel_tensor *x, double tolerance, numbers values, int line);

void check_sheet(void (*record)(sheet *on), int64_t most_copies);

/* Calls `check` with a new tape for each way of running. */
void in_every_mode(void (*check)(reel_context *ctx, reel_tape *tape,
                                 const reel_compile_options *how));
