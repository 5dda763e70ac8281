/* A context's place among its ranks. */
#ifndef REEL_RUNTIME_RANKS_H
#define REEL_RUNTIME_RANKS_H

#include "runtime/context.h"

/* Meets the other ranks, if a launcher started any. */
bool ranks_join(reel_context *ctx);
void ranks_leave(reel_context *ctx);

/* Every rank calls this, with or without an error. If any has one, all have one afterwards. */
bool ranks_agree(reel_context *ctx, const char *call);

#endif
