/* Warning of a step that evaluates parameters which nothing has trained or loaded. */
#pragma once

#include "runtime/step/step.h"

/* For a step's first run. It is quiet for a step that trains, and in a context where no parameter
 * at all is trained or loaded. */
void warn_of_untrained(const reel_step *step);
