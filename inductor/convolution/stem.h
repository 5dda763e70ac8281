/* A stem, the first convolution of a net, has too few channels for TMA and for cuDNN. It becomes
 * one that the matmul template runs. */
#pragma once

#include "core/graph.h"
#include "device/target.h"

bool is_stem(const node *op, const target *on);
node *with_rows_folded(const node *op,
                       node *const *in); /* a convolution, or its weight's gradient */
