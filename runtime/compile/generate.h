/* From a partitioned graph to a passage's program, under error_guard. */
#pragma once

#include "inductor/inductor.h"
#include "runtime/compile/compile.h"
#include "runtime/compile/stages.h"

/* `frugal` plans for the least memory. */
inductor_options code_options(const reel_step *step, bool frugal);

/* Runs the code generator's passes, and sets self->program. `haste` is as for `offload`. */
void generate_program(passage *self, const graph *cut, bool frugal, double haste);

/* How sharded weights are gathered if there is no budget to keep to. */
gather_allowance gathers_with_room_to_spare(const graph *cut);

/* Cuts again from the first `joint_stages`, with more recomputed or offloaded, if the temporaries
 * do not fit. Returns whether it had to. The budget grows as state moves to the host. */
bool fit_budget(passage *self, int joint_stages, const compiled_variant *made,
                size_t *budget_bytes);

/* With REEL_MAX_AUTOTUNE on a GPU, and briefly on a card that the rules do not know, replaces the
 * program by the tuned one if that fits. */
void tune_program(passage *self, size_t budget_bytes, bool frugal);
