/* The compiler's passes, in order. All of this runs under error_guard, and leaves in `scratch` only
 * what is no longer needed. */
#pragma once

#include "runtime/step/step.h"

/* The step's recorded graph, compiled for a run at these places of its cycles. */
compiled_variant *compile_variant(reel_step *step, const cycle_place *places, arena *scratch);

/* The variant that makes the step's 16-bit copies from their originals. */
compiled_variant *compile_refresh(reel_step *step, arena *scratch);
compiled_variant *compile_calibration(reel_step *step, arena *scratch); /* NULL if none is needed */
