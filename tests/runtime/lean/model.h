/* A small transformer with a tied head, for the options that save memory. */
#pragma once

#include "tests/support/support.h"

typedef struct {
    int64_t width, layers, batch, length;
    reel_storage weights;
    reel_minimize_options update;
    bool muon; /* for the blocks' matrices, in place of AdamW */
    reel_compile_options compile;
} setup;

typedef struct {
    setup how;
    reel_context *ctx;
    reel_step *step;
} trainer;

/* Large enough for the templates on a real GPU, and as small as can be elsewhere. */
setup usual_setup(void);

/* Of REEL_DEFAULT and REEL_EAGER. On a GPU the second would compile a kernel for each op. */
int mode_count(void);

trainer trainer_open(setup how);
void trainer_compile(trainer *run); /* leaves any error on the context */
trainer trainer_start(setup how);   /* both, and it must succeed */

/* Runs the batches from `first` up to `end`, and gives the last one's loss. */
float train(trainer run, int first, int end);

reel_step_info facts_of(trainer run);
/* Fails unless both have the same variables, to the bit. */
void assert_same_variables(reel_context *actual, reel_context *expected);
