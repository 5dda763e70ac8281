/* Holds compiled code against the interpreter. */
#pragma once

#include "device/target.h"
#include "tests/support/support.h"

typedef struct {
    reel_tape *tape;
    reel_dtype dtype; /* of what `parameter` gives */
    int parameters, states, results;
    int64_t n, most_n; /* once `dim_n` has been called */
    reel_tensor *loss;
} recording;

/* A new parameter of normal values. */
reel_tensor *parameter(recording *on, reel_shape shape);

/* Declares the dim "n". Values that get no gradient may have it in their shape: standard normal
 * ones, and integers from 0 to limit - 1. */
int64_t dim_n(recording *on, int64_t most);
reel_tensor *some_reals(recording *on, reel_dtype dtype, reel_shape shape);
reel_tensor *some_indices(recording *on, int64_t limit, reel_shape shape);

/* Compares `y` alone; or with its gradients by `of`, for a random upstream. */
void expect_result(recording *on, reel_tensor *y);
void expect_gradients(recording *on, reel_tensor *y, reel_tensor *const *sources, int count);

/* Compares `y`, and with it the gradients that it gives to all parameters. */
void expect_same(recording *on, reel_tensor *y);
void expect_parameter_gradients(recording *on); /* check_agreement calls this last */

typedef struct {
    reel_dtype dtype;
    double tolerance;     /* of each output, relative to its norm */
    const int64_t *sizes; /* for the dim "n", in turn */
    int size_count;
    reel_compile_options options;
    bool each_element;  /* the tolerance holds for every element instead, as in is_close */
    int least_contests; /* that tuning must hold, each between two or more candidates */
    void (*hold_back)(target *card); /* takes abilities away from the device under test */
} agreement;

/* Fills in `sizes` and `size_count`. */
#define AT_SIZES(...)                                                                              \
    .sizes = (const int64_t[]){__VA_ARGS__},                                                       \
    .size_count = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)

/* Records on both sides, runs twice for each size, and compares every output. The program that the
 * code generator made must also pass its verifier, and tuning must drop no candidate. */
void check_agreement(void (*record)(recording *on), agreement how);

/* Compares one f32 output of two steps that have run: the tested one, and its oracle. */
void compare_output(reel_step *const *steps, const char *output, const agreement *how);
