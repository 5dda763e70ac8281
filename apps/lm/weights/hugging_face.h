/* Models as `transformers` keeps them. */
#ifndef REEL_APPS_LM_WEIGHTS_HUGGING_FACE_H
#define REEL_APPS_LM_WEIGHTS_HUGGING_FACE_H

#include "apps/lm/weights/saved.h"

/* `model` is a folder or a name on the hub. NULL on failure. */
saved_model *hugging_face_open(pool *memory, const char *model);
/* Writes the folder of a GPT2LMHeadModel. `tokens` may be NULL. */
bool hugging_face_export(pool *memory, const saved_model *saved, const tokenizer *tokens,
                         const char *folder);

#endif
