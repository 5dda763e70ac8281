/* What most tests need: cmocka, the API, and a context on the device under test.
 *
 * REEL_TEST_DEVICE names that device; the default is "cpu". With "emulated" or
 * "emulated:sm_75", CUDA kernels run on the CPU, through tests/emulator/. */
#pragma once

#include "tests/support/compare.h"
#include "tests/support/environment.h"

#include <reel/reel.h>

/* Fails the test if the device does not open. Close it with reel_close. */
reel_context *test_open(uint64_t seed);

/* Fails the test, with the message, if the context holds an error. */
#define assert_ok(ctx) check_ok(ctx, __FILE__, __LINE__)
/* Fails the test unless the context's error contains `part`, and clears the error. */
#define assert_fails_with(ctx, part) check_fails_with(ctx, part, __FILE__, __LINE__)

/* A one-element f32 output. */
float fetch_float(reel_step *step, const char *output);

void check_ok(const reel_context *ctx, const char *file, int line);
void check_fails_with(reel_context *ctx, const char *part, const char *file, int line);
