/* Prints a scalar graph, such as an attention callback, as code for a template's slot. */
#pragma once

#include "core/graph.h"

/* Appends statements, valid as CUDA and as C, that compute `body`. `arguments[n]` is the expression
 * for OP_ARGUMENT n: a value of its computed type, or for a tensor a pointer to its stored type.
 * `dims` must be in scope. An OP_CHECK reports through the `i64 *` that `fault` names, unless that
 * is NULL. `results` receives an expression for each of the graph's outputs. Local names start with
 * `prefix`. */
void slot_emit(const graph *body, const char *const *arguments, const char *fault,
               const char *prefix, const char **results, text *out);
