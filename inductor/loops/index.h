/* Arithmetic on indices, simplified as far as the ranges of their atoms allow. That is what turns
 * a chain of views back into a plain walk through memory. */
#pragma once

#include "inductor/loops/loop.h"

const loop_index *index_constant(loop *in, size constant);
const loop_index *index_of(loop *in, const loop_value *atom);
const loop_index *index_add(loop *in, const loop_index *a, const loop_index *b, size b_factor);

/* For indices that are not negative wherever they count. */
const loop_index *index_divide(loop *in, const loop_index *a, size divisor);
const loop_index *index_modulo(loop *in, const loop_index *a, size modulus);

bool index_is_within(const loop_index *a, size extent);  /* whether 0 <= a < extent can be shown */
bool index_is_outside(const loop_index *a, size extent); /* and whether it never holds */

/* `a`, for use under a mask that holds it in [0, extent). */
const loop_index *index_assume(loop *in, const loop_index *a, size extent);

/* Where in `layout` the element lies that is number `flat` in row-major order. */
const loop_index *index_through(loop *in, const loop_index *flat, const view *layout);
