/* Which convolutions the matmul template can run, and as what product. */
#pragma once

#include "inductor/matmul/method.h"

enum { BOX_CHANNELS = 64 }; /* TMA loads so many of a pixel's channels at once */

/* Whether the template can load its patches straight from the image, through TMA. */
bool convolution_is_implicit(const node *op, const target *on);

bool convolution_has_combs(const node *op); /* see matmul_combs.cuh */

bool convolution_sums_bands(const node *op, size band); /* as a provider, of an implicit one */

/* As a provider's summing_blocks, or 0 if it is not implicit. */
int64_t convolution_summing_blocks(const target *on, const node *op);

/* Whether an implicit one, whose a is made of these patches, reads a widened copy of its weight. */
bool convolution_widens_weight(const node *op, const matmul_patches *patches);

/* Of an implicit one. If its weight is to be widened, b is as if it had been. */
matmul_problem convolution_describe(const site *at);

/* Appends the kernel that widens it; see matmul_channel_groups.cuh. */
view convolution_widen_weight(site *at, const matmul_problem *problem);
