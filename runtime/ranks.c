/* A context's place among its ranks, and the public calls between them. */
#include "runtime/ranks.h"

#include <reel/ranks.h>

bool ranks_join(reel_context *ctx)
{
    return context_ok(ctx);
}

void ranks_leave(reel_context *ctx)
{
    ctx->ranks = NULL;
}

bool ranks_agree(reel_context *ctx, const char *call)
{
    (void)call;
    return context_ok(ctx);
}

int reel_rank(const reel_context *ctx)
{
    return ctx ? ctx->rank : 0;
}

int reel_rank_count(const reel_context *ctx)
{
    return ctx ? ctx->rank_count : 1;
}

reel_status reel_all_reduce_host(reel_context *ctx, double *values, int count, reel_combine how)
{
    (void)values, (void)count, (void)how;
    return reel_error_status(ctx);
}

reel_status reel_broadcast_host(reel_context *ctx, void *data, size_t bytes, int from)
{
    (void)data, (void)bytes, (void)from;
    return reel_error_status(ctx);
}

reel_status reel_barrier(reel_context *ctx)
{
    return reel_error_status(ctx);
}
