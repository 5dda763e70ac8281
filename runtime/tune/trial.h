/* Runs a contest's candidates on scratch memory: never on the caller's data, and always between
 * guard zones. */
#pragma once

#include "cudagraphs/executor.h"
#include "inductor/tune/tuner.h"

/* Memory for one buffer, with a guard zone on either side. */
typedef struct {
    char *block;
    size_t bytes; /* between the zones */
} guarded;

/* The scratch memory of one contest. Start one with its first four fields. */
typedef struct {
    device *on;
    const contest *match;
    executor_options options;
    arena memory; /* holds the device's error slot */
    int64_t *dims;
    guarded *operands, *expected; /* by operand; `expected` has what the reference wrote */
    char *staging;
} testbed;

bool testbed_open(testbed *self);
void testbed_close(testbed *self);

/* Checks a candidate and times it. The reference must be the first. False if it cannot be built or
 * run, writes out of bounds or disagrees; the device's error then says which. */
bool testbed_try(testbed *self, int number, double *microseconds);
