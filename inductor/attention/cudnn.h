/* Attention as calls to cuDNN. */
#pragma once

#include "inductor/launch/provider.h"

/* The same for an attention and for its backward, as it must be: cuDNN draws its own dropout. */
bool attention_fits_cudnn(const inductor_options *options, const node *op);
/* False where this version of cuDNN would take the op, but could get it wrong. */
bool cudnn_is_sound_for(const target *on, const node *op);

/* For the ops that fit. */
extern const provider provider_attention_cudnn;
