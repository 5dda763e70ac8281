/* What reel adds to a safetensors file's metadata; docs/checkpoints.md describes it. */
#pragma once

#include "runtime/step/step.h"

#define CHECKPOINT_VERSION "1"
#define RESERVED_PREFIX "reel."
#define VERSION_KEY "reel.version"
/* One letter for each tensor, in the byte order of their names: p for a parameter, s for state. */
#define KINDS_KEY "reel.kinds"

/* Fails if the step has a parameter that a file loaded before any recording should have had. */
bool keep_load_promises(reel_step *step);
