/* Convolutions that become ordinary matmuls. */
#ifndef REEL_INDUCTOR_CONVOLUTION_EXPAND_H
#define REEL_INDUCTOR_CONVOLUTION_EXPAND_H

#include "inductor/inductor.h"

/* Rewrites those that neither the template nor cuDNN runs well. It comes before layouts are chosen,
 * and may return `old` itself. */
const graph *expand_convolutions(const graph *old, const target *on);

#endif
