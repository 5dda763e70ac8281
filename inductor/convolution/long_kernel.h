/* A long kernel along a sequence, as for the positions of a speech model, is slow in cuDNN, and its
 * patches are huge. It becomes a matmul over far fewer of them. */
#pragma once

#include "core/graph.h"

bool has_long_kernel(const node *op);
node *as_product_of_stretches(const node *op, node *const *in); /* any of the three ops */
