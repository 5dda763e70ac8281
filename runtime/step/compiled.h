/* The compiled half of a step: all that the compiler has decided, and nothing that a run changes.
 *
 * It holds a variant for each place in its accumulation cycles (first, middle, last). Outside its
 * own arena it points only to its sizes and to the context's variables, so it needs no tape,
 * and runtime/saved/ can keep it in a file. */
#pragma once

#include "aot/aot.h"
#include "core/pack.h"
#include "device/kernels.h"
#include "inductor/program.h"

#include <reel/step.h>

/* An input or an output. */
typedef struct {
    const char *name;
    reel_dtype dtype;
    shape shape;
} port_type;
typedef LIST(port_type) port_type_list;

typedef LIST(variable *) variable_list;
typedef LIST(int) number_list;

/* What one phase of a variant touches. */
typedef struct {
    number_list inputs, outputs;
    variable_list reads, writes;
} phase_effects;

/* The graph as a pass left it. */
typedef struct {
    const char *pass;
    packed_graph after;
} stage;
typedef LIST(stage) stage_list;

typedef struct {
    const cycle_place *places; /* one for each cycle */
    const program *program;    /* NULL if it is interpreted */
    const graph *graph;        /* only if it is */
    phase_effects effects[PHASE_COUNT];
} compiled_variant;

/* Kernels that are built already. */
typedef struct {
    binary_list binaries;
    map by_kernel; /* from a kernel's name to its binary */
} machine_code;

int machine_code_find(const machine_code *code, const char *kernel_name); /* its binary's number */

typedef struct {
    arena memory;
    reel_compile_options options; /* without its target's name */
    target target;
    size_table *sizes;
    int dim_count; /* when it was compiled; the tape may have gone on to add more */
    LIST(graph_cycle) cycles;
    port_type_list inputs, outputs;
    variable_list variables; /* all that any variant touches; it counts among their holders */
    variable_list copies;    /* those of them that are narrow copies */

    LIST(compiled_variant *) variants; /* the first is the one that ends every cycle */
    compiled_variant *refresh; /* makes `copies` from their originals; NULL if there are none */
    /* Measures fp8's delayed scales before the first run, and changes nothing else. Or NULL. */
    compiled_variant *calibration;
    machine_code *code; /* of a step from a file; otherwise NULL, and kernels have sources */

    /* Of the first variant, for reel_explain. */
    stage_list stages;
    int partition_stage; /* the last one before the code generator's own */
} compiled_step;

/* The number of the variant for a run at these places, or -1. */
int compiled_find_variant(const compiled_step *compiled, const cycle_place *places);

void compiled_release(compiled_step *compiled);
