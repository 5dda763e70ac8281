/* Short names for the files that run an attention; core/graph.h describes the two ops. */
#pragma once

#include "core/graph.h"

enum { Q, K, V, RANDOM_KEY, OUTPUT, LOG_SUM_EXP, OUTPUT_GRADIENT }; /* the inputs */
enum { BATCH, HEAD, LENGTH, FEATURE };                              /* their axes */

static inline int first_capture(const node *op)
{
    return op->op == OP_ATTENTION ? ATTENTION_CAPTURES : ATTENTION_BACKWARD_CAPTURES;
}
