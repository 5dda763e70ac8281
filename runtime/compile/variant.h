/* Making a compiled graph runnable, on the executor or on the interpreter. */
#pragma once

#include "runtime/step/step.h"

/* Under error_guard: notes the ports and variables that the graph touches, in it and its step. */
void variant_survey(variant *self);

/* Compiles its kernels. The step's memory need not be there yet. */
bool variant_start(variant *self);

/* Where an OP_INPUT or OP_VARIABLE lies on the device; `user` is the step. */
const void *step_source_memory(void *user, const node *op);

/* Points it at the step's memory, as that is now. */
void variant_bind(variant *self);

/* Queues some phases, given as a sum of 1 << phase. Versions stay as they are. */
bool variant_run(variant *self, unsigned phases);

void variant_stop(variant *self); /* takes NULL, and one that never started */
