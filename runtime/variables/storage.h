/* Device memory for variables. A variable gets it when it is first needed, and it never moves. */
#pragma once

#include "runtime/context/context.h"
#include "runtime/variables/waiting.h"

typedef struct variable_storage {
    void *memory;                  /* NULL until first needed */
    struct waiting_values *loaded; /* a file's values, until then */
    bool on_host;                  /* `memory` is pinned host memory, and its own */
    bool awaits_values;            /* it is stored in blocks, whose memory holds nothing yet */
    variable *shard;               /* that holds the values instead */
    /* Counts writes. A 16-bit copy holds instead the count of its original when it was made, so
     * it is fresh while the two are equal. */
    uint64_t version;
    /* A cycle's position is kept on the host as well; it is valid at this version. */
    int64_t position;
    uint64_t position_version;
    const reel_step *advanced_by; /* the step that moved the position last */
    uintptr_t sums;               /* tells which sums of gradients that step adds to */
    bool warned_of_sums;
    bool starts_from_checkpoint; /* a saved step declared it, and has no first values for it */
    const struct load_record *last_load; /* that set it; see split.h */
    uint64_t scalar_as_loaded;
} variable_storage;

size_t variable_bytes(const variable *which);
reel_tensor_info variable_info(const variable *which);

static inline bool variable_has_memory(const variable *which)
{
    which = which->codes ? which->codes : which;
    return which->storage && which->storage->memory;
}

/* Whether it was ever given values, on the device or from a file. */
static inline bool variable_has_values(const variable *which)
{
    return which->storage &&
           (which->storage->memory || which->storage->loaded || which->storage->shard);
}

static inline const variable *variable_shard(const variable *which)
{
    return which->storage ? which->storage->shard : NULL;
}

/* Makes sure of the record, without device memory. */
variable_storage *storage_of(reel_context *ctx, variable *which);

/* Gives memory and first values to those of `variables` that have none. */
bool storage_provide(reel_context *ctx, variable *const *variables, int count);
bool storage_provide_on_host(reel_context *ctx, variable *which); /* likewise */

/* Whole variables, to and from host or device memory, after all earlier work. */
bool storage_read(reel_context *ctx, variable *from, void *data);
bool storage_write(reel_context *ctx, variable *to, const void *data);

/* Where the values of a variable that has memory lie; of a sharded one, this rank's part. */
tensor_window storage_window(reel_context *ctx, const variable *which);

void storage_release_all(reel_context *ctx);
