/* Loading a saved step. */
#pragma once

#include "runtime/step/step.h"

/* Fills the compiled half of a new step from a file, and runs none of the file's code. */
bool step_read_file(reel_step *step, const char *path);
