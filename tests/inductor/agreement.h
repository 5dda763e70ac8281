/* Holds compiled code against the interpreter. */
#ifndef REEL_TESTS_INDUCTOR_AGREEMENT_H
#define REEL_TESTS_INDUCTOR_AGREEMENT_H

#include "tests/support/support.h"

typedef struct {
    reel_tape *tape;
    reel_dtype dtype; /* of what `parameter` gives */
    int parameters, results;
    reel_tensor *loss;
} recording;

/* A new parameter of normal values. */
reel_tensor *parameter(recording *on, reel_shape shape);

/* Compares `y`, and with it the gradients that it gives to all parameters. */
void expect_same(recording *on, reel_tensor *y);

typedef struct {
    reel_dtype dtype;
    double tolerance;     /* of each output, relative to its norm */
    const int64_t *sizes; /* for the dim "n", in turn */
    int size_count;
    reel_compile_options options;
} agreement;

/* Records on both sides, runs twice for each size, and compares every output. The program that the
 * code generator made must also pass its verifier. */
void check_agreement(void (*record)(recording *on), agreement how);

#endif
