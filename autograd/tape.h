/* What the runtime needs of a tape: making one, and taking its finished graph. */
#pragma once

#include "core/graph.h"

/* The context's parts, which must outlive the tape. */
typedef struct {
    reel_context *context;                            /* only handed back */
    void (*warn)(void *context, const char *message); /* may be NULL */
    error_slot *error;
    variable_table *variables;
    uint64_t seed;
    rank_mesh mesh; /* zeros for a single rank */
} tape_setup;

reel_tape *tape_new(const tape_setup *setup); /* NULL, with the error set, if memory is out */
void tape_free(reel_tape *tape);
reel_context *tape_context(const reel_tape *tape);
bool tape_updates_early(const reel_tape *tape); /* whether any reel_minimize asked for that */

/* All that was recorded, unused inputs too, with the named outputs, the variable writes and the
 * cycles. The graph lives wholly in `memory`, but for the variables and the tape's size table,
 * which the caller must retain. NULL, with the error set, if recording ever failed. The tape can
 * go on recording, and be finished again.
 *
 * The runtime keeps each cycle's position variable; the graph only reads it. */
graph *tape_finish(reel_tape *tape, arena *memory);
