/* How much memory a step takes, and how much its temporaries may. */
#pragma once

#include "partition/partition.h"
#include "runtime/step/step.h"

/* By the plan, over the variants so far. */
typedef struct {
    size_t temporaries, ports, constants;
    size_t workspace;                /* of the vendor libraries; known only on a real device */
    size_t variables, new_variables; /* all, and those of them that have no memory yet */
    size_t gradients;                /* the variables in which gradients accumulate */
} footprint;
footprint step_footprint(const reel_step *step);

/* Under error_guard: the user's budget less the accumulated gradients, or what the device has free,
 * the least over the ranks, once the variables and ports are in. Fails if not even those fit. */
size_t temporary_budget(reel_step *step);

memory_use program_memory_use(const program *planned);
