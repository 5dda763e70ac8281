/* How files describe a GPT: as nanoGPT's `model_args`, or as the config.json of `transformers`. */
#pragma once

#include "apps/lm/models/family.h"

#define GPT_POSITION_TABLE "transformer.wpe.weight"

/* Refuses sizes that make no model, naming the key. */
bool gpt_config_check(const model_config *config, error_slot *error);

bool gpt_read_arguments(json_t *from, model_config *config, error_slot *error);
json_t *gpt_arguments(const model_config *config);

/* Refuses, by its key, a variant of GPT-2 that the model cannot compute. */
bool gpt_read_hugging_face(pool *memory, const json_t *from, model_config *config);
json_t *gpt_hugging_face(const model_config *config, int32_t end_of_text); /* which may be -1 */

/* Whether `transformers` stores this parameter transposed. */
bool gpt_is_transposed(const char *name);
