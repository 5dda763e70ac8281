/* Ranks on GPUs. The communicator never blocks, so that every wait can be given up.
 *
 * The few declarations that are needed stand here, as NCCL's stable interface has them, so that a
 * build needs no header of it. */
#include "device/libraries.h"
#include "dist/transport.h"

#include <stdlib.h>

typedef struct {
    char bytes[128];
} nccl_id;

/* As of version 2.14; later ones give the missing fields their defaults. */
typedef struct {
    size_t bytes;
    unsigned magic, version;
    int blocking;
} nccl_config;

enum { SUCCESS = 0, IN_PROGRESS = 7, OLDEST_VERSION = 21400 };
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
} nccl_functions;

typedef struct {
    transport base;
    nccl_functions call;
    void *ranks;
} nccl_transport;

static bool load(nccl_functions *call, error_slot *error)
{
#define SYMBOL(name) LIBRARY_SYMBOL(nccl_functions, name)
    /* clang-format off */
    static const library_symbol symbols[] = {
        SYMBOL(ncclGetUniqueId) SYMBOL(ncclCommInitRankConfig) SYMBOL(ncclCommGetAsyncError)
        SYMBOL(ncclCommFinalize) SYMBOL(ncclCommDestroy) SYMBOL(ncclCommAbort)
        SYMBOL(ncclGetErrorString) SYMBOL(ncclGetLastError) SYMBOL(ncclAllReduce)
        SYMBOL(ncclReduceScatter) SYMBOL(ncclBroadcast) SYMBOL(ncclAllGather) {NULL, 0}};
    /* clang-format on */
    library opened;
    return library_open(&opened, &nccl_description, symbols, call, error);
}

static bool check(const nccl_transport *self, int status, const deadline *wait)
{
    if (status == SUCCESS || status == IN_PROGRESS)
        return true;
    const char *detail = self->call.ncclGetLastError(self->ranks);
    return deadline_fail(wait, "NCCL: %s%s%s", self->call.ncclGetErrorString(status),
                         detail[0] ? ": " : "", detail);
}

static int current_status(const nccl_transport *self)
{
    int status = SUCCESS, asked = self->call.ncclCommGetAsyncError(self->ranks, &status);
    return asked == SUCCESS ? status : asked;
}

static bool settle(const nccl_transport *self, int status, const deadline *wait)
{
    while (status == IN_PROGRESS && deadline_pause(wait))
        status = current_status(self);
    return status != IN_PROGRESS && check(self, status, wait);
}

static bool nccl_healthy(transport *base, const deadline *wait)
{
    const nccl_transport *self = (nccl_transport *)base;
    return check(self, current_status(self), wait);
}

static bool nccl_start(transport *base, const exchange *what, device_stream *on,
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
    /* Only a reduction looks at the elements, and NCCL takes 8-bit reals from sm_90 on. */
    if (dtype_is_fp8(what->dtype) && (what->op == OP_ALL_GATHER || what->op == OP_BROADCAST))
        type = types[REEL_U8];
    if (what->op == OP_ALL_GATHER)
        return settle(self,
                      self->call.ncclAllGather(what->from, what->to, count, type, self->ranks, on),
                      wait);
    reduction *function = self->call.ncclBroadcast;
    int choice = what->sender;
    if (what->op != OP_BROADCAST) {
        function =
            what->op == OP_ALL_REDUCE ? self->call.ncclAllReduce : self->call.ncclReduceScatter;
        bool takes_most = what->combine == OP_MAX || what->dtype == REEL_BOOL;
        choice = what->combine == OP_MIN ? MIN : takes_most ? MAX : SUM;
    }
    return settle(self, function(what->from, what->to, count, type, choice, self->ranks, on), wait);
}

static void nccl_abort(transport *base)
{
    nccl_transport *self = (nccl_transport *)base;
    if (self->ranks)
        self->call.ncclCommAbort(self->ranks);
    self->ranks = NULL;
}

static void nccl_close(transport *base, bool broken, const deadline *wait)
{
    nccl_transport *self = (nccl_transport *)base;
    if (!broken && settle(self, self->call.ncclCommFinalize(self->ranks), wait))
        self->call.ncclCommDestroy(self->ranks);
    else
        nccl_abort(base);
    free(self);
}

static bool join(nccl_transport *self, nccl_id id, const deadline *wait)
{
    nccl_config how = {sizeof how, 0xcafebeef, OLDEST_VERSION, .blocking = false};
    int status = self->call.ncclCommInitRankConfig(&self->ranks, wait->started->rank_count, id,
                                                   wait->started->rank, &how);
    return check(self, status, wait) && settle(self, IN_PROGRESS, wait);
}

/* With an address in its environment, NCCL makes the same id on every rank. */
static bool join_at_address(nccl_transport *self, const deadline *wait)
{
    bool ours = !getenv("NCCL_COMM_ID");
    if (ours && setenv("NCCL_COMM_ID", wait->started->address, 1) != 0)
        return error_out_of_memory(wait->error);
    nccl_id id;
    bool joined = check(self, self->call.ncclGetUniqueId(&id), wait) && join(self, id, wait);
    if (ours && joined) /* after a failure NCCL's thread may still be reading the environment */
        unsetenv("NCCL_COMM_ID");
    return joined;
}

/* mpirun names no host, but its ranks can pass the id among themselves. */
static bool join_through_mpi(nccl_transport *self, const deadline *wait)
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
    nccl_id id = {{0}};
    exchange shared = {OP_BROADCAST, .dtype = REEL_BOOL, .count = sizeof id, .from = &id,
                       .to = &id};
    bool known = (wait->started->rank != 0 || check(self, self->call.ncclGetUniqueId(&id), wait)) &&
                 mpi->start(mpi, &shared, NULL, wait);
    mpi->close(mpi, !known, wait);
    return known && join(self, id, wait);
}

transport *nccl_open(const deadline *wait)
{
    nccl_transport *self = calloc(1, sizeof *self);
    if (!self) {
        error_out_of_memory(wait->error);
        return NULL;
    }
    self->base = (transport){nccl_start, nccl_close, nccl_healthy, nccl_abort};
    if (load(&self->call, wait->error) &&
        (wait->started->address[0] ? join_at_address(self, wait) : join_through_mpi(self, wait)))
        return &self->base;
    nccl_close(&self->base, true, wait);
    return NULL;
}
