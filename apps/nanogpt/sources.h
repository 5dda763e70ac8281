/* What the keys init_from, out_dir, dataset and tokenizer lead to. Opening gives NULL on failure.
 */
#pragma once

#include "apps/lm/data/meta.h"
#include "apps/lm/weights/saved.h"

#define CHECKPOINT_NAME "ckpt.safetensors"
/* Where a run's last weights go while CHECKPOINT_NAME has to stay the best model. */
#define LATEST_NAME "latest.safetensors"
#define PYTORCH_NAME "ckpt.pt"

/* The checkpoint in `folder`; with `latest`, that of the last weights if there is one. */
saved_model *open_checkpoint(pool *memory, const char *folder, bool latest);
/* A hub name, a Hugging Face folder, a checkpoint, or a folder with one. */
saved_model *open_pretrained(pool *memory, const char *model);
/* One of those two, as init_from says. */
saved_model *open_chosen(pool *memory, const char *init_from, const char *out_dir);

/* data/NAME, else NAME. NULL, with no error, if neither is a folder. */
const char *dataset_folder(pool *memory, const char *name);
/* That folder, else the file NAME or data/NAME. `key` is where the name came from. */
const char *dataset_path(pool *memory, const char *key, const char *name);
/* Gives NULL for "char". */
bool choose_tokenizer(pool *memory, const char *name, const tokenizer **chosen);
/* Refuses the data set of this name if its tokens, which may be NULL, are not the model's. */
bool check_vocabulary(const saved_model *saved, const dataset_meta *meta, const tokenizer *tokens,
                      const char *name, error_slot *error);
