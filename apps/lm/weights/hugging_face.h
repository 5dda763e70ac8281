/* Models as `transformers` keeps them. */
#pragma once

#include "apps/lm/weights/saved.h"

/* `name` is a folder or a name on the hub. NULL on failure. */
saved_model *hugging_face_open(pool *memory, const char *name);
/* The weights alone of the model that these facts' adapters adapt: from the folder that had them,
 * or else by its name. NULL on failure, or if they are not the same any more. */
const saved_model *hugging_face_open_base(pool *memory, const model_facts *facts);
/* Writes a folder for `transformers`, with any adapters merged into the weights. `tokens` may be
 * NULL. `end_of_turn` is the token after a chat answer, or -1. */
bool hugging_face_export(pool *memory, const saved_model *saved, const tokenizer *tokens,
                         int32_t end_of_turn, const char *folder);
/* Writes the adapters alone, as a folder for `peft`. The model must have some. */
bool hugging_face_export_adapter(pool *memory, const saved_model *saved, const tokenizer *tokens,
                                 const char *folder);
