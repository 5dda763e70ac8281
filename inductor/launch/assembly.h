/* The program while launches are added to it. provider.h declares how. */
#pragma once

#include "inductor/plan/plan.h"

typedef struct assembly {
    program *program;
    map kernels; /* by name */
    map checks;  /* node to its record's view */
    buffer *faults;
    map shared; /* scratch that several sites read, by what it holds */
} assembly;

/* The program's own copy of a kernel that has its final name. */
const kernel *site_adopt_kernel(site *at, const kernel *named);
void site_note_spare_bytes(site *at, size_t bytes);
void site_record_use(site *at, launch *by, buffer *used, bool writes);

void make_launches(plan *self);

/* Orders the launches by what they touch, and lays the temporaries out in one block. */
void plan_memory(program *code, arena *memory, const inductor_options *options);
