/* A small model with odd sizes and dropout, which takes four micro-batches an update. */
#pragma once

#include "tests/support/support.h"

enum { MICRO_BATCHES = 4 };

typedef enum {
    WITH_ADAMW, /* clipped */
    WITH_MUON,  /* unclipped, and AdamW for what is no matrix */
    WITH_OWN,   /* a user's rule, with a norm and a maximum of each tensor */
} update_kind;

reel_tape *record_model(reel_context *ctx, update_kind kind);

/* Returns the mean loss of all ranks' micro-batches. */
double train_one_update(reel_context *ctx, reel_step *step, int update);
