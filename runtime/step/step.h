/* The inside of a step: its compiled half, and around that the half that runs it.
 *
 * The variants share the inputs, the outputs and one block of temporaries. */
#pragma once

#include "cudagraphs/executor.h"
#include "interpreter/interpreter.h"
#include "runtime/context/context.h"
#include "runtime/step/compiled.h"

#include <reel/inspect.h>

/* An input or an output, and its memory. */
typedef struct {
    const char *name;
    reel_dtype dtype;
    shape shape;
    int number;              /* its place in its table */
    void *memory;            /* on the device, for the dims' bounds */
    bool borrowed;           /* `memory` is the caller's */
    bool holds_value;        /* fed, or computed by the latest run */
    unsigned read_in;        /* the phases of the variant under way, as a sum of 1 << phase */
    struct staging *staging; /* for copies that do not wait; made on first use */
} port;

typedef struct {
    LIST(port *) all; /* in the order of the compiled step's */
    map by_name;
} port_table;

/* A compiled variant that has started: it has an executor or an interpreter. */
typedef struct {
    reel_step *step;
    const compiled_variant *compiled;
    executor *executor;
    interpreter *interpreter;
    bool bound;                    /* the executor knows where the step's memory is now */
    struct inspection *inspection; /* for REEL_CHECK; made on first use */
    /* With separate phases: what backward reads as forward found it. Of a variable that forward
     * writes, backward has a copy. */
    variable_list shared_with_backward;
} variant;

struct reel_step {
    reel_context *context;
    compiled_step compiled;
    struct recipe *recipe; /* what it takes to compile more variants; NULL if it came from a file */
    bool planned_only;
    bool with_ranks; /* it has collectives, so all ranks compile and run it together */
    double compile_seconds;

    arena memory;
    port_table inputs, outputs;
    LIST(variant *) variants; /* in the order of the compiled ones */
    variant *refresh;
    variant *calibration;
    bool calibrated;
    LIST(device_module *) modules; /* of compiled.code, which all variants share */
    device_block temporaries, host_temporaries;
    bool runnable; /* every variant has started, and has its memory */

    LIST(int64_t) dims;
    int64_t *output_dims;            /* `dims` as they were in the latest run */
    cycle_place *places;             /* of the run that is next, or under way */
    variant *under_way;              /* between reel_run_phase calls */
    uint64_t versions_after_forward; /* the sum over what backward reads */
    const port *fed_too_soon;        /* an input that was fed after a phase had read it */
    phase next_phase;
    bool has_run;
    int variables_filled; /* how many, from the first on, are known not to wait for a checkpoint */
    bool unchecked;       /* it is among the context's steps that may have a fault to report */
    reel_step *next_unchecked;
    device_stream *feed_stream;

    reel_kernel_time *profile; /* from malloc */
    arena explanation;
};

static inline reel_context *step_context(const reel_step *step)
{
    return step ? step->context : NULL;
}

static inline bool step_ok(const reel_step *step)
{
    return step && context_ok(step->context);
}

static inline reel_status step_status(const reel_step *step)
{
    return step ? step->context->error.status : REEL_INVALID;
}

/* An empty step, which the context does not own yet. NULL on failure. */
reel_step *step_new(reel_context *ctx);

/* Under error_guard, once the compiled half has its dims, cycles and ports. */
void step_declare(reel_step *step);

/* Starts the variants and gives them memory. It does only what is not done yet, so it can follow a
 * late variant, or a failure. */
bool step_start(reel_step *step);

/* As step_ok, and an error too if the step was only planned. */
bool step_can_run(reel_step *step, const char *call);

/* The current value of every dim. NULL if memory ran out. */
const int64_t *step_dims(reel_step *step);

/* The variant for step->places, compiled now if this is its first use. NULL on failure. */
variant *step_next_variant(reel_step *step);

void step_note_moved_memory(reel_step *step);
void step_drop_graphs(reel_step *step);

/* Fails if an input that these phases read is unfed, and readies copies and scales. */
bool step_prepare(reel_step *step, const variant *about_to_run, unsigned phases, const char *call);

void step_note_feed(reel_step *step, const port *input);
void note_writes(const phase_effects *done); /* gives those variables new versions */
void step_check_faults(reel_step *step);
