/* A program: what the code generator makes of a graph. It names no device memory and holds no
 * compiled code, so it can be planned for a target that is not there. */
#pragma once

#include "core/graph.h"
#include "device/kernels.h"
#include "device/target.h"
#include "device/tensor_map.h"

/* Every buffer must start on this boundary, and be readable up to the next multiple of 16 bytes. */
enum { BUFFER_ALIGNMENT = 256 };

typedef enum {
    BUFFER_TEMPORARY, /* at `offset` in one block of program->temporary_bytes */
    BUFFER_INPUT,     /* never written */
    BUFFER_OUTPUT,
    BUFFER_VARIABLE,
    BUFFER_DATA,
    BUFFER_FAULTS, /* a fault_record for each of program->checks, zero before the first run */
    BUFFER_HOST,   /* at `offset` in one pinned block of program->host_bytes */
} buffer_kind;

typedef struct {
    int id; /* its place in program->buffers */
    buffer_kind kind;
    size_t bytes; /* at the bounds of the dims */
    size_t offset;
    const char *name; /* of the input or output; for a temporary, the op and scope that make it */
    variable *variable;
    const void *data;
    int number;   /* in a scan's body: of the argument or output that it stands for */
    bool settled; /* there too: a kernel may read it before it waits for its producers */
    /* Inputs, outputs, variables and data are dense in this shape, at the dims' current values. */
    reel_dtype dtype;
    shape shape;
    size pitch; /* of rows that end in padding, which any kernel may overwrite; otherwise 0 */
    int first_launch, last_launch; /* that touch it */
} buffer;

/* Element [i, j, ...] lies at offset + i * strides[0] + j * strides[1] + ..., in elements. */
typedef struct {
    buffer *buffer;
    reel_dtype dtype;
    shape shape;
    size offset;
    size strides[REEL_MAX_RANK];
} view;

/* A kernel takes one struct, made of its launch's arguments in order: 8 bytes each, except that a
 * tensor map takes 128 at the next multiple of 64.
 *
 *     CUDA: extern "C" __global__ void name(const __grid_constant__ arguments), on a 1-D grid
 *     C:    void name(const void *arguments, int64_t block, void *scratch), for each block, in
 *           any order and in parallel; `scratch` has shared_bytes, aligned to 64
 *
 * `source` may include embedded files. Everything that it defines starts with `name`, so any
 * sources can be joined into one translation unit. A CUDA kernel begins with wait_for_producers(),
 * so it may be launched as a dependent launch. */
typedef struct {
    int id; /* its place in program->kernels */
    const char *name;
    const char *source;
    int threads;
    size_t shared_bytes; /* dynamic */
    int cluster;         /* blocks; 0 for none */
    bool alone;          /* slow to compile, or a user's: gets a translation unit to itself */
    const char *family;  /* static; see kernel_source */
} kernel;

static inline kernel_source kernel_source_of(const kernel *code)
{
    return (kernel_source){code->name, code->source, code->shared_bytes, code->alone, code->family};
}

typedef struct {
    view tensor;
    map_form form;
} tensor_map;

typedef struct {
    enum { PASS_POINTER, PASS_SIZE, PASS_TENSOR_MAP } kind;
    buffer *buffer;
    size value; /* for a pointer, its offset in bytes */
    const tensor_map *map;
} argument;

typedef struct {
    buffer *buffer;
    bool writes;
} buffer_use;

typedef struct {
    const node *value; /* in the code generator's own last graph */
    view at;
} stored_value;

/* Launches that run in their order once for each value of a dim below `steps`. That dim moves only
 * where they read and write. */
typedef struct {
    LIST(struct launch *) launches;
    size steps;
    int dim;
    bool reverse;
} launch_loop;

typedef struct launch {
    int id; /* its place in program->launches, which is a valid order */
    phase phase;
    const char *origin; /* the scope and ops that it came from */
    LIST(buffer_use) uses;
    LIST(struct launch *) after;  /* what must finish first, reuse of storage included */
    double bytes, flops;          /* the least that it moves and computes, at the bounds */
    double scattered_bytes;       /* those of them that a generated GPU kernel does not coalesce */
    LIST(stored_value) completes; /* what can be read once it has run, for checks */

    /* Either a kernel, skipped when `blocks` is 0, */
    const kernel *kernel;
    size blocks;
    LIST(argument) arguments;

    /* or a call into a vendor library, with the op's inputs and then its results as operands, */
    const node *call;
    LIST(view) operands;
    int algorithm; /* which of the library's ranked choices; 0 is its own */

    /* or a loop, which uses all that its launches do. */
    const launch_loop *loop;
} launch;

/* Its kernel's name, or that of the op which a library runs. */
static inline const char *launch_name(const launch *each)
{
    return each->kernel ? each->kernel->name : each->call ? op_table[each->call->op].name : "loop";
}

static inline bool launch_is_collective(const launch *each)
{
    return each->call && node_class(each->call) == CLASS_COLLECTIVE;
}

double launch_count(const launch *each); /* 1, or all that a loop makes at the bounds */

/* An index that a kernel found out of range. */
typedef struct {
    int64_t failed, index;
} fault_record;

typedef struct {
    target target;
    size_table *sizes;
    LIST(buffer *) buffers;
    LIST(kernel *) kernels; /* no two alike */
    LIST(launch *) launches;
    LIST(const node *) checks; /* the OP_CHECK of each fault_record */
    size_t temporary_bytes, host_bytes;
    size_t spare_bytes; /* of the largest scratch that only buys speed */
    unsigned bundling;  /* the kinds of bundle that its plan has; see plan.h */
} program;

void program_dump(const program *code, text *out); /* buffers and launches, without sources */

/* Under error_guard: a copy that points to nothing outside `memory` but sizes and variables, so
 * that the graph and the plan can go. Its calls and checks are nodes without inputs, and no launch
 * lists what it completes. */
program *program_detach(const program *planned, arena *memory);
