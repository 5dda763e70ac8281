/* Storage for variables that are divided among the ranks. Each rank has a VARIABLE_SHARD, which
 * takes over from the whole variable once a step has given it memory. */
#pragma once

#include "runtime/context/context.h"
#include "runtime/variables/waiting.h"

/* Fills the shard's new memory from whatever values the whole has or would start with. */
bool shard_move_in(reel_context *ctx, variable *shard, void *memory);

/* The part of the whole that a shard holds, if it lies at `memory`. */
tensor_window shard_window(device *on, const variable *shard, void *memory);

/* As storage_read and storage_write, of the whole. Reading needs all ranks. */
bool shard_read(reel_context *ctx, const variable *shard, void *whole);
bool shard_write(reel_context *ctx, const variable *shard, const void *whole);

/* Passes the whole through host memory, a piece at a time. All ranks call it, and if one fails,
 * or had failed before, all do. A rank that only helps has a sink without a function. */
bool shard_stream(reel_context *ctx, const variable *shard, piece_sink to);

/* Sets the error for any other use of the whole. */
bool shard_refuse(reel_context *ctx, const variable *whole);
