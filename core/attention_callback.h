/* Lifting what an attention callback recorded on the tape into a scalar graph for its kernel. */
#pragma once

#include "core/graph.h"

/* The tensors that an attention's callbacks read, in the order of their argument numbers. */
typedef LIST(node *) capture_list;

/* The graph, as core/graph.h describes it, that computes `result` from the OP_ARGUMENT nodes
 * recorded since node `first`. What does not depend on them stays on the tape and is added to
 * `captures`. NULL, with the error set, if an op cannot go into a kernel. */
const graph *callback_lift(node *result, int first, capture_list *captures);
