/* How the config.json of `transformers` describes a Llama of any family. */
#pragma once

#include "apps/lm/models/family.h"

#define LLAMA_LAST_NORM "model.norm.weight"

/* The config's family must be set. */
bool llama_read_hugging_face(pool *memory, const json_t *from, model_config *config);
json_t *llama_hugging_face(const model_config *config, int32_t end_of_text);

/* A model to train from scratch, of the config's family and sizes, with its head tied. */
bool llama_new(pool *memory, model_config *config);
