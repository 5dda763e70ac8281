/* The training loop, from the plan's first iteration to max_iters or an interrupt. */
#pragma once

#include "apps/lm/train/trainer.h"
#include "apps/nanogpt/train/plan.h"
#include "apps/nanogpt/train/report.h"

bool training_loop(pool *memory, const settings *given, const training_plan *plan,
                   const trainer *run, report *log);
