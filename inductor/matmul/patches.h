/* How the Hopper template loads an operand that is made of patches. */
#pragma once

#include "inductor/matmul/method.h"

void configure_patches(const matmul_problem *problem, const matmul_way *way, text *out);

/* Whether so much of the first spatial axis is padding that it runs on matmul_skipping.cuh. */
bool skips_taps(const matmul_problem *problem, const matmul_way *way);

/* If it runs on matmul_sliding.cuh, the pixels of a stage; otherwise 0. Those come from a walk over
 * the padded lines. */
int sliding_pixels(const matmul_problem *problem, const matmul_way *way);
const matmul_patches *padded_lines(const matmul_patches *patches, arena *memory);

int stage_rows(const matmul_problem *problem, const matmul_way *way); /* of both operands */
