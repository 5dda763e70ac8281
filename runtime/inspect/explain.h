/* Showing what the compiler did. */
#pragma once

#include "runtime/step/step.h"

/* All of these run under error_guard. */
void explain_summary(const reel_step *step, text *out);
void explain_stage(const stage *kept, text *out);
void explain_cut(const reel_step *step, text *out); /* what is saved and recomputed */
/* By kernel id: a comment that says where each comes from, to go above its source. */
const text *explain_kernels(const program *code, arena *memory);
void explain_ranks(const reel_step *step, text *out);
void explain_as_text(const reel_step *step, text *out);
void explain_as_json(const reel_step *step, text *out);
void explain_as_html(const reel_step *step, text *out);

/* Follows REEL_DUMP. A failure is only a warning. */
void dump_if_asked(reel_step *step);

reel_step_info step_facts(const reel_step *step);
