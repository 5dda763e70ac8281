/* What the three convolutions share, and which of them the matmul template can run. */
#pragma once

#include "inductor/matmul/method.h"

enum { IMAGES, CHANNELS, HEIGHT, WIDTH };

/* With their axes in that order, wherever the op has its channels. */
typedef struct {
    shape image, weight, output;
} convolution_shapes;

convolution_shapes convolution_shapes_of(const node *op);

/* Whether the template can load its patches straight from the image, through TMA. */
bool convolution_is_implicit(const node *op, const target *on);

matmul_problem convolution_describe(const site *at); /* of an implicit one */
