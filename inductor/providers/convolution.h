/* Convolutions that cuDNN does not run. */
#ifndef REEL_INDUCTOR_PROVIDERS_CONVOLUTION_H
#define REEL_INDUCTOR_PROVIDERS_CONVOLUTION_H

#include "inductor/inductor.h"

/* Rewrites convolutions as matmuls over patches: all of them without cuDNN, and on sm_90 those that
 * it is slow on. It runs before layouts are chosen, and may return `old` itself. */
const graph *expand_convolutions(const graph *old, const target *on);

#endif
