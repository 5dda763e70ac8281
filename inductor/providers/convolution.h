/* Convolutions where there is no cuDNN. */
#ifndef REEL_INDUCTOR_PROVIDERS_CONVOLUTION_H
#define REEL_INDUCTOR_PROVIDERS_CONVOLUTION_H

#include "inductor/inductor.h"

/* Rewrites every convolution as a matmul over gathered patches, unless the target has a library
 * for them. It runs before layouts are chosen, and may return `old` itself. */
const graph *expand_convolutions(const graph *old, const target *on);

#endif
