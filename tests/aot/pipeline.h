/* Takes a tape through the passes without the runtime, verifying after each, and interprets the
 * graphs on inputs and variables that a test can change. */
#pragma once

#include "core/build.h"
#include "tests/support/support.h"

typedef struct {
    reel_context *ctx;
    reel_tape *tape;
    error_slot *error;
    arena memory;
    variable_table *variables;
    map sources; /* elements by name */
    int64_t dims[4];
} pipeline;

/* A cmocka setup and teardown; the state is a pipeline with an empty tape. */
int pipeline_open(void **state);
int pipeline_close(void **state);
#define pipeline_test(name) cmocka_unit_test_setup_teardown(name, pipeline_open, pipeline_close)

typedef enum { DIFFERENTIATED, SIMPLIFIED, WEIGHTS_COPIED, PARTITIONED } last_pass;

/* NULL, with the context's error set, if a pass refuses. */
graph *pipeline_passes(pipeline *line, graph *tape, reel_dtype precision, last_pass until);
graph *pipeline_try(pipeline *line, reel_dtype precision, last_pass until);
graph *pipeline_graph(pipeline *line, reel_dtype precision, last_pass until); /* must succeed */

/* The elements of an input or variable, to be changed at will. Reals start between 0.5 and 1.5, and
 * integers at 0 or 1. */
void *pipeline_source(pipeline *line, const char *name, reel_dtype dtype, int64_t count);

typedef struct {
    double *values;
    int64_t count;
} result;

/* Every output and variable write, as a `result *` by name. */
map pipeline_run(pipeline *line, const graph *subject, bool wide);
result result_named(const map *results, const char *name);
void assert_same_results(pipeline *line, const graph *actual, const graph *expected,
                         double tolerance);

int count_ops(const graph *subject, op_kind op);
const node *output_named(const graph *subject,
                         const char *name); /* or a variable's; NULL if none */

/* A small GPT's loss, over the inputs "ids" and "targets". */
typedef struct {
    int64_t batch, length, layers, width, vocabulary;
    double dropout;
} gpt_sizes;
reel_tensor *record_gpt(reel_tape *tape, gpt_sizes sizes);
void output_all_gradients(reel_tensor *loss);
