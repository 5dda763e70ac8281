/* The program while launches are added to it. provider.h declares how. */
#pragma once

#include "inductor/plan/plan.h"

typedef struct assembly {
    program *program;
    map kernels; /* by source */
    map checks;  /* node to its record's view */
    buffer *faults;
    map shared; /* scratch that several sites read, by what it holds */
} assembly;

void make_launches(plan *self);

/* Orders the launches by what they touch, and lays the temporaries out in one block. */
void plan_memory(program *code, arena *memory, const inductor_options *options);
