/* Finding the ports and variables that a graph touches. Both functions run under error_guard. */
#pragma once

#include "runtime/step/step.h"

void survey_ports(compiled_step *compiled, const graph *recorded);

/* Fills in the variant's effects, and adds to the step's variables and copies. */
void survey_effects(reel_step *step, const graph *partitioned, compiled_variant *made);
