/* Two thin products that read one large matrix, the second transposed, in a single pass over it. */
#pragma once

#include "inductor/matmul/problem.h"

bool matmul_may_pair(const target *on, const node *first, const node *second);

/* Whether the template takes two such products as their operands lie. The first reads the matrix
 * along its rows. */
bool matmul_lie_as_pair(const matmul_problem *across, const matmul_problem *down);

/* Each site is a bundle, and the members with the same number are a pair. */
void launch_thin_pairs(site *across, site *down);
