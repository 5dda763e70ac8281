/* Steps: compiling a tape, and running it.
 *
 * Data is dense and row-major, in host or device memory, and `bytes` must match the tensor at the
 * dims' current sizes. A wrong name or byte count is REEL_INVALID, and changes nothing. A context's
 * steps run in call order, and each sees the latest write by any step, reel_write or reel_load. */
#ifndef REEL_STEP_H
#define REEL_STEP_H

#include <reel/context.h>

REEL_BEGIN_API

typedef enum {
    REEL_DEFAULT,      /* fused, and replayed as one CUDA graph */
    REEL_EAGER,        /* op by op with nothing fused or reused, for debugging */
    REEL_NO_GRAPH,     /* fused, launched kernel by kernel */
    REEL_MAX_AUTOTUNE, /* the default, with candidates timed on this device */
} reel_mode;

/* Slow runs that fail with the kernel, op, scope and index of the first fault. The variable
 * REEL_CHECK=bounds,nan,compare turns them on without rebuilding. */
enum {
    REEL_CHECK_BOUNDS = 1,  /* generated kernels test every access */
    REEL_CHECK_NAN = 2,     /* the first op that makes a NaN */
    REEL_CHECK_COMPARE = 4, /* every kernel against the plain interpreter */
};

/* Among which ranks the weights, their gradients and the optimizer's state are divided. */
typedef enum { REEL_SHARD_NONE, REEL_SHARD_ALL, REEL_SHARD_IN_MACHINE } reel_sharding;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): compiled programs fix the order */
typedef struct {
    reel_mode mode;
    /* REEL_BF16 or REEL_F16: mixed precision, as torch.autocast. REEL_FP8: bf16, but with the large
     * matmuls in 8 bits. */
    reel_dtype precision;
    size_t memory_budget; /* bytes for temporaries and gradients; default: what is free */
    bool deterministic;   /* the same bits on every run, on a GPU too */
    bool tf32;            /* f32 matmuls and convolutions may round their operands to TF32 */
    bool separate_phases; /* allows reel_run_phase, and so fuses nothing across phases */
    bool shard_optimizer; /* each rank keeps and updates its share of the optimizer's state */
    bool reduce_in_bf16;  /* gradients travel between ranks in bf16 */
    unsigned checks;      /* REEL_CHECK_* flags */
    size_t bucket_bytes;  /* of the gradients that ranks reduce together */
    double tune_seconds;  /* the most that REEL_MAX_AUTOTUNE spends; default: 120 */
    /* "cpu", "x86-64-v3", "sm_75", "sm_90", ...: only plan, for a device that need not be there.
     * The step can be described, explained and saved, but not run. */
    const char *target;
    /* With REEL_FP8: a glob of the scopes that stay in bf16, such as "h.0|lm_head"; and the least
     * harmonic mean of m, n and k for which a product leaves bf16 (default: 800). */
    const char *fp8_except;
    int64_t fp8_least_size;
    /* Which parameters the context's `tensor_ranks` divide, as "GLOB:AXIS, GLOB:AXIS, ...". With
     * "GLOB:AXIS/3" the axis packs three equal blocks, and each of them is divided. */
    const char *split_weights;
    reel_sharding shard_weights;
    size_t peak_budget; /* bytes for variables, inputs, outputs and temporaries together */
    /* Bytes of pinned host memory that may hold saved values and the optimizer's state, if the
     * step does not fit as it is; default: none. */
    size_t host_budget;
    uint64_t reserved[2];
} reel_compile_options;

/* Compiles the tape as it is now and allocates all that running needs. The context owns the step,
 * which may outlive the tape. NULL if recording had failed, if the device cannot do it
 * (REEL_UNSUPPORTED) or if it cannot be made to fit (REEL_OUT_OF_MEMORY). */
reel_step *reel_compile(reel_tape *tape, const reel_compile_options *options);

/* Writes the step to one file, with all its variants and their machine code, but without the values
 * of its variables: those are reel_save's. The code is for the step's `target`, or else for this
 * GPU's generation or this CPU's level. The file appears whole or not at all. */
reel_status reel_save_step(reel_step *step, const char *path);

/* Loads such a file, which needs no tape and no compiler, and declares the step's variables. The
 * file holds code that will run in this process, so trust it as you would a library. NULL if it is
 * for another device (REEL_UNSUPPORTED), or damaged or from a newer reel (REEL_FILE_ERROR). */
reel_step *reel_load_step(reel_context *ctx, const char *path);

/* Waits for the step's runs and frees it. Variables stay. NULL is fine. */
void reel_step_free(reel_step *step);

/* Sets a dim of reel_dim, from 0 to its bound. Inputs whose shape changes must be fed again. */
reel_status reel_resize(reel_step *step, const char *dim, int64_t size);

/* Copies `data`, so the buffer is yours again at once, without waiting for a running step. The
 * value stays until the next feed or a resize that changes its shape. */
reel_status reel_feed(reel_step *step, const char *input, const void *data, size_t bytes);

/* Runs the step once, and on a GPU returns before the work is done. An unfed input is an error. */
reel_status reel_run(reel_step *step);

/* As reel_run, but this micro-step is the last of its accumulation, however few came before: the
 * update applies their mean. For the remainder of an epoch. */
reel_status reel_run_and_flush(reel_step *step);

typedef enum { REEL_FORWARD, REEL_BACKWARD, REEL_UPDATE } reel_phase;

/* Runs one phase of a step compiled with `separate_phases`. Between phases you may fetch what is
 * ready and feed what only later phases read, such as your own upstream gradient. Phases go in
 * order, and REEL_FORWARD may always start anew. Anything else is an error, and so is going on
 * after a change to what forward read and backward needs. */
reel_status reel_run_phase(reel_step *step, reel_phase phase);

/* Waits, and copies an output of the latest run. It has its recorded dtype, whatever the
 * precision, and the shape that it had in that run. An output that has not been computed yet is an
 * error. */
reel_status reel_fetch(reel_step *step, const char *output, void *data, size_t bytes);

/* Fetching without stalling the device, in three parts. `start` queues a copy of the latest run's
 * output, and later runs do not disturb it. `finish` gives the oldest copy of that output, to host
 * memory, and waits for that copy only; `ready` says whether there is one that has arrived. At most
 * REEL_MAX_FETCHES copies of one output may be unfinished. */
#define REEL_MAX_FETCHES 1024
reel_status reel_fetch_start(reel_step *step, const char *output);
bool reel_fetch_ready(reel_step *step, const char *output);
reel_status reel_fetch_finish(reel_step *step, const char *output, void *data, size_t bytes);

/* The step's own device memory for an input or output, to use in the order of the context's stream.
 * It lasts until the step is freed or that name is bound. The input counts as fed. */
void *reel_input_pointer(reel_step *step, const char *input);
const void *reel_output_pointer(reel_step *step, const char *output);

/* Makes the step read an input from, or write an output to, your device memory, with no copy. The
 * memory stays yours, must start on a 256-byte boundary and hold the tensor at its dims' bounds,
 * rounded up to 16 bytes. It waits and captures the step anew, so bind once, not before each run.
 * Once a step with collectives has run, all ranks must bind together. */
reel_status reel_bind_input(reel_step *step, const char *input, const void *memory, size_t bytes);
reel_status reel_bind_output(reel_step *step, const char *output, void *memory, size_t bytes);

/* The step's inputs and outputs, in the order of their recording. The name is NULL, with no error,
 * past the end, and lasts as long as the step. */
const char *reel_input_name(const reel_step *step, int index);
const char *reel_output_name(const reel_step *step, int index);

/* Fill `info` with what reel_feed and reel_fetch would take now. */
reel_status reel_describe_input(reel_step *step, const char *input, reel_tensor_info *info);
reel_status reel_describe_output(reel_step *step, const char *output, reel_tensor_info *info);

/* Waits, and prints an output to `to` as reel_print_variable does. */
reel_status reel_print(reel_step *step, const char *output, FILE *to);

REEL_END_API

#endif
