/* What the three convolutions share, and which of them the matmul template can run. */
#ifndef REEL_INDUCTOR_CONVOLUTION_PROBLEM_H
#define REEL_INDUCTOR_CONVOLUTION_PROBLEM_H

#include "inductor/matmul/problem.h"

enum { IMAGES, CHANNELS, HEIGHT, WIDTH };

/* With their axes in that order, wherever the op has its channels. */
typedef struct {
    shape image, weight, output;
} convolution_shapes;

convolution_shapes convolution_shapes_of(const node *op);

/* Whether TMA can gather the patches as the template loads them. */
bool convolution_gathers(const node *op, const target *on);

matmul_problem convolution_describe(const site *at); /* of one that gathers */

#endif
