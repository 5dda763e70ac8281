/* A run's data: token files, a corpus that becomes token files, or records that become examples. */
#pragma once

#include "apps/nanogpt/train/plan.h"

/* Once the plan has its origin. */
bool data_open(pool *memory, const settings *given, training_plan *plan);
/* Once the plan has its model and its length. */
bool data_fit(pool *memory, training_plan *plan);
