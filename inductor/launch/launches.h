/* Turns a finished plan into launches, wave by wave. */
#ifndef REEL_INDUCTOR_LAUNCH_LAUNCHES_H
#define REEL_INDUCTOR_LAUNCH_LAUNCHES_H

#include "inductor/plan/plan.h"

program *make_launches(plan *self);

#endif
