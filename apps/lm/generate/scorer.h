/* A model's loss on each of many examples. */
#pragma once

#include "apps/lm/data/packing.h"
#include "apps/lm/models/family.h"

typedef struct {
    reel_step *step;
    int64_t rows, length; /* of a batch */
} scorer;

/* Declares the model's parameters too. A failure shows on the context, here and below. */
scorer scorer_compile(reel_context *ctx, const model_config *config, int64_t rows, int64_t length,
                      const reel_compile_options *options);

/* For each of the `count` examples that were packed, the sum of its targets' losses. */
const double *score_examples(pool *memory, const scorer *steps, const packing *packed,
                             const example *examples, int64_t count);
