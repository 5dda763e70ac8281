/* The scalar code of ops.def on the host, for the interpreter and for constant folding. */
#pragma once

#include "core/graph.h"

/* A pointwise op, or one step of a reduction, on operands of `dtype`; not a cast or OP_CHECK. The
 * result is rounded to that dtype, except that a comparison gives a bool. */
scalar op_evaluate(op_kind op, reel_dtype dtype, const scalar *operands);

bool op_compares(op_kind op);

/* What a reduction gives for no elements. */
scalar op_identity(op_kind op, reel_dtype dtype);

/* A constant as a pointwise op reads it, and as anything else does. They differ only where it is
 * weak and has 16 bits. */
scalar constant_operand(const node *constant);
scalar constant_element(const node *constant);

/* Whether `x` is a constant whose every element is `value` (and has its sign, if that is zero). */
bool node_is_constant(const node *x, double value);

bool node_is_logistic(const node *op); /* 1 / (1 + exp(x)) */
