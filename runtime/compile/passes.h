/* The compiler's passes, in order. All of this runs under error_guard. */
#pragma once

#include "runtime/step/step.h"

/* The step's recorded graph, compiled for a run at these places of its cycles. */
variant *compile_variant(reel_step *step, const cycle_place *places);

/* The variant that makes the step's 16-bit copies from their originals. */
variant *compile_refresh(reel_step *step);
