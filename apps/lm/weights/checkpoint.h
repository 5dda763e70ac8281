/* The checkpoints of training: a context's variables, with the model's facts as metadata. Adapters
 * to a model of `transformers` are kept without it. */
#pragma once

#include "apps/lm/weights/saved.h"

saved_model *checkpoint_open(pool *memory, const char *path); /* NULL on failure */
/* With several ranks all call it. */
bool checkpoint_write(reel_context *ctx, const char *path, const model_facts *facts, bool sharded,
                      error_slot *error);

/* Reads facts that have the keys of nanoGPT's checkpoints, as ours do. */
bool checkpoint_read_facts(pool *memory, json_t *from, model_facts *facts);
