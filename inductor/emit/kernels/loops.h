/* The loops of generated C kernels. */
#ifndef REEL_LOOPS_H
#define REEL_LOOPS_H

#include "prelude.h"

#define EACH_LANE(count) _Pragma("omp simd") for (ix l = 0; l < (count); l++)

/* Combines lane l with lane l + half until lane 0 holds them all. */
#define FOLD_LANES                                                                                 \
    _Pragma("GCC unroll 8") for (ix half = LANES / 2; half > 0; half /= 2) EACH_LANE(half)

#endif
