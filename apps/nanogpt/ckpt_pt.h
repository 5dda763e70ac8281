/* nanoGPT's own checkpoint. */
#pragma once

#include "apps/lm/weights/saved.h"

saved_model *ckpt_pt_open(pool *memory, const char *path); /* NULL on failure */
