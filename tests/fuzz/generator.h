/* Seeded random programs, recorded through the public API.
 *
 * Two correct runs of a program may differ in rounding, and a comparison or a floor can turn that
 * into anything. So inputs are multiples of 1/4, and the generator keeps count of each tensor's
 * bound and fraction bits. While those fit in an f32, every order of evaluation gives the same
 * bits: only such `exact` tensors meet discontinuous ops, and they are compared exactly. */
#pragma once

#include "core/arena.h"

#include <reel/reel.h>

enum { DIM_COUNT = 2 };
extern const char *const dim_names[DIM_COUNT];
extern const int64_t dim_bounds[DIM_COUNT];

typedef struct {
    double bound;
    int fraction_bits;
    bool exact;
    bool coarse; /* something inexact on the way was rounded to 16 bits */
} precision;

typedef struct {
    const char *name;
    enum { PORT_INPUT, PORT_VARIABLE, PORT_OUTPUT } kind; /* a variable is both set and compared */
    const precision *known;
    uint64_t seed; /* of its program */
} port;

/* A tape that holds many programs, so that the kernel compiler is started rarely. */
typedef struct {
    arena *memory;
    reel_tape *tape;
    bool mixed; /* it will be compiled with 16-bit matmuls */
    bool small; /* no program has large tensors */
    int64_t dims[DIM_COUNT];
    LIST(port) ports;
} batch;

batch batch_start(arena *memory, reel_tape *tape, bool mixed);
void batch_add_program(batch *into, uint64_t seed);

/* Element `index` of an input or variable in one run. */
double port_value(const port *which, reel_dtype dtype, int run, int64_t index);
