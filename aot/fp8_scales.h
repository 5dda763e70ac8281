/* The arithmetic of the scales of aot/fp8.h, as nodes. Scales and maxima are f32 scalars. */
#pragma once

#include "core/graph.h"

node *fp8_maximum(node *x); /* of its magnitudes */
node *fp8_rounded(node *x, node *scale, reel_dtype dtype);
node *fp8_exact_scale(node *maximum, reel_dtype dtype);

/* A scale with room for what one update may add to a weight of this maximum. */
node *fp8_weight_scale(node *maximum);
extern const double fp8_scale_of_zero_weight;

/* A delayed scale, and the last maximum that it followed. That is 0 until there has been one. */
typedef struct {
    node *scale, *maximum;
} fp8_history;

double fp8_first_scale(reel_dtype dtype);

/* The history after a run that measured this maximum. With `only_if_new`, one that has begun stays
 * as it is. */
fp8_history fp8_follow(fp8_history old, node *maximum, reel_dtype dtype, bool only_if_new);
