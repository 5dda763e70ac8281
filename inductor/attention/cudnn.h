/* Attention as calls to cuDNN. */
#ifndef REEL_INDUCTOR_ATTENTION_CUDNN_H
#define REEL_INDUCTOR_ATTENTION_CUDNN_H

#include "inductor/launch/provider.h"

/* The same for an attention and for its backward, as it must be: cuDNN draws its own dropout. */
bool attention_fits_cudnn(const inductor_options *options, const node *op);

/* For the ops that fit. */
extern const provider provider_attention_cudnn;

#endif
