/* What a run says of its model and memory before the first step. */
#pragma once

#include "apps/lm/train/trainer.h"

void summary_print_parameters(pool *memory, const trainer *run);
void summary_print_memory(const trainer *run);

/* The time that `tokens` would take at the peak of the run's devices, or 0 if that is unknown. */
double summary_ideal_seconds(const trainer *run, const reel_device_info *device,
                             reel_dtype precision, double tokens);
