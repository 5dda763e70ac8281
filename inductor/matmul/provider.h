/* What the planner needs to know of the matmul's provider. */
#ifndef REEL_INDUCTOR_MATMUL_PROVIDER_H
#define REEL_INDUCTOR_MATMUL_PROVIDER_H

#include "inductor/launch/provider.h"

/* How many independent matmuls of this one's sizes should share a launch, at most. */
int matmul_most_in_launch(const inductor_options *options, const node *op);

#endif
