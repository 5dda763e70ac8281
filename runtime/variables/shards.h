/* Storage for state that is divided among the ranks. Each has a VARIABLE_SHARD, which takes over
 * from the original variable once a step has given it memory. */
#pragma once

#include "runtime/context/context.h"
#include "runtime/variables/waiting.h"

/* Fills the shard's new memory from whatever values the original has or would start with. */
bool shard_move_in(reel_context *ctx, variable *shard, void *memory);

/* The part of the original that a shard holds, if it lies at `memory`. */
tensor_window shard_window(device *on, const variable *shard, void *memory);

/* As storage_read and storage_write, of the original. Reading needs all ranks, but `whole` may
 * be NULL on those that only help. */
bool shard_gather(reel_context *ctx, const variable *shard, void *whole);
bool shard_write(reel_context *ctx, const variable *shard, const void *whole);

/* Sets the error for any other use of the original. */
bool shard_refuse(reel_context *ctx, const variable *original);
