/* Random matrices with orthonormal columns. */
#pragma once

#include "core/dtype.h"

/* `count` vectors of `length` >= `count` elements, each `gain` long, to be stored in `elements`. */
typedef struct {
    int64_t length, count;
    double gain;
    reel_dtype dtype;
    void *elements;
    int64_t vector_stride, element_stride;
} orthogonal_vectors;

/* Takes length * count standard normal draws. False if memory runs out. */
bool make_orthogonal(const orthogonal_vectors *wanted, const float *draws);
