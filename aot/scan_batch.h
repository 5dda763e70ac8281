/* A node of a scan's body, computed for all steps at once. */
#pragma once

#include "core/scan.h"

/* Values outside a scan, by the id of the body's node. One that is `fixed` is the same at every
 * step and has the node's own shape. Any other has the steps as a new first axis. */
typedef struct {
    graph *into;
    size length;
    const bool *fixed;
    node **values;
    node **totals; /* the sums over the steps, in f32 at least */
} batching;

bool can_batch(const node *op);
node *batched(const batching *self, const node *op);   /* from the values of its operands */
node *all_steps(const batching *self, const node *op); /* its own value, expanded if it is fixed */

/* How a node's sum over the steps can be had without making the node for every step. */
typedef enum {
    TOTAL_NONE,
    TOTAL_OF_TOTALS, /* it is linear in its operands, apart from the fixed ones that scale them */
    TOTAL_OF_VALUES, /* it is a sum itself, and takes the steps in as more terms */
} total_kind;

total_kind total_kind_of(const node *op, const bool *fixed, const total_kind *earlier);
bool scales_total(const node *op, int input, const bool *fixed); /* so its value is needed */
node *totalled(const batching *self, const node *op, total_kind kind);
