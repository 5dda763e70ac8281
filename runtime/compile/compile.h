/* What a step keeps of its tape, so that it can compile a variant when that is first needed. */
#pragma once

#include "dist/dist.h"
#include "inductor/tune/tuner.h"
#include "runtime/step/step.h"

typedef struct recipe {
    packed_graph recorded;
    bool has_collectives;
    dist_plan dist;
    weight_facts weights;
    bool updates_early;
    map hosted;     /* the variables that live in host memory, or will */
    tuner contests; /* of all variants */
    double tuning_seconds;
} recipe;

/* Adds the variant for a run at these places to the compiled half, unless that has it. */
bool compile_for_places(reel_step *step, const cycle_place *places);
