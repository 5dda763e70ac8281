/* One attempt at giving each stored value a place, and the copies that it found it needs. */
#pragma once

#include "inductor/plan/plan.h"

typedef enum {
    DIRECT,
    COPIED,
    COPIED_LAST, /* the variable's old value is still needed when the new one is made */
} route;

typedef struct {
    plan *plan;
    map variables;        /* to the node of their old value */
    int *output_of;       /* by buffer id: the output's number, plus one */
    route *routes;        /* by output */
    bool **copied_inputs; /* by node id, then by input; NULL if none */
    bool *copied_sources; /* by node id: all its readers get a copy */
    bool needs_copies;
} placing;

static inline value_plan *facts(const placing *work, const node *op)
{
    return &work->plan->values[op->id];
}

static inline int overwritten_input(const placing *work, const node *op)
{
    if (op->op == OP_PEAK)
        return 1;
    const provider *by = is_opaque(op) ? provider_of(op) : NULL;
    return by && by->overwrites ? by->overwrites(work->plan->options, op) : -1;
}

/* The graph for the next attempt. */
graph *with_copies(const placing *work);
