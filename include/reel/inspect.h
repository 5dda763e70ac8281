/* Seeing inside a step: its size, its time, and what the compiler made of it. With accumulation
 * these speak of the last micro-step, the one that updates. */
#ifndef REEL_INSPECT_H
#define REEL_INSPECT_H

#include <reel/step.h>

REEL_BEGIN_API

typedef struct {
    int kernels;            /* launches in a run, calls of vendor libraries included */
    int distinct_kernels;   /* that were generated */
    int micro_steps;        /* runs to one update; 1 without accumulation */
    size_t temporary_bytes; /* activations and gradients: what `memory_budget` limits */
    size_t variable_bytes;  /* weights, their 16-bit copies, and state */
    size_t peak_bytes;      /* those two, inputs, outputs, constants and workspaces */
    double flops, bytes;    /* the least that a run computes and moves, at the dims' bounds */
    double compile_seconds;
    size_t host_bytes; /* what `host_budget` limits; it is in none of the above */
    uint64_t reserved[7];
} reel_step_info;

/* Fills `info`, or zeroes it and fails if the context holds an error. */
reel_status reel_describe_step(reel_step *step, reel_step_info *info);

/* Milliseconds a run. The three phases share the median by their kernels' times. */
typedef struct {
    double median_ms, mean_ms, deviation_ms, forward_ms, backward_ms, update_ms;
    double min_ms, max_ms;
    uint64_t reserved[8];
} reel_timing;

/* Times `repeats` runs of any step on its fed inputs, after warming up, and leaves every variable
 * as it was. It copies those that the step writes, on the device if there is room. */
reel_status reel_time(reel_step *step, int repeats, reel_timing *timing);

typedef struct {
    const char *name;
    const char *origin; /* the scope and ops that it came from */
    reel_phase phase;
    double ms;
    double flops, bytes; /* the least that it computes and moves, at the dims' bounds */
    uint64_t reserved[4];
} reel_kernel_time;

/* As reel_time, but times each launch by itself. Returns `*count` entries in order of launch, which
 * the step owns until it is profiled again, or NULL on failure. */
const reel_kernel_time *reel_profile(reel_step *step, int repeats, int *count);

typedef struct {
    /* Copy nothing, which saves memory and time, and leave what the timed runs wrote. */
    bool overwrite_variables;
    uint64_t reserved[8];
} reel_timing_options;
reel_status reel_time_with(reel_step *step, int repeats, reel_timing *timing,
                           const reel_timing_options *options);
const reel_kernel_time *reel_profile_with(reel_step *step, int repeats, int *count,
                                          const reel_timing_options *options);

typedef enum {
    REEL_AS_TEXT,  /* the graph after each pass, the memory plan, and each kernel's source */
    REEL_AS_JSON,  /* sizes, launches and buffers, for programs */
    REEL_AS_HTML,  /* one self-contained page */
    REEL_AS_RANKS, /* a short text: each rank's memory, and what travels between ranks */
} reel_format;

/* What the compiler did. The step owns the text until it is explained again. NULL on failure. */
const char *reel_explain(reel_step *step, reel_format format);

/* Writes all of that as files in `folder`, which is made if need be; open index.html first. The
 * variable REEL_DUMP=FOLDER does this for every step. Fails with REEL_FILE_ERROR. */
reel_status reel_dump(reel_step *step, const char *folder);

REEL_END_API

#endif
