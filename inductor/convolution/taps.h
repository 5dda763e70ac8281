/* A short depthwise convolution along a sequence, as before a recurrence, is a sum of shifted
 * copies. That is pointwise work, which reads its operands as they lie and fuses with its readers.
 */
#pragma once

#include "core/graph.h"

bool is_sum_of_taps(const node *op);
node *as_sum_of_taps(const node *op, node *const *in); /* any of the three ops */
