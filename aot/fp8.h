/* Products in 8 bits. An operand is a matrix of e4m3, or of e5m2 if it is a gradient, times a scale
 * that is a power of two. The scale has one of two sources:
 *
 * - It is exact: taken from the operand's own maximum, which costs a second pass over it. So it is
 *   in steps that do not train.
 * - It is delayed: a variable that follows the maxima of earlier runs. The kernel that makes the
 *   value can then round it and measure it in the same pass. The update does so for weights. */
#pragma once

#include "aot/aot.h"

typedef struct {
    const weight_facts *weights;
    const char *except; /* a glob of the scopes that stay in bf16, or NULL */
    int64_t least_size; /* of products, by the harmonic mean of m, n and k; 0 for the default */
    bool may_delay;
    bool copies_weights; /* their 8-bit forms are kept between runs, as VARIABLE_COPY */
    /* The products then stay in bf16, and the graph only starts the delayed scales that are new. */
    bool calibrates;
} fp8_options;

/* Turns the bf16 matmuls that gain by it into OP_SCALED_MATMUL. */
const graph *aot_fp8(const graph *joint, const fp8_options *options);

/* What a copy that aot_fp8 declared should hold, given its original's value. */
node *fp8_copy_value(variable_table *variables, const variable *copy, node *original);
