/* How the tensor ranks hold a value, and how each op can work on values that they hold so. */
#pragma once

#include "core/graph.h"

typedef struct {
    enum {
        WHOLE,   /* each has all of it */
        DIVIDED, /* runs of `run` positions along `axis` go to each rank in turn */
        PARTIAL, /* each has a term of the same shape, and the value is their sum */
        ROUTED,  /* each has the rows of `run` groups, as own_rows.h lays them out */
    } kind;
    int axis;
    int64_t run;
    const node *ends; /* ROUTED: of all the groups */
} division;

static inline division along(int axis, int64_t run)
{
    return (division){DIVIDED, axis, run, NULL};
}

static inline bool division_equal(division a, division b)
{
    return a.kind == b.kind && a.axis == b.axis && a.run == b.run && a.ends == b.ends;
}

/* Whether each rank can give a term of the value without asking the others. */
static inline bool has_terms(division how)
{
    return how.kind == PARTIAL || how.kind == ROUTED;
}

/* A way for each rank to do an op by itself: what it needs of each operand, and what it gets. */
typedef struct {
    division result;
    division *operands; /* NULL if there is no such way */
} local_way;

/* The way that gives this divided result. */
local_way way_to_make(const node *op, division result, int ranks);

/* The way that takes one operand divided or routed as it is. */
local_way way_to_take(const node *op, int input, division given, int ranks);

/* Of one result of an op with several, which is done in this way. */
division division_of_result(const node *op, int number, local_way way);
