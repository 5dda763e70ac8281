/* Runs a graph from aot/ op by op in plain scalar C: the oracle for generated code, and the eager
 * mode of the CPU. It needs no error_guard, and reports to the error slot of the graph's arena. */
#pragma once

#include "core/graph.h"

typedef struct interpreter interpreter;

/* All elements that cross this interface are dense, in host memory and in the node's own dtype. */
typedef struct {
    bool wide;        /* computes every real in f64, so nothing rounds until it is output */
    bool stop_at_nan; /* the first op that makes a NaN from operands without one is an error */
    void *user;
    /* Where an OP_INPUT or OP_VARIABLE is read, and where an output is written. They are asked only
     * for tensors that have elements. NULL fails the run; the callback should have set the error.
     */
    const void *(*source)(void *user, const node *op);
    void *(*destination)(void *user, const graph_output *output);
    /* Runs an OP_KERNEL or a collective; `operands` has its inputs and then its results. If this is
     * NULL, kernels are an error and collectives have one rank. */
    bool (*foreign)(void *user, const node *op, void *const *operands);
} interpreter_options;

/* The graph must outlive it. NULL if memory ran out. */
interpreter *interpreter_new(const graph *model, const interpreter_options *options);
void interpreter_free(interpreter *machine);

/* Runs the phases `first` to `last` and then writes their outputs; a failure, such as an index out
 * of range, writes nothing. PHASE_FORWARD starts a new run, and a later phase continues one. */
bool interpreter_run(interpreter *machine, const int64_t *dims, phase first, phase last);
