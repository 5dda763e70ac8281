/* Moves values between a variable and its shards. */
#include "runtime/variables/shards.h"

#include "runtime/context/ranks.h"
#include "runtime/variables/initial.h"
#include "runtime/variables/storage.h"

#include <stdlib.h>
#include <string.h>

/* The last shard is padded, and so longer than the part of the original that it holds. */
typedef struct {
    size_t offset, bytes;
} byte_range;

static byte_range range_of(const variable *shard)
{
    size_t offset = (size_t)shard->first * dtype_bytes(shard->dtype);
    size_t left = variable_bytes(shard->original) - offset, own = variable_bytes(shard);
    return (byte_range){offset, own < left ? own : left};
}

tensor_window shard_window(device *on, const variable *shard, void *memory)
{
    byte_range own = range_of(shard);
    return (tensor_window){on, shard->dtype, memory, own.offset, own.bytes};
}

static bool take_own_part(device *on, const variable *shard, void *memory, const void *whole)
{
    byte_range own = range_of(shard);
    return on->does->copy(on, memory, (const char *)whole + own.offset, own.bytes, on->stream) &&
           on->does->finish(on, on->stream);
}

bool shard_refuse(reel_context *ctx, const variable *original)
{
    return error_set(&ctx->error, REEL_INVALID,
                     "\"%s\" is sharded among the ranks, so only the update that shards it, "
                     "reel_read, reel_write and checkpoints can reach it",
                     original->name);
}

static bool take_initial_values(reel_context *ctx, const variable *shard, void *memory)
{
    device *on = ctx->device;
    size_t bytes = variable_bytes(shard->original);
    void *whole = device_allocate(on, MEMORY_DEVICE, bytes);
    bool taken = whole && write_initial_values(on, ctx->options.seed, shard->original, whole) &&
                 take_own_part(on, shard, memory, whole);
    device_release(on, MEMORY_DEVICE, whole, bytes);
    return taken;
}

bool shard_move_in(reel_context *ctx, variable *shard, void *memory)
{
    device *on = ctx->device;
    variable_storage *original = storage_of(ctx, shard->original);
    if (!original)
        return false;
    if (original->shard || shard->original->holders > 0)
        return error_set(&ctx->error, REEL_INVALID,
                         "shard_optimizer: another step keeps \"%s\" whole, or shards it otherwise",
                         shard->original->name);
    if (!on->does->fill(on, memory, 0, variable_bytes(shard), on->stream) ||
        !(original->loaded
              ? window_fill(shard_window(on, shard, memory), &original->loaded->tensor, NULL)
          : original->memory ? take_own_part(on, shard, memory, original->memory)
                             : take_initial_values(ctx, shard, memory)))
        return false;
    waiting_drop(&original->loaded);
    original->shard = shard;
    return true;
}

bool shard_write(reel_context *ctx, const variable *shard, const void *whole)
{
    return take_own_part(ctx->device, shard, shard->storage->memory, whole);
}

/* Each rank has zeros where the others have their bytes, however the variable was divided. */
bool shard_gather(reel_context *ctx, const variable *shard, void *whole)
{
    device *on = ctx->device;
    const char *name = shard->original->name;
    size_t bytes = variable_bytes(shard->original);
    byte_range own = range_of(shard);
    char *joined = device_allocate(on, MEMORY_DEVICE, bytes);
    exchange join = {.op = OP_ALL_REDUCE,
                     .combine = OP_MAX,
                     .dtype = REEL_BOOL,
                     .count = (int64_t)bytes,
                     .to = joined,
                     .purpose = "the other ranks' shards of optimizer state"};
    bool gathered =
        ranks_agree_on(ctx, join.purpose, hash_bytes(0, name, strlen(name)), NULL) &&
        on->does->fill(on, joined, 0, bytes, on->stream) &&
        on->does->copy(on, joined + own.offset, shard->storage->memory, own.bytes, on->stream) &&
        communicator_exchange(ctx->ranks, join) &&
        (!whole || on->does->copy(on, whole, joined, bytes, on->stream)) &&
        on->does->finish(on, on->stream);
    device_release(on, MEMORY_DEVICE, joined, bytes);
    return gathered;
}
