/* Matmuls as calls to cuBLASLt. */
#ifndef REEL_INDUCTOR_MATMUL_VENDOR_H
#define REEL_INDUCTOR_MATMUL_VENDOR_H

#include "inductor/launch/provider.h"

/* Whether a BLAS can take the view as an operand or as the result. */
bool matmul_vendor_takes(const view *layout);

/* An addend must be the result's own view. */
launch *matmul_call_vendor(site *at);

#endif
