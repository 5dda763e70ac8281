/* Running a compiled variant, on the executor or on the interpreter. */
#pragma once

#include "runtime/step/step.h"

/* Compiles its kernels. The step's memory need not be there yet. NULL on failure. */
variant *variant_start(reel_step *step, const compiled_variant *compiled);
void variant_stop(variant *self); /* takes NULL */

/* Where an OP_INPUT or OP_VARIABLE lies on the device; `user` is the step. */
const void *step_source_memory(void *user, const node *op);

/* Must come before any use of the executor that runs kernels. Gives the dims, or NULL on failure.
 */
const int64_t *variant_prepare(variant *self);

/* Queues some phases, given as a sum of 1 << phase. Versions stay as they are. */
bool variant_run(variant *self, unsigned phases);
