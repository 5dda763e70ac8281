/* Runs what a test records on the device under test and through the interpreter, and compares. */
#ifndef REEL_TESTS_PROVIDERS_CASES_H
#define REEL_TESTS_PROVIDERS_CASES_H

#include "tests/support/support.h"

typedef struct {
    reel_tape *tape;
    int64_t length, bound; /* a dim, if the case has lengths */
    int variables, outputs;
} recording;

typedef struct {
    void (*record)(recording *on, const void *data);
    const void *data;
    double tolerance;   /* 0 asks for equal values */
    int64_t lengths[6]; /* the first is the dim's bound, and the last is 0 */
    bool deterministic;
} test_case;

void check_case(const test_case *which);

/* The same values in both runs: standard normal, and integers from 0 to limit - 1. */
reel_tensor *some_reals(recording *on, reel_dtype dtype, reel_shape shape);
reel_tensor *some_indices(recording *on, int64_t limit, reel_shape shape);

void compare(recording *on, reel_tensor *x);
/* Compares y, and the gradients of a random projection of it. */
void compare_with_gradients(recording *on, reel_tensor *y, reel_tensor *const *of, int count);

#endif
