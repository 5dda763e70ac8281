/* What a run is told about going on from a checkpoint. */
#pragma once

#include "apps/nanogpt/settings.h"

/* A setting of settings_json, as a flag takes it. */
const char *setting_text(pool *memory, const json_t *value);

/* A shell command that resumes the run in `out_dir` whose settings are `values`. It names no config
 * file, since one may have changed by then, or may compute its out_dir from the time. */
const char *resume_command(pool *memory, const char *program, const json_t *values,
                           const char *out_dir);

/* The settings that bear on a run's course and differ between the two, as "key OLD -> NEW, ...".
 * NULL if none does. */
const char *changed_settings(pool *memory, const json_t *before, json_t *now);
