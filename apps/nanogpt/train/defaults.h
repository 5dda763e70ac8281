/* The defaults that depend on a run's model and data. A key that the user set is never changed. */
#pragma once

#include "apps/nanogpt/train/plan.h"

/* These come first, once the plan has its origin. */
bool defaults_for_model(pool *memory, settings *given, const training_plan *plan);
/* The length of a row, once the examples are read. It goes into the plan's settings too. */
bool defaults_for_examples(pool *memory, settings *given, training_plan *plan);
/* These come last, and go into the plan's settings too. They include the length of the run. */
bool defaults_for_data(pool *memory, settings *given, training_plan *plan);
