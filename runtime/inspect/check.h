/* The slow runs of REEL_CHECK, which look at what every launch wrote. */
#pragma once

#include "runtime/step/step.h"

bool add_checks_from_environment(unsigned *checks, error_slot *error);

/* As variant_run, with the step's checks. */
bool run_checked(variant *self, unsigned phases);

/* Frees the host copies that a checked run has kept. Takes NULL. */
void inspection_clear(struct inspection *self);
