/* Prints an attention's callback as the body of a function in a template's slot. */
#pragma once

#include "core/graph.h"

/* Appends statements, valid as CUDA and as C, that compute `body`, and returns an expression for
 * each of its outputs. `scalars` spells the arguments before the captures, in their computed types,
 * and `captures` a pointer to each of those. `dims` must be in scope. An OP_CHECK reports through
 * the `i64 *` that `fault` names, unless that is NULL. */
const char **slot_emit(const graph *body, const char *const scalars[ARGUMENT_FIRST_CAPTURE],
                       const char *const *captures, const char *fault, text *out);

/* The same for one node, given the expressions for the earlier ones by id. */
const char *slot_define(const node *op, const char *const *names, const char *fault, text *out);
void slot_close(text *out, const char *result); /* returns it from the function */
