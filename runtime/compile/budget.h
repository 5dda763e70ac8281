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
    size_t host_variables, host_temporaries; /* in pinned memory, and in none of the above */
} footprint;
footprint step_footprint(const reel_step *step);

/* Under error_guard: the user's budget less the accumulated gradients, or what the device and the
 * peak budget leave, the least over the ranks, once the variables and ports are in. Fails if not
 * even those fit. */
size_t temporary_budget(reel_step *step);

bool is_hosted(const reel_step *step, const variable *which);
size_t host_room(const reel_step *step); /* what the variables leave of the host budget */

/* Under error_guard: chooses more of the state that `made` updates to live in host memory, until
 * the device has room for so many bytes of temporaries. Returns whether it chose any. */
bool move_state_to_host(reel_step *step, const compiled_variant *made, size_t temporaries);

memory_use program_memory_use(const program *planned);
