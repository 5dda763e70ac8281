/* What the files of aot_differentiate share. Gradients are added to the graph that they are taken
 * in, which keeps its detach and custom_grad nodes until no more gradients will be asked for. */
#pragma once

#include "core/build.h"

/* One backward sweep. Returns the gradient of sum(y * upstream) by each target, or NULL for a
 * target that y does not depend on. */
node **backward_sweep(node *y, node *upstream, node *const *targets, int count);

/* The same for the sum of several such products. */
typedef struct {
    node *y, *upstream;
} gradient_seed;
node **backward_sweep_from(const gradient_seed *seeds, int seed_count, node *const *targets,
                           int count);

/* The contribution of `op` to the gradient of one of its inputs, or NULL for none. It may still be
 * broadcast, and have another dtype. */
node *derivative(node *op, int input, node *gradient);

/* Writes the contribution to each input that is `wanted`. */
void attention_derivative(node *op, node *gradient, const bool *wanted, node **contributions);

/* The same for OP_ATTENTION_BACKWARD, given the gradient of each of its results, or NULL. */
void attention_backward_derivative(node *op, node *const *gradients, node **contributions);

/* The same for OP_SCAN, which gains the outputs that its backward reads. */
void scan_derivative(node *op, node *const *gradients, const bool *wanted, node **contributions);

/* A gradient while its contributions arrive. Those that are zero nearly everywhere wait, so that
 * the zeros need never be made. */
typedef struct {
    node *dense;
    LIST(node *) pads, scatters;
} gradient_sum;
void gradient_sum_add(gradient_sum *sum, node *contribution);
node *gradient_sum_total(gradient_sum *sum); /* NULL if nothing was added */

/* Takes the pass's own graph, in which only the sweeps' nodes are marked as backward. */
graph *sort_into_phases(graph *own, node *const *losses, int loss_count);
