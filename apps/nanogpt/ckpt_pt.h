/* nanoGPT's own checkpoint. */
#ifndef REEL_APPS_NANOGPT_CKPT_PT_H
#define REEL_APPS_NANOGPT_CKPT_PT_H

#include "apps/lm/weights/saved.h"

saved_model *ckpt_pt_open(pool *memory, const char *path); /* NULL on failure */

#endif
