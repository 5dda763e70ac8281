/* What the partitioner's files share. Every cost is a time, counted in the bytes that the device
 * could move meanwhile. */
#pragma once

#include "core/build.h"

#define LEAST_PRICE 0.25 /* with memory to spare, enough to break ties */

enum { BRANCH_DEPTH = 4 }; /* the opaque ops that a residual branch is expected to have at most */

typedef struct {
    double price; /* of holding one byte from forward until backward */
    bool heavy;   /* reductions, matmuls, convolutions and attention may be recomputed */
    int skips;    /* how many values of a residual stream in a row may go unsaved */
    int pinned;   /* forward nodes from this id on are not recomputed; 0 for none */
} cut_policy;

/* For a forward value that backward needs. Infinite where it cannot be done. */
typedef struct {
    double save, recompute;
} choice_costs;

choice_costs *price_choices(const graph *joint, const cut_policy *policy); /* by id */

double least_time(const node *op); /* of an opaque op; 0 for others, which may be fused away */

int graph_depth(const graph *whole); /* the most opaque ops along one path of forward */

/* The cheapest cut under `policy`. Adds the cost of what it recomputes to `*extra`. */
graph *partition_by(const graph *joint, const cut_policy *policy, double *extra);

typedef struct {
    graph *graph; /* NULL if there is nothing worth chunking */
    int pinned;   /* for its cut_policy: the chunks, if their backward has moved into forward */
    double extra;
} chunked_graph;

/* Runs the widest layer, with its loss and their backward, over a few rows at a time. */
chunked_graph chunk_widest_layer(const graph *joint, double chunk_bytes);
