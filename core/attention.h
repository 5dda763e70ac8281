/* Short names for the files that run an attention; core/graph.h describes the two ops. */
#pragma once

#include "core/graph.h"

enum { Q, K, V, RANDOM_KEY, OUTPUT, LOG_SUM_EXP, OUTPUT_GRADIENT, CORRECTION }; /* the inputs */
enum { BATCH, HEAD, LENGTH, FEATURE };                                          /* their axes */

enum { MAX_HEAD_SIZE = 256 }; /* of a GPU's kernels */

/* Backward takes each weight as exp(score - log-sum-exp). Where a whole row's scores are huge, as
 * under a mask of -1e9, rounding that one number scales all of the row's weights, and the
 * correction is the factor that undoes it. Scores of 16-bit operands alone never get there, so
 * their backward ignores that input. */
static inline bool needs_correction(const node *op)
{
    return !dtype_is_half(op->in[Q]->dtype) || op->is.attention->score;
}

static inline int first_capture(const node *op)
{
    return op->op == OP_ATTENTION ? ATTENTION_CAPTURES : ATTENTION_BACKWARD_CAPTURES;
}
