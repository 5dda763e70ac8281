/* Moves values between a variable and its shards. No rank's device ever holds the whole. */
#include "runtime/variables/shards.h"

#include "runtime/context/ranks.h"
#include "runtime/variables/initial.h"
#include "runtime/variables/storage.h"

#include <stdlib.h>
#include <string.h>

enum { PIECE_BYTES = 4 << 20 };

static size_t piece_at(size_t offset, size_t end)
{
    return end - offset < PIECE_BYTES ? end - offset : PIECE_BYTES;
}

/* The last stretch is padded, and so longer than what it holds. */
static comb comb_of(const variable *shard)
{
    const variable *part = shard->placement.run ? shard : shard->original;
    const placement *split = &part->placement;
    size_t element = dtype_bytes(shard->dtype), first = (size_t)shard->first * element;
    size_t left = variable_bytes(part) - first, own = variable_bytes(shard);
    comb held = {first, own < left ? own : left, .tooth = (size_t)split->run * element};
    for (int axis = split->axis + 1; axis < part->shape.rank; axis++)
        held.tooth *= (size_t)part->shape.sizes[axis];
    held.period = held.tooth * (size_t)split->part_count;
    held.phase = held.tooth * (size_t)split->part;
    return held;
}

tensor_window shard_window(device *on, const variable *shard, void *memory)
{
    return (tensor_window){on, shard->dtype, memory, comb_of(shard)};
}

/* `whole` may be in device memory, so it passes through the host's. */
static bool take_own_part(tensor_window to, const char *whole)
{
    device *on = to.on;
    char *piece = malloc(PIECE_BYTES);
    bool taken = piece || error_out_of_memory(on->error);
    size_t end = comb_end(to.part);
    for (size_t at = comb_place(to.part, 0); taken && at < end; at += PIECE_BYTES)
        taken = on->does->copy(on, piece, whole + at, piece_at(at, end), on->stream) &&
                on->does->finish(on, on->stream) && window_take(&to, at, piece, piece_at(at, end));
    free(piece);
    return taken && on->does->finish(on, on->stream);
}

bool shard_refuse(reel_context *ctx, const variable *whole)
{
    return error_set(&ctx->error, REEL_INVALID,
                     "\"%s\" is sharded among the ranks, so only steps that shard it alike, "
                     "reel_read, reel_write and checkpoints can reach it",
                     whole->name);
}

bool shard_move_in(reel_context *ctx, variable *shard, void *memory)
{
    device *on = ctx->device;
    variable *whole = variable_whole(shard);
    variable_storage *storage = storage_of(ctx, whole);
    if (!storage)
        return false;
    if (storage->shard || whole->holders > 0)
        return error_set(&ctx->error, REEL_INVALID,
                         "reel_compile: another step keeps \"%s\" whole, or shards it otherwise; "
                         "compile the first step that reads it with the same options",
                         whole->name);
    tensor_window own = shard_window(on, shard, memory);
    if (!on->does->fill(on, memory, 0, variable_bytes(shard), on->stream) ||
        !(storage->loaded   ? window_fill(own, &storage->loaded->tensor, NULL)
          : storage->memory ? take_own_part(own, storage->memory)
                            : write_initial_part(own, ctx->options.seed, whole)))
        return false;
    waiting_drop(&storage->loaded);
    storage->shard = shard;
    return true;
}

bool shard_write(reel_context *ctx, const variable *shard, const void *whole)
{
    shard->storage->version++;
    return take_own_part(shard_window(ctx->device, shard, shard->storage->memory), whole);
}

/* Each rank has zeros where the others have their bytes, however the variable was divided. */
static bool gather_piece(reel_context *ctx, const variable *shard, size_t offset, size_t bytes,
                         char *piece)
{
    device *on = ctx->device;
    comb held = comb_of(shard);
    char *packed = piece + PIECE_BYTES;
    size_t begin = comb_held_before(held, offset), end = comb_held_before(held, offset + bytes);
    memset(piece, 0, bytes);
    if (begin < end && !shard->placement.is_spare) {
        const char *own = shard->storage->memory;
        if (!on->does->copy(on, packed, own + begin, end - begin, on->stream) ||
            !on->does->finish(on, on->stream))
            return false;
        comb_unpack(held, offset, bytes, packed, piece);
    }
    exchange join = {OP_ALL_REDUCE,           OP_MAX,      .dtype = REEL_BOOL,
                     .count = (int64_t)bytes, .to = piece, .purpose = "the other ranks' shards"};
    return communicator_exchange_host(ctx->ranks, join);
}

bool shard_stream(reel_context *ctx, const variable *shard, piece_sink to)
{
    const variable *whole = variable_whole(shard);
    const char *purpose = "the reading of a sharded variable";
    char *piece = malloc(2 * (size_t)PIECE_BYTES);
    if (!piece)
        error_out_of_memory(&ctx->error);
    bool gathered =
        ranks_agree_on(ctx, purpose, hash_bytes(0, whole->name, strlen(whole->name)), NULL) &&
        piece;
    size_t end = variable_bytes(whole);
    for (size_t at = 0; gathered && at < end; at += PIECE_BYTES) {
        gathered = gather_piece(ctx, shard, at, piece_at(at, end), piece);
        if (gathered && to.take && context_ok(ctx))
            to.take(to.user, at, piece, piece_at(at, end));
    }
    free(piece);
    return gathered && ranks_agree(ctx, purpose);
}

bool shard_read(reel_context *ctx, const variable *shard, void *whole)
{
    device *on = ctx->device;
    tensor_window to = {on, shard->dtype, whole, {.bytes = variable_bytes(variable_whole(shard))}};
    return shard_stream(ctx, shard, (piece_sink){window_take, &to}) &&
           on->does->finish(on, on->stream);
}
