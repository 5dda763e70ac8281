/* Judging what one launch wrote: for NaNs, and against the interpreter. */
#pragma once

#include "runtime/inspect/probe.h"
#include "runtime/step/step.h"

/* `copies` has the probe's operands and results, dense and by node id. False with the error set. */
bool judge(reel_step *step, const launch *done, const probe *its, void *const *copies);
