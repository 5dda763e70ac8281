/* What the two halves of tensor parallelism share: choosing the ways, and building them. */
#pragma once

#include "dist/division.h"
#include "dist/rewrite.h"

/* How the tensor ranks hold a variable. */
division division_of_variable(const dist_plan *plan, const variable *which);

/* By id. An op that takes all its operands whole has none listed. It declares the parts of the
 * variables that are to be divided. */
const local_way *choose_ways(const graph *joint, dist_plan *plan);

/* Whether the op passes on each rank's term of its first operand, without adding terms up. */
static inline bool carries_term(const node *op)
{
    return op->op == OP_RESHAPE || op->op == OP_PERMUTE || op->op == OP_GATHER ||
           (op->op == OP_CAST && dtype_is_real(op->dtype) && dtype_is_real(op->in[0]->dtype));
}

static inline bool is_carried_term(const node *op, local_way way)
{
    return carries_term(op) && way.operands && way.operands[0].kind == PARTIAL;
}
