/* The inside of a step.
 *
 * A step holds a variant for each place in its accumulation cycles (first, middle, last). They
 * share the inputs, the outputs and one block of temporaries. */
#pragma once

#include "aot/aot.h"
#include "cudagraphs/executor.h"
#include "dist/dist.h"
#include "inductor/tune/tuner.h"
#include "interpreter/interpreter.h"
#include "runtime/context/context.h"

#include <reel/inspect.h>

/* An input or an output. */
typedef struct {
    const char *name;
    reel_dtype dtype;
    shape shape;
    void *memory;            /* on the device, for the dims' bounds */
    bool borrowed;           /* `memory` is the caller's */
    bool holds_value;        /* fed, or computed by the latest run */
    struct staging *staging; /* for copies that do not wait; made on first use */
} port;

typedef struct {
    LIST(port *) all;
    map by_name;
} port_table;

typedef struct {
    const char *pass;
    const graph *after;
} stage;

/* What one phase of a variant touches. */
typedef struct {
    LIST(port *) inputs, outputs;
    LIST(variable *) reads, writes;
} phase_effects;

/* One compiled graph. It has an executor or an interpreter, unless it is only planned. */
typedef struct {
    reel_step *step;
    const cycle_place *places; /* one for each cycle */
    LIST(stage) stages;
    const graph *graph; /* before the code generator's own passes */
    program *program;   /* NULL if it is interpreted */
    executor *executor;
    interpreter *interpreter;
    struct inspection *inspection; /* for REEL_CHECK; made on first use */
    phase_effects effects[PHASE_COUNT];
} variant;

struct reel_step {
    reel_context *context;
    arena memory;
    reel_compile_options options;
    target target;
    bool planned_only;
    size_table *sizes;
    const graph *recorded;
    bool with_ranks; /* it has collectives, so all ranks compile and run it together */
    dist_plan dist;
    port_table inputs, outputs;
    LIST(variable *) variables; /* all that any variant touches, with the 16-bit copies */
    LIST(variable *) copies;
    map known_variables;

    LIST(variant *) variants; /* the first is the one that ends every cycle */
    variant *refresh;         /* makes `copies` from their originals; NULL if there are none */
    device_block temporaries;
    bool runnable; /* every variant has started, and has its memory */
    double compile_seconds;
    tuner contests; /* of all variants */
    double tuning_seconds;

    int dim_count; /* when it was compiled; the tape may have gone on to add more */
    LIST(int64_t) dims;
    int64_t *output_dims;            /* `dims` as they were in the latest run */
    cycle_place *places;             /* of the run that is next, or under way */
    variant *under_way;              /* between reel_run_phase calls */
    uint64_t versions_after_forward; /* the sum over what backward reads */
    const port *fed_too_soon;        /* an input that changed between two phases that read it */
    phase next_phase;
    bool has_run;
    device_stream *feed_stream;

    reel_kernel_time *profile; /* from malloc */
    arena explanation;
};

static inline bool step_ok(const reel_step *step)
{
    return step && context_ok(step->context);
}

static inline reel_status step_status(const reel_step *step)
{
    return step ? step->context->error.status : REEL_INVALID;
}

/* As step_ok, and an error too if the step was only planned. */
bool step_can_run(reel_step *step, const char *call);

/* The current value of every dim. NULL if memory ran out. */
const int64_t *step_dims(reel_step *step);

/* The variant for step->places, compiled now if this is its first use. NULL on failure. */
variant *step_next_variant(reel_step *step);

/* Points every variant at the step's memory, as that is now. */
void step_bind(reel_step *step);

/* Fails if an input that these phases read is unfed, and refreshes stale 16-bit copies. */
bool step_prepare(reel_step *step, const variant *about_to_run, unsigned phases, const char *call);

void step_note_feed(reel_step *step, const port *input);
void note_writes(const phase_effects *done); /* gives those variables new versions */
void step_check_faults(reel_step *step);
