/* A context's place among its ranks, and the public calls between them. */
#include "runtime/context/ranks.h"

#include "device/gpu.h"
#include "runtime/step/step.h"
#include "runtime/variables/storage.h"

#include <reel/ranks.h>
#include <string.h>

/* A rank may be shown only its own GPU, hence the remainder. */
const char *ranks_choose_device(const launcher *started, const char *named, device_name *room)
{
    if (started->rank_count == 1 || (named && named[0] && strcmp(named, "cuda") != 0))
        return named;
    int gpus = gpu_count(&(error_slot){0});
    if (gpus == 0)
        return named;
    (void)snprintf(room->text, sizeof room->text, "cuda:%d", started->local_rank % gpus);
    return room->text;
}

static void drop_graphs(void *context)
{
    const reel_context *ctx = context;
    for (const owned *entry = ctx->owns; entry; entry = entry->next)
        if (entry->kind == OWNED_STEP)
            step_drop_graphs(entry->object);
}

static exchange broadcast_of(void *data, size_t bytes, int sender, const char *purpose)
{
    return (exchange){.op = OP_BROADCAST,
                      .sender = sender,
                      .dtype = REEL_BOOL,
                      .count = (int64_t)bytes,
                      .to = data,
                      .purpose = purpose};
}

static bool check_mesh(reel_context *ctx)
{
    const reel_options *options = &ctx->options;
    const int counts[] = {options->tensor_ranks, options->machine_ranks};
    const char *const names[] = {"tensor_ranks", "machine_ranks"};
    if (options->planned_ranks < 0 || options->planned_ranks > MOST_RANKS)
        return error_set(&ctx->error, REEL_INVALID,
                         "reel_open: planned_ranks is %d, but must be from 0 to %d",
                         options->planned_ranks, MOST_RANKS);
    for (int i = 0; i < COUNT_OF(counts); i++)
        if (counts[i] < 0 || (counts[i] > 0 && ctx->rank_count % counts[i] != 0))
            return error_set(&ctx->error, REEL_INVALID,
                             "reel_open: %s is %d, which does not divide the %d rank%s", names[i],
                             counts[i], ctx->rank_count, ctx->rank_count == 1 ? "" : "s");
    return true;
}

/* 0 on failure. */
static int64_t most_of_all(reel_context *ctx, int64_t own)
{
    exchange most = {OP_ALL_REDUCE, OP_MAX,     .dtype = REEL_I64,
                     .count = 1,    .to = &own, .purpose = "the machines' counts of ranks"};
    return communicator_exchange_host(ctx->ranks, most) ? own : 0;
}

static bool count_machine_ranks(reel_context *ctx, int local_rank)
{
    int64_t each = most_of_all(ctx, local_rank + 1);
    bool uneven = each <= 0 ||
                  most_of_all(ctx, ctx->rank % each != local_rank || ctx->rank_count % each != 0);
    if (!ctx->options.machine_ranks)
        ctx->machine_ranks = uneven ? 0 : (int)each;
    return context_ok(ctx);
}

bool ranks_join(reel_context *ctx, const launcher *started)
{
    const reel_options *options = &ctx->options;
    ctx->rank = started->rank;
    ctx->rank_count = options->planned_ranks > 0 ? options->planned_ranks : started->rank_count;
    ctx->machine_ranks = options->machine_ranks ? options->machine_ranks : ctx->rank_count;
    if (!check_mesh(ctx) || started->rank_count == 1)
        return context_ok(ctx);
    launcher own = *started;
    if (options->rank_timeout_seconds > 0)
        own.timeout_seconds = options->rank_timeout_seconds;
    ctx->ranks = communicator_open(ctx->device, &own, (graph_holder){drop_graphs, ctx});
    exchange seed = broadcast_of(&ctx->options.seed, sizeof options->seed, 0, "rank 0's seed");
    return ctx->ranks && communicator_exchange_host(ctx->ranks, seed) &&
           count_machine_ranks(ctx, own.local_rank);
}

void ranks_leave(reel_context *ctx)
{
    communicator_close(ctx->ranks);
    ctx->ranks = NULL;
}

/* Combined by maximum. A value and its complement show whether all ranks gave the same. */
typedef struct {
    int64_t failed_rank, call, not_call, model, not_model, not_least;
} ballot;

static bool adopt_failure(reel_context *ctx, const char *call, int failed_rank)
{
    error_slot theirs = ctx->error;
    exchange message = broadcast_of(theirs.message, sizeof theirs.message, failed_rank, call);
    if (communicator_exchange_host(ctx->ranks, message))
        error_set(&ctx->error, REEL_RANK_ERROR, "%s: rank %d failed: %.1900s", call, failed_rank,
                  theirs.message);
    return false;
}

bool ranks_agree_on(reel_context *ctx, const char *call, uint64_t model, size_t *least)
{
    /* The others know of such an error already, or cannot be told. */
    if (!ctx->ranks || ctx->error.status == REEL_RANK_ERROR)
        return context_ok(ctx);
    int64_t name = (int64_t)hash_bytes(0, call, strlen(call));
    int64_t own_least = least && *least < INT64_MAX ? (int64_t)*least : INT64_MAX;
    ballot all = {
        context_ok(ctx) ? -1 : ctx->rank, name, ~name, (int64_t)model, ~(int64_t)model, ~own_least};
    exchange vote = {.op = OP_ALL_REDUCE,
                     .combine = OP_MAX,
                     .dtype = REEL_I64,
                     .count = sizeof all / sizeof(int64_t),
                     .to = &all,
                     .purpose = call};
    if (!communicator_exchange_host(ctx->ranks, vote))
        return false;
    if (all.failed_rank >= 0 && all.failed_rank < ctx->rank_count)
        return adopt_failure(ctx, call, (int)all.failed_rank);
    if (all.call != ~all.not_call)
        return error_set(&ctx->error, REEL_RANK_ERROR,
                         "rank %d is in %s, but another is at a different call, or has other sizes",
                         ctx->rank, call);
    if (all.model != ~all.not_model)
        return error_set(&ctx->error, REEL_RANK_ERROR,
                         "%s: the ranks disagree; each must have the same model, options and sizes",
                         call);
    if (least)
        *least = (size_t)~all.not_least;
    return true;
}

bool ranks_agree(reel_context *ctx, const char *call)
{
    return ranks_agree_on(ctx, call, 0, NULL);
}

bool ranks_share_parameters(reel_context *ctx, variable *const *variables, int count)
{
    for (int i = 0; i < count; i++) {
        const variable *each = variables[i];
        if (each->kind != VARIABLE_PARAMETER)
            continue;
        each->storage->version++;
        if (!communicator_exchange(ctx->ranks,
                                   broadcast_of(each->storage->memory, variable_bytes(each), 0,
                                                "rank 0's parameters")))
            return false;
    }
    return true;
}

int reel_rank(const reel_context *ctx)
{
    return ctx ? ctx->rank : 0;
}

int reel_rank_count(const reel_context *ctx)
{
    return ctx ? ctx->rank_count : 1;
}

int reel_data_rank(const reel_context *ctx)
{
    return ctx ? group_place(mesh_data_group(context_mesh(ctx)), ctx->rank) : 0;
}

int reel_data_rank_count(const reel_context *ctx)
{
    return ctx ? mesh_data_group(context_mesh(ctx)).count : 1;
}

/* The ranks first check that they all mean the same exchange. */
static bool exchange_for_user(reel_context *ctx, exchange what)
{
    const int64_t sizes[] = {what.count, what.combine, what.sender};
    return ranks_agree_on(ctx, what.purpose, hash_bytes(0, sizes, sizeof sizes), NULL) &&
           (!ctx->ranks || communicator_exchange_host(ctx->ranks, what));
}

reel_status reel_all_reduce_host(reel_context *ctx, double *values, int count, reel_combine how)
{
    ENTER_OR_RETURN(ctx, REEL_INVALID);
    if (!context_ok(ctx))
        return reel_error_status(ctx);
    if (count < 0 || (count && !values) || (unsigned)how > REEL_MIN)
        error_set(&ctx->error, REEL_INVALID,
                  "reel_all_reduce_host: needs values, their count and a reel_combine");
    exchange what = {.op = OP_ALL_REDUCE,
                     .combine = how == REEL_MAX   ? OP_MAX
                                : how == REEL_MIN ? OP_MIN
                                                  : OP_SUM,
                     .dtype = REEL_F64,
                     .count = count,
                     .to = values,
                     .purpose = "reel_all_reduce_host"};
    if (exchange_for_user(ctx, what) && how == REEL_MEAN)
        for (int i = 0; values && i < count; i++)
            values[i] /= ctx->rank_count;
    return reel_error_status(ctx);
}

reel_status reel_broadcast_host(reel_context *ctx, void *data, size_t bytes, int from)
{
    ENTER_OR_RETURN(ctx, REEL_INVALID);
    if (!context_ok(ctx))
        return reel_error_status(ctx);
    if (from < 0 || from >= ctx->rank_count)
        error_set(&ctx->error, REEL_INVALID, "reel_broadcast_host: there is no rank %d among %d",
                  from, ctx->rank_count);
    else if (bytes && !data)
        error_set(&ctx->error, REEL_INVALID, "reel_broadcast_host: the data is NULL");
    exchange_for_user(ctx, broadcast_of(data, bytes, from, "reel_broadcast_host"));
    return reel_error_status(ctx);
}

reel_status reel_barrier(reel_context *ctx)
{
    ENTER_OR_RETURN(ctx, REEL_INVALID);
    if (context_ok(ctx))
        ranks_agree(ctx, "reel_barrier");
    return reel_error_status(ctx);
}
