/* A tape with its data and its expected results, so that a test reads as the program it checks. */
#pragma once

#include "tests/support/support.h"

enum { SCENE_MOST_TENSORS = 32, SCENE_MOST_VALUES = 32 };

typedef struct {
    char name[16];
    int count;
    float values[SCENE_MOST_VALUES];
} scene_tensor;

typedef struct {
    reel_context *ctx;
    reel_tape *tape;
    scene_tensor given[SCENE_MOST_TENSORS], expected[SCENE_MOST_TENSORS];
    int given_count, expected_count;
} scene;

/* cmocka's set-up and tear-down, which leave a scene in the test's state. */
int scene_open(void **state);
int scene_close(void **state);
#define scene_test(test) cmocka_unit_test_setup_teardown(test, scene_open, scene_close)

#define VALUES(...)                                                                                \
    (const float[]){__VA_ARGS__}, (int)(sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

/* An f32 input vector with these values, and the values that a tensor must have as of now. */
#define GIVEN(in, ...) scene_given(in, VALUES(__VA_ARGS__))
#define EXPECT(in, x, ...) scene_expect(in, x, VALUES(__VA_ARGS__))
reel_tensor *scene_given(scene *in, const float *values, int count);
void scene_expect(scene *in, reel_tensor *x, const float *values, int count);

/* Compiles, and feeds what was given. */
reel_step *scene_compile(scene *in, const reel_compile_options *options);
/* Checks what is expected uncompiled, compiled and replayed. */
void scene_check(scene *in);

/* Checks an f32 output, or variable, against the values. */
#define assert_output(in, step, name, ...) scene_compare(in, step, name, VALUES(__VA_ARGS__))
#define assert_variable(in, name, ...) scene_compare(in, NULL, name, VALUES(__VA_ARGS__))
void scene_compare(scene *in, reel_step *step, const char *name, const float *values, int count);
