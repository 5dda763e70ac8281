/* Matmuls on the CPU, for every dtype. */
#ifndef REEL_INDUCTOR_MATMUL_CPU_H
#define REEL_INDUCTOR_MATMUL_CPU_H

#include "inductor/launch/provider.h"

/* Each matrix must be contiguous along one of its axes. An addend must be the result's own view. */
void matmul_generate_for_cpu(site *at);

#endif
