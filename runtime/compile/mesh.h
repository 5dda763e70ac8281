/* Settling, before any pass runs, how a step is divided among the ranks. */
#pragma once

#include "runtime/step/step.h"

/* Under error_guard. Fills in the recipe's plan, and readies the groups of ranks that it needs. */
void plan_ranks(reel_step *step, const graph *recorded, const char *split_weights);

/* Ranks succeed or fail together, and then start from the same parameters. */
bool settle_with_ranks(reel_step *step);
