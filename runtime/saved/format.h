/* The file of a saved step; docs/saved-steps.md describes it to its users.
 *
 * Every version has the same envelope: the magic line, the version, the release that wrote it, a
 * body, and a checksum of all that. The functions here are the body of version 1, in both
 * directions, and run under error_guard. Any change to what they put out, to the way that kernels
 * take their arguments or to the operands of a vendor call makes a new version. */
#pragma once

#include "core/codec.h"
#include "runtime/step/step.h"

#define SAVED_STEP_MAGIC "reel step\n"
enum { SAVED_STEP_VERSION = 1, CHECKSUM_BYTES = 8 };

typedef struct {
    codec bytes;
    reel_step *step;
    arena *scratch;
    machine_code *code;
    target built_for;
    variable_list variables; /* the step's, and those that they refer to */
    map variable_places;     /* writing: each one's place in that list */
} step_file;

/* In this order. Only the second changes the context. */
void code_target(step_file *file);
void code_step(step_file *file);

/* Parts of code_step. Reading the first declares the variables. */
void code_variables(step_file *file);
variable *code_variable(step_file *file, variable *known); /* by its place */
const program *code_program(step_file *file, const program *given);
void code_tensor_type(codec *bytes, reel_dtype *dtype, shape *sizes);
