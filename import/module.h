/* An open .pt2 file: its graph, and what each of the graph's inputs and outputs stands for. */
#pragma once

#include "core/variable.h"
#include "formats/stored_tensor.h"
#include "formats/zip.h"
#include "import/fx.h"

#include <reel/module.h>

typedef enum {
    SOURCE_FIXED, /* not a tensor; the graph has its value built in */
    SOURCE_INPUT,
    SOURCE_PARAMETER,
    SOURCE_STATE,
    SOURCE_TRANSIENT,
    SOURCE_CONSTANT,
} source_kind;

/* Where one input of the graph comes from. */
typedef struct module_source {
    first_values reader; /* first, so that the source can be found from it */
    source_kind kind;
    const char *name, *path;
    stored_tensor stored;
    bool has_values; /* not if it was exported from fake tensors, or without samples */
    const struct module_source *tied_to;
    /* Of an input: the range of each dynamic size. */
    int64_t least[REEL_MAX_RANK], most[REEL_MAX_RANK];
} module_source;

/* A graph without in-place operators returns what they would have written. */
typedef struct {
    int output, input; /* of the graph */
} module_write;

struct reel_module {
    arena memory;
    variable_table *variables; /* the context's */
    file_range file;
    zip_archive archive;
    fx_graph *graph;
    module_source *sources;    /* one for each input of the graph */
    LIST(int) inputs, outputs; /* the user's tensors, by their places in the graph */
    LIST(module_write) writes;
};

/* NULL on failure. The module must outlive the variables that it declares. */
reel_module *module_open(const char *path, variable_table *variables, error_slot *error);
void module_free(reel_module *module);

/* Reads a source's values into dense host memory. */
bool module_read(const module_source *source, void *dense, error_slot *error);

/* These fill in the sources, under error_guard. */
void module_find_weights(reel_module *module, const struct json_t *weights,
                         const struct json_t *constants);
void module_find_samples(reel_module *module);
