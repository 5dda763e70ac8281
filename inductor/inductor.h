/* The code generator: a graph in, a program out. */
#pragma once

#include "inductor/program.h"

typedef struct {
    target target;
    bool eager;           /* one kernel an op, and no storage is reused */
    bool separate_phases; /* nothing fuses across phases, and launches are sorted by phase */
    bool deterministic;
    bool tf32;              /* f32 matmuls and convolutions may round their operands to TF32 */
    bool fp8;               /* some products may have scaled operands */
    bool check_bounds;      /* generated kernels test every access */
    bool inspected;         /* each launch lists the values that it completes */
    bool frugal;            /* memory is short, so none is spent on running launches side by side */
    bool no_spare_scratch;  /* a site takes no scratch that only buys speed */
    bool shares_processors; /* collectives hold some multiprocessors while kernels run */
    bool sharded;           /* the gradients of all weights would not fit */
    struct tuner *tuner;    /* times candidates on the device; NULL to choose by rules */
    const program *untuned; /* with a tuner: what the rules made of the same graph */
    /* For a scan's body: how its arguments and outputs lie in buffers that are not its own. */
    const view *arguments, *outputs;
    int first_settled; /* the arguments from this one on are the same at every step of a loop */
} inductor_options;

/* Takes what the passes of rewrite/rewrite.h made, and runs under error_guard. The program lives in
 * the graph's arena, and points into the graph. */
program *inductor_compile(const graph *shaped, const inductor_options *options);
