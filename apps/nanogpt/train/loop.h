/* The training loop, from the plan's first iteration to max_iters or an interrupt. */
#ifndef NANOGPT_LOOP_H
#define NANOGPT_LOOP_H

#include "train/report.h"
#include "train/trainer.h"

bool training_loop(pool *memory, const trainer *run, report *log);

#endif
