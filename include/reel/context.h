/* Contexts: a device, its named variables and the first error.
 *
 * Options. Zero means the default, and a NULL pointer means all defaults. `reserved` is room for
 * later fields and must stay zero, so write options with designated initialisers.
 *
 * Errors. A failed call returns NULL or a status, and leaves a message on the context. NULL passes
 * through every call, so it never means "left out". The first error stays until it is cleared, and
 * meanwhile nothing runs, writes or saves. The library never aborts, and prints only when asked.
 *
 * Ownership. Strings and options that you pass are copied. One thread at a time uses a context:
 * a call that meets another thread's fails, and so does the context. Separate contexts share
 * nothing. */
#ifndef REEL_CONTEXT_H
#define REEL_CONTEXT_H

#include <reel/types.h>
#include <stdio.h>

REEL_BEGIN_API

/* The version of these headers, and that of the library in use, as "major.minor.patch". */
#define REEL_VERSION "1.1.0"
const char *reel_version(void);

typedef enum { REEL_LOG_WARNING, REEL_LOG_PROGRESS } reel_log_level;

typedef struct {
    const char *device; /* "cpu", "cuda", "cuda:1"; default: a GPU if one works, else the CPU */
    uint64_t seed;      /* of initial values and of every random draw */
    /* Receives warnings and progress, one line at a time, on the thread that called reel. */
    void (*log)(reel_log_level level, const char *message, void *user);
    void *log_user;
    void *stream; /* a cudaStream_t of yours, in whose order all work runs; default: its own */
    bool alone;   /* stay a single rank, even under torchrun, mpirun or srun */
    double rank_timeout_seconds; /* how long to wait for another rank before failing */
    /* For a program that only loads saved steps: it needs no C compiler and no NVRTC, and
     * reel_compile is refused. */
    bool without_compiler;
    /* So many neighbouring ranks take the same batch, and divide the weights that a step's
     * `split_weights` names; default 1. */
    int tensor_ranks;
    int machine_ranks; /* for REEL_SHARD_IN_MACHINE; default: as the launcher placed them */
    /* Meet no other process, but record and plan as rank 0 of so many. Steps need a `target`. */
    int planned_ranks;
    uint64_t reserved[6];
} reel_options;

/* Opens a context, which you close. NULL only when memory is out, and reel_error(NULL) says so; any
 * other failure gives a context that holds the error. Under a launcher it meets the other ranks. */
reel_context *reel_open(const reel_options *options);

/* Waits for the device, then frees the context with its tapes, steps and files. NULL is fine. */
void reel_close(reel_context *ctx);

/* The first error: NULL and REEL_OK while all is well. The text lasts until it is cleared. */
const char *reel_error(const reel_context *ctx);
reel_status reel_error_status(const reel_context *ctx);

/* Forgets the error. It stays if the context never opened, and a tape on which recording failed
 * still never compiles. */
void reel_clear_error(reel_context *ctx);

/* Waits until all runs have finished, and reports what they met, such as an index out of range. */
reel_status reel_wait(reel_context *ctx);

typedef struct {
    const char *name; /* "NVIDIA H100 80GB HBM3", or the processor's; the context owns it */
    bool cuda;
    bool has_bf16;
    int sm;         /* the GPU generation that kernels are built for, such as 90; 0 on a CPU */
    int processors; /* multiprocessors, or CPU threads */
    size_t memory_bytes, free_bytes;
    /* Dense peaks a second, in 16 and in 32 bits, and the memory's; 0 where they are not known. */
    double peak_flops, peak_flops_f32, peak_bandwidth;
    void *stream; /* the cudaStream_t in whose order all work runs; NULL on a CPU */
    uint64_t reserved[8];
} reel_device_info;

/* Fills `info`, or zeroes it and fails if the context holds an error. */
reel_status reel_describe_device(reel_context *ctx, reel_device_info *info);

/* A variable, an input, an output or a tensor in a file. `name` lasts as long as its owner. */
typedef struct {
    const char *name;
    reel_dtype dtype;
    reel_shape shape;
    size_t bytes;
    bool parameter; /* declared by reel_param, and so trained */
    uint64_t reserved[4];
} reel_tensor_info;

/* The variables that tapes have declared or reel_load has brought, in that order, optimizer state
 * included. The name is NULL, with no error, past the end. */
int reel_variable_count(const reel_context *ctx);
const char *reel_variable_name(const reel_context *ctx, int index);
bool reel_has_variable(const reel_context *ctx, const char *name);

/* Stores the parameters that match the glob (NULL for all) in fewer bits. Call it before they are
 * recorded; the last call that matches a name decides. It takes only those with two axes or more.
 *
 * REEL_IN_BF16: the variable is bf16, and what a step writes to it is rounded stochastically.
 * REEL_IN_8_BITS, REEL_IN_4_BITS (NF4): it is frozen, and quantised in blocks of 64 elements, of
 * which it must have a whole number. reel_read, reel_write and reel_load convert from and to the
 * declared dtype, and reel_save writes the blocks. */
reel_status reel_store_params(reel_context *ctx, const char *params, reel_storage storage);

/* The rest fail with REEL_INVALID if no variable has this name. */
reel_status reel_describe_variable(reel_context *ctx, const char *name, reel_tensor_info *info);

/* Copy a variable out or in, after all earlier runs. `data` is dense and row-major, in host or
 * device memory, and `bytes` must match. */
reel_status reel_read(reel_context *ctx, const char *name, void *data, size_t bytes);
reel_status reel_write(reel_context *ctx, const char *name, const void *data, size_t bytes);

/* The variable's own device memory, which never moves until reel_close. The call counts as a write,
 * so call it again whenever you have written there: 16-bit copies are then refreshed. */
void *reel_variable_pointer(reel_context *ctx, const char *name);

/* Prints the variable's name, type and values to `to`, with the middle of long axes left out. */
reel_status reel_print_variable(reel_context *ctx, const char *name, FILE *to);

REEL_END_API

#endif
