/* Assertions on what the code generator made. */
#pragma once

#include "inductor/program.h"
#include "tests/support/support.h"

/* Fails the test if any variant of the step is interpreted, as it would be without a C compiler,
 * or has two launches that touch the same memory in no fixed order. */
void assert_compiled_without_races(reel_step *step);

typedef LIST(const kernel *) kernel_list;

void skip_without_nvrtc(void);

/* The kernels must compile for the card, and fit its shared memory. That needs no GPU. */
void assert_nvrtc_compiles(const target *card, const kernel_list *kernels);
