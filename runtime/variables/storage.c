/* Device memory for variables. */
#include "runtime/variables/storage.h"

#include "inductor/program.h"
#include "runtime/variables/coded.h"
#include "runtime/variables/initial.h"
#include "runtime/variables/shards.h"
#include "runtime/variables/split.h"

#include <stdlib.h>

size_t variable_bytes(const variable *which)
{
    size_t bytes = dtype_bytes(which->dtype);
    for (int axis = 0; axis < which->shape.rank; axis++)
        bytes *= (size_t)which->shape.sizes[axis];
    return bytes;
}

reel_tensor_info variable_info(const variable *which)
{
    return (reel_tensor_info){.name = which->name,
                              .dtype = which->dtype,
                              .shape = which->shape,
                              .bytes = variable_bytes(which),
                              .parameter = which->kind == VARIABLE_PARAMETER};
}

variable_storage *storage_of(reel_context *ctx, variable *which)
{
    if (!which->storage)
        which->storage = NEW(&ctx->variables.memory, variable_storage);
    return which->storage;
}

static size_t room_for(const variable *which)
{
    return (variable_bytes(which) + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
}

static char *new_block(reel_context *ctx, size_t bytes)
{
    device_block block = {device_allocate(ctx->device, MEMORY_DEVICE, bytes), bytes};
    if (block.memory && !LIST_PUSH(&ctx->variables.memory, ctx->blocks, block)) {
        device_release(ctx->device, MEMORY_DEVICE, block.memory, bytes);
        return NULL;
    }
    return block.memory;
}

static tensor_window whole_window(reel_context *ctx, const variable *which, void *memory)
{
    return (tensor_window){ctx->device, which->dtype, memory, {.bytes = variable_bytes(which)}};
}

tensor_window storage_window(reel_context *ctx, const variable *which)
{
    const variable *shard = variable_shard(which);
    return shard ? shard_window(ctx->device, shard, shard->storage->memory)
                 : whole_window(ctx, which, which->storage->memory);
}

static bool move_in(reel_context *ctx, variable *which, void *memory)
{
    device *on = ctx->device;
    variable_storage *storage = which->storage;
    /* A variable has memory already if it was used before it became an element of a pack. */
    const void *values = storage->memory ? storage->memory : split_inheritance(which);
    which->takes_any_float = false;
    if (which->whole && which == which->whole->codes && !storage->loaded) {
        if (!storage_of(ctx, which->whole))
            return false;
        which->whole->storage->awaits_values = true;
    }
    if (storage->loaded) {
        if (!window_fill(whole_window(ctx, which, memory), &storage->loaded->tensor, NULL))
            return false;
        waiting_drop(&storage->loaded);
    } else if (values) {
        if (!on->does->copy(on, memory, values, variable_bytes(which), on->stream))
            return false;
    } else if (which->kind == VARIABLE_SHARD) {
        if (!shard_move_in(ctx, which, memory))
            return false;
    } else if (which->kind != VARIABLE_COPY &&
               !write_initial_values(on, ctx->options.seed, which, memory)) {
        return false;
    }
    FOR_EACH (element, which->elements)
        if (!storage_of(ctx, *element) ||
            !move_in(ctx, *element, (char *)memory + (*element)->first * variable_bytes(*element)))
            return false;
    storage->memory = memory;
    storage->version = which->kind != VARIABLE_COPY; /* a copy starts stale */
    return true;
}

/* A GPU rounds every allocation up to 2 MiB and takes long over each, so there they share one. */
static bool provide_together(reel_context *ctx, variable *const *variables, int count)
{
    size_t bytes = 0;
    int missing = 0;
    for (int i = 0; i < count; i++) {
        if (!storage_of(ctx, variables[i]))
            return false;
        if (variable_shard(variables[i]))
            return shard_refuse(ctx, variables[i]);
        if (variables[i]->codes &&
            !provide_together(ctx, (variable *[]){variables[i]->codes, variables[i]->scales}, 2))
            return false;
        if (variables[i]->pack && !provide_together(ctx, &variables[i]->pack, 1))
            return false;
        if (!variable_has_memory(variables[i])) {
            bytes += room_for(variables[i]);
            missing++;
        }
    }
    if (missing == 0)
        return true;
    char *next = new_block(ctx, bytes);
    for (int i = 0; next && i < count; i++) {
        if (variable_has_memory(variables[i]))
            continue;
        if (!move_in(ctx, variables[i], next))
            return false;
        next += room_for(variables[i]);
    }
    return next != NULL;
}

bool storage_provide(reel_context *ctx, variable *const *variables, int count)
{
    if (ctx->device->target.cuda && !provide_together(ctx, variables, count))
        return false;
    for (int i = 0; i < count; i++) {
        variable *whole = variables[i]->whole ? variables[i]->whole : variables[i];
        if (!provide_together(ctx, &whole, 1) || (whole->codes && !coded_start(ctx, whole)))
            return false;
    }
    return true;
}

bool storage_provide_on_host(reel_context *ctx, variable *which)
{
    if (!storage_of(ctx, which) || variable_has_memory(which))
        return context_ok(ctx);
    void *memory = device_allocate(ctx->device, MEMORY_PINNED, variable_bytes(which));
    which->storage->on_host = memory && move_in(ctx, which, memory);
    if (!which->storage->on_host)
        device_release(ctx->device, MEMORY_PINNED, memory, variable_bytes(which));
    return which->storage->on_host;
}

static bool copy_and_finish(device *on, void *to, const void *from, size_t bytes)
{
    return bytes == 0 ||
           (on->does->copy(on, to, from, bytes, on->stream) && on->does->finish(on, on->stream));
}

bool storage_read(reel_context *ctx, variable *from, void *data)
{
    if (variable_shard(from))
        return shard_read(ctx, variable_shard(from), data);
    if (from->codes)
        return storage_provide(ctx, &from, 1) && coded_read(ctx, from, data);
    device *on = ctx->device;
    if (from->storage && from->storage->loaded)
        return window_fill(whole_window(ctx, from, data), &from->storage->loaded->tensor, NULL) &&
               on->does->finish(on, on->stream);
    return storage_provide(ctx, &from, 1) &&
           copy_and_finish(on, data, from->storage->memory, variable_bytes(from));
}

bool storage_write(reel_context *ctx, variable *to, const void *data)
{
    if (variable_shard(to))
        return shard_write(ctx, variable_shard(to), data);
    if (to->codes) {
        /* First values would only be written over. */
        if (!provide_together(ctx, &to, 1))
            return false;
        waiting_drop(&to->storage->loaded);
        to->storage->awaits_values = false;
        return coded_write(ctx, to, data);
    }
    if (!storage_provide(ctx, &to, 1))
        return false;
    to->storage->version++;
    return copy_and_finish(ctx->device, to->storage->memory, data, variable_bytes(to));
}

void storage_release_all(reel_context *ctx)
{
    FOR_EACH (block, ctx->blocks)
        device_release(ctx->device, MEMORY_DEVICE, block->memory, block->bytes);
    FOR_EACH (each, ctx->variables.all) {
        variable_storage *storage = (*each)->storage;
        if (storage && storage->on_host)
            device_release(ctx->device, MEMORY_PINNED, storage->memory, variable_bytes(*each));
        if (storage)
            waiting_drop(&storage->loaded);
    }
}
