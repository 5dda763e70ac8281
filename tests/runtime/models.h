/* Small models that the runtime's tests share. */
#pragma once

#include "tests/support/support.h"

enum { ROWS = 8, FEATURES = 16 };

/* Two linear layers with dropout between them: inputs "x" [ROWS, FEATURES] and "y" [ROWS, 1], and
 * the output "loss". With `accumulate` above 0 AdamW trains it; with 0 it is only evaluated. */
reel_tape *record_perceptron(reel_context *ctx, int accumulate);

/* Feeds the batch of this number, and runs. */
void run_batch(reel_step *step, uint64_t batch);

/* The loss c w, with the scalar input "c" and the weight "w", which starts at 0. Plain SGD at rate
 * 1 trains it, so each update takes the mean of its c's from w. The output "updated" says when. */
reel_tape *record_line(reel_context *ctx, int accumulate);
void feed_c(reel_step *step, float c);

float read_float(reel_context *ctx, const char *name);
