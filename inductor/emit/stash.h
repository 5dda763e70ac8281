/* What a CUDA kernel keeps of a long row in shared memory, for the passes after the first. */
#pragma once

#include "inductor/emit/geometry.h"

typedef struct {
    size_t start;           /* in shared memory; 0 for a value that is not kept */
    reel_dtype dtype;       /* in which it lies there */
    const loop_value *load; /* from which it follows */
} stashed_value;

typedef struct {
    stashed_value *values; /* by value id */
    int64_t columns;       /* that are kept, if not all; otherwise 0 */
    size_t end;
    bool alone; /* the block has the multiprocessor to itself */
} stash;

/* May give the row more threads. */
stash plan_stash(const printer *to, geometry *grid, const target *on);

/* The values that a pass computes or loads, given what is kept. */
bool *values_beyond_stash(const printer *to, const stash *kept, int pass);
