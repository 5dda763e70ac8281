/* A context's place among its ranks. */
#pragma once

#include "dist/communicator.h"
#include "runtime/context/context.h"

/* The device that this process should open, given the one that the user named, or NULL. */
typedef struct {
    char text[24];
} device_name;
const char *ranks_choose_device(const launcher *started, const char *named, device_name *room);

/* Meets the other ranks, if the launcher started any. */
bool ranks_join(reel_context *ctx, const launcher *started);
void ranks_leave(reel_context *ctx);

/* Every rank calls one of these, with or without an error. If any has one, or is at another call,
 * all have one afterwards. `ranks_agree_on` also fails unless all have recorded the same `model`,
 * and lowers `least` to the least of all. */
bool ranks_agree(reel_context *ctx, const char *call);
bool ranks_agree_on(reel_context *ctx, const char *call, uint64_t model, size_t *least);

/* Gives every rank the values that rank 0 has in these variables, if they are parameters. */
bool ranks_share_parameters(reel_context *ctx, variable *const *variables, int count);
