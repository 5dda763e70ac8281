/* Which convolutions the matmul template can run, and as what product. */
#pragma once

#include "inductor/matmul/method.h"

enum { BOX_CHANNELS = 64 }; /* TMA loads so many of a pixel's channels at once */

/* Whether the template can load its patches straight from the image, through TMA. */
bool convolution_is_implicit(const node *op, const target *on);

matmul_problem convolution_describe(const site *at); /* of an implicit one */
