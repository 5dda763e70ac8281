/* For each launch of a program, the piece of the graph that it computes. */
#pragma once

#include "inductor/program.h"

typedef struct {
    /* Its inputs are named by the ids of `operands`: values that are in memory before the launch.
     */
    graph *piece;
    LIST(const node *) operands;
    LIST(stored_value) results; /* in the order of the piece's outputs */
    bool interpretable;         /* it has no collective, user's kernel or library's own dropout */
    bool sums;                  /* it adds many terms, in an order of its own */
    bool narrow;                /* it rounds to 16 bits somewhere */
} probe;

typedef struct {
    probe *by_launch;
    int *last_reader; /* by node id: the last launch that has it as an operand, or 0 */
    int node_count;
} probe_set;

/* Under error_guard. The program must have been compiled with `inspected`. */
probe_set make_probes(const program *code, arena *memory);
