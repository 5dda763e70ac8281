/* The inside of a context. */
#pragma once

#include "core/glob.h"
#include "core/mesh.h"
#include "core/variable.h"
#include "core/visit.h"
#include "device/device.h"

#include <reel/step.h>

/* Something that the context frees when it closes, unless the user has done so. */
typedef struct owned {
    struct owned *next;
    void *object;
    enum { OWNED_TAPE, OWNED_STEP, OWNED_FILE, OWNED_MODULE } kind;
} owned;

typedef struct {
    void *memory;
    size_t bytes;
} device_block;

/* A file that was loaded before anything was recorded: the parameters to come must be in it. */
typedef struct {
    const char *path;
    const char *prefix; /* of the variables that it was to set */
    name_glob only;
} load_promise;

/* Where reel_variable_name last was, so that listing all variables takes one pass. */
typedef struct {
    uint64_t revision; /* of the variables, when they were counted */
    int count;
    int place, index; /* `index` variables are listed before `place` in the table */
} variable_cursor;

struct reel_context {
    error_slot error;
    reel_options options; /* without its strings */
    device *device;       /* NULL if it did not open */
    device_stream *own_stream;
    struct communicator *ranks; /* NULL for a single rank */
    int rank, rank_count;
    int machine_ranks; /* 0 if the machines have unequal shares, or ranks that are no neighbours */
    reel_sharding shard_weights; /* of the step that did so, for later ones that read them */
    variable_table variables;
    variable_cursor listing;
    LIST(device_block) blocks; /* that hold the variables */
    LIST(load_promise) promises;
    owned *owns;
    reel_step *unchecked; /* the steps that have run since their faults were last looked for */
    int dumps;            /* steps that REEL_DUMP has written */
};

/* As reel_open, on the device that `open` makes: tests pass an emulated GPU. */
typedef device *device_opener(const char *name, error_slot *error, warning_log log);
reel_context *context_open_with(device_opener *open, const reel_options *options);

static inline bool context_ok(const reel_context *ctx)
{
    return ctx && error_ok(&ctx->error);
}

static inline rank_mesh context_mesh(const reel_context *ctx)
{
    int tensor_ranks = ctx->options.tensor_ranks;
    return (rank_mesh){ctx->rank, ctx->rank_count,
                       tensor_ranks > 0 && ctx->rank_count % tensor_ranks == 0 ? tensor_ranks : 1};
}

static inline error_slot *context_error(reel_context *ctx)
{
    return ctx ? &ctx->error : NULL;
}

/* The first line of every public call that changes a context. */
#define ENTER_OR_RETURN(ctx, refusal) VISIT_OR_RETURN(context_error(ctx), refusal)

/* On failure the caller still owns the object. */
bool context_adopt(reel_context *ctx, int kind, void *object);
void context_disown(reel_context *ctx, const void *object);

/* The next wait looks for faults only in the steps that have been noted since the last. */
void context_note_run(reel_context *ctx, reel_step *step);
void context_forget_runs(reel_context *ctx, reel_step *step);

/* Waits for the device, and reports the faults that finished runs met. */
bool context_wait(reel_context *ctx);

void context_log(const reel_context *ctx, reel_log_level level, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Fails if an option struct comes from a newer header, and uses a field that is unknown here. */
bool check_reserved(error_slot *error, const char *call, const uint64_t *reserved, int count);
#define CHECK_RESERVED(error, call, options)                                                       \
    check_reserved(error, call, (options)->reserved, COUNT_OF((options)->reserved))

/* Fails unless the caller's buffer is there and has the size of `info`. */
bool check_buffer(error_slot *error, const char *call, const reel_tensor_info *info,
                  const void *data, size_t bytes);
