/* Ranks on GPUs. The communicator never blocks, so that every wait can be given up.
 *
 * The few declarations that are needed stand here, as NCCL's stable interface has them, so that a
 * build needs no header of it. */
#include "device/libraries.h"
#include "dist/rendezvous.h"

#include <stdlib.h>
#include <string.h>

typedef invitation nccl_id;

/* As of version 2.14; later ones give the missing fields their defaults. */
typedef struct {
    size_t bytes;
    unsigned magic, version;
    int blocking;
} nccl_config;

enum { SUCCESS = 0, CUDA_FAILED = 1, IN_PROGRESS = 7, OLDEST_VERSION = 21400 };
enum { SUM = 0, MAX = 2, MIN = 3 };

typedef int reduction(const void *from, void *to, size_t count, int type, int combine, void *ranks,
                      device_stream *on);

typedef struct {
    int (*ncclGetUniqueId)(nccl_id *id);
    int (*ncclCommInitRankConfig)(void **ranks, int count, nccl_id id, int rank, nccl_config *how);
    int (*ncclCommGetAsyncError)(void *ranks, int *status);
    int (*ncclCommFinalize)(void *ranks);
    int (*ncclCommDestroy)(void *ranks);
    int (*ncclCommAbort)(void *ranks);
    const char *(*ncclGetErrorString)(int status);
    const char *(*ncclGetLastError)(void *ranks);
    reduction *ncclAllReduce, *ncclReduceScatter;
    reduction *ncclBroadcast; /* with the sender for `combine` */
    int (*ncclAllGather)(const void *from, void *to, size_t count, int type, void *ranks,
                         device_stream *on);
    int (*ncclSend)(const void *from, size_t count, int type, int peer, void *ranks,
                    device_stream *on);
    int (*ncclRecv)(void *to, size_t count, int type, int peer, void *ranks, device_stream *on);
    int (*ncclGroupStart)(void), (*ncclGroupEnd)(void);
} nccl_functions;

typedef struct {
    transport base;
    nccl_functions call;
    void *ranks[MOST_GROUPS];
} nccl_transport;

/* NCCL takes these only from the environment, where the user's own choice stands.
 *
 * A capture would register the whole block of temporaries with the network and the switch. That
 * hangs some all-gathers in versions 2.28 to 2.30, and makes a capture wait for other ranks.
 * Connecting at first use would take hundreds of MiB after a step's memory has been planned. */
static bool choose_settings(error_slot *error)
{
    return (setenv("NCCL_GRAPH_REGISTER", "0", 0) == 0 &&
            setenv("NCCL_RUNTIME_CONNECT", "0", 0) == 0) ||
           error_out_of_memory(error);
}

static bool load(nccl_functions *call, error_slot *error)
{
#define SYMBOL(name) LIBRARY_SYMBOL(nccl_functions, name)
    /* clang-format off */
    static const library_symbol symbols[] = {
        SYMBOL(ncclGetUniqueId) SYMBOL(ncclCommInitRankConfig) SYMBOL(ncclCommGetAsyncError)
        SYMBOL(ncclCommFinalize) SYMBOL(ncclCommDestroy) SYMBOL(ncclCommAbort)
        SYMBOL(ncclGetErrorString) SYMBOL(ncclGetLastError) SYMBOL(ncclAllReduce)
        SYMBOL(ncclReduceScatter) SYMBOL(ncclBroadcast) SYMBOL(ncclAllGather) SYMBOL(ncclSend)
        SYMBOL(ncclRecv) SYMBOL(ncclGroupStart) SYMBOL(ncclGroupEnd) {NULL, 0}};
    /* clang-format on */
    library opened;
    return library_open(&opened, &nccl_description, symbols, call, error);
}

static bool check(const nccl_transport *self, int status, const deadline *wait)
{
    if (status == SUCCESS || status == IN_PROGRESS)
        return true;
    const char *detail = self->call.ncclGetLastError(NULL);
    bool hidden = status == CUDA_FAILED && strstr(detail, "invalid device ordinal");
    return deadline_fail(wait, "NCCL: %s%s%s%s", self->call.ncclGetErrorString(status),
                         detail[0] ? ": " : "", detail,
                         hidden ? "; each rank must see all the job's GPUs on its machine, so give "
                                  "srun --gpus-per-node, or add --gpu-bind=none to --gpus-per-task"
                                : "");
}

static int current_status(const nccl_transport *self, int group)
{
    int status = SUCCESS, asked = self->call.ncclCommGetAsyncError(self->ranks[group], &status);
    return asked == SUCCESS ? status : asked;
}

static bool settle(const nccl_transport *self, int group, int status, const deadline *wait)
{
    while (status == IN_PROGRESS && deadline_pause(wait))
        status = current_status(self, group);
    return status != IN_PROGRESS && check(self, status, wait);
}

static bool nccl_healthy(transport *base, const deadline *wait)
{
    const nccl_transport *self = (nccl_transport *)base;
    for (int group = 0; group < base->group_count; group++)
        if (!check(self, current_status(self, group), wait))
            return false;
    return true;
}

/* Of bytes. A call that fails inside a group makes its end fail. */
static int send_to_each(const nccl_transport *self, const exchange *what, int type, int group,
                        device_stream *on)
{
    size_t bytes = (size_t)what->count;
    self->call.ncclGroupStart();
    for (int peer = 0; peer < self->base.groups[group].count; peer++) {
        self->call.ncclSend((const char *)what->from + (peer * bytes), bytes, type, peer,
                            self->ranks[group], on);
        self->call.ncclRecv((char *)what->to + (peer * bytes), bytes, type, peer,
                            self->ranks[group], on);
    }
    return self->call.ncclGroupEnd();
}

static bool nccl_start(transport *base, const exchange *what, int group, device_stream *on,
                       const deadline *wait)
{
    static const int types[] = {
#define DTYPE(id, name, bytes, order, computed, fraction, largest, safetensors, saved, exported,   \
              cuda, cudnn, tma, nccl, ...)                                                         \
    [REEL_##id] = (nccl),
#include "core/dtypes.def"
#undef DTYPE
    };
    const nccl_transport *self = (nccl_transport *)base;
    size_t count = (size_t)what->count;
    int type = types[what->dtype];
    void *ranks = self->ranks[group];
    if (what->op == OP_ALL_TO_ALL)
        return settle(self, group, send_to_each(self, what, type, group, on), wait);
    if (what->op == OP_ALL_GATHER)
        return settle(self, group,
                      self->call.ncclAllGather(what->from, what->to, count, type, ranks, on), wait);
    reduction *function = self->call.ncclBroadcast;
    int choice = what->sender;
    if (what->op != OP_BROADCAST) {
        function =
            what->op == OP_ALL_REDUCE ? self->call.ncclAllReduce : self->call.ncclReduceScatter;
        bool takes_most = what->combine == OP_MAX || what->dtype == REEL_BOOL;
        choice = what->combine == OP_MIN ? MIN : takes_most ? MAX : SUM;
    }
    return settle(self, group, function(what->from, what->to, count, type, choice, ranks, on),
                  wait);
}

/* An abort waits for the graphs, and a graph may wait for another group's kernel. So all are told
 * to stop before any is waited for. */
static void nccl_abort(transport *base)
{
    nccl_transport *self = (nccl_transport *)base;
    bool several = base->group_count > 1;
    if (several)
        self->call.ncclGroupStart();
    for (int group = 0; group < base->group_count; group++) {
        if (self->ranks[group])
            self->call.ncclCommAbort(self->ranks[group]);
        self->ranks[group] = NULL;
    }
    if (several)
        self->call.ncclGroupEnd();
}

static void nccl_close(transport *base, bool broken, const deadline *wait)
{
    nccl_transport *self = (nccl_transport *)base;
    for (; !broken && base->group_count > 0; base->group_count--) {
        int last = base->group_count - 1;
        if (!settle(self, last, self->call.ncclCommFinalize(self->ranks[last]), wait))
            break;
        self->call.ncclCommDestroy(self->ranks[last]);
    }
    nccl_abort(base);
    free(self);
}

static bool nccl_invite(transport *base, invitation *made, const deadline *wait)
{
    const nccl_transport *self = (nccl_transport *)base;
    return check(self, self->call.ncclGetUniqueId(made), wait);
}

static bool nccl_join(transport *base, int group, const invitation *given, const deadline *wait)
{
    nccl_transport *self = (nccl_transport *)base;
    rank_group members = base->groups[group];
    nccl_config how = {sizeof how, 0xcafebeef, OLDEST_VERSION, .blocking = false};
    int status = self->call.ncclCommInitRankConfig(&self->ranks[group], members.count, *given,
                                                   group_place(members, wait->started->rank), &how);
    return check(self, status, wait) && settle(self, group, IN_PROGRESS, wait);
}

/* mpirun names no host, but its ranks can pass the id among themselves. */
static bool share_through_mpi(nccl_id *id, const deadline *wait)
{
    error_slot reason = {0};
    deadline quiet = *wait;
    quiet.error = &reason;
    transport *mpi = mpi_open(&quiet);
    if (!mpi)
        return error_set(wait->error, reason.status,
                         "%s; to meet without MPI, set MASTER_ADDR to "
                         "rank 0's host",
                         reason.message);
    exchange shared = {OP_BROADCAST, .dtype = REEL_BOOL, .count = sizeof *id, .from = id, .to = id};
    bool known = mpi->start(mpi, &shared, 0, NULL, wait);
    mpi->close(mpi, !known, wait);
    return known;
}

/* With an address in NCCL_COMM_ID, NCCL makes the same id on every rank. */
static bool agree_on_id(transport *base, nccl_id *id, const deadline *wait)
{
    if (getenv("NCCL_COMM_ID"))
        return nccl_invite(base, id, wait);
    if (wait->started->rank == 0 && !nccl_invite(base, id, wait))
        return false;
    return wait->started->host[0] ? rendezvous_share(id, sizeof *id, wait)
                                  : share_through_mpi(id, wait);
}

/* That variable would give every group the same id too. */
static bool invite_group(transport *base, invitation *made, const deadline *wait)
{
    return getenv("NCCL_COMM_ID")
               ? deadline_fail(wait, "NCCL_COMM_ID allows only one group of ranks; set MASTER_ADDR "
                                     "and MASTER_PORT instead")
               : nccl_invite(base, made, wait);
}

transport *nccl_open(const deadline *wait)
{
    nccl_transport *self = calloc(1, sizeof *self);
    if (!self) {
        error_out_of_memory(wait->error);
        return NULL;
    }
    self->base = (transport){.groups = {{1, wait->started->rank_count}},
                             .group_count = 1,
                             .start = nccl_start,
                             .invite = invite_group,
                             .join = nccl_join,
                             .close = nccl_close,
                             .healthy = nccl_healthy,
                             .abort = nccl_abort};
    nccl_id id = {{0}};
    if (choose_settings(wait->error) && load(&self->call, wait->error) &&
        agree_on_id(&self->base, &id, wait) && nccl_join(&self->base, 0, &id, wait))
        return &self->base;
    nccl_close(&self->base, true, wait);
    return NULL;
}
