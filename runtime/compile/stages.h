/* A graph on its way through the passes, under error_guard.
 *
 * Each pass has an arena to itself: what it makes is packed, the arena is freed, and the next pass
 * gets an unpacked copy. So the compiler never holds more than one pass's graphs. */
#pragma once

#include "runtime/step/step.h"

typedef struct {
    reel_step *step;
    arena *work;  /* for the pass under way */
    arena *shelf; /* for the stages */
    stage_list stages;
    const program *program; /* in `work` */
} passage;

/* The stages last as long as the step if it `shows` them, and otherwise as long as `scratch`. */
passage *passage_start(reel_step *step, bool shows, arena *scratch);

/* Makes a pass's result the next stage, once it is known to be sound, and returns the copy. Every
 * earlier graph is gone then. Without a passage, as for a scan's body, it returns `made`. */
const graph *after(passage *self, const char *pass, const graph *made);
const graph *after_packed(passage *self, const char *pass, packed_graph made);

/* Goes back to the first `count` stages, and returns the graph of the last of them. */
const graph *passage_rewind(passage *self, int count);

const graph *passage_copy(const passage *self, arena *memory); /* of the last stage */
