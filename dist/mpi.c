/* Ranks on CPUs, through Open MPI's non-blocking collectives.
 *
 * Open MPI's handles are the addresses of objects that it exports, so a build needs no header. Data
 * travels through a buffer of the transport's own: a collective that is given up cannot be
 * cancelled, and must not be left writing to the caller's memory. */
#include "device/libraries.h"
#include "dist/transport.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { THREAD_SERIALIZED = 2, PIECE_BYTES = 4 << 20 };
#define IN_PLACE ((void *)1) /* NOLINT(performance-no-int-to-ptr): Open MPI defines it so */

typedef int reduction(const void *from, void *to, int count, void *type, void *combine, void *ranks,
                      void **request);

typedef int movement(const void *from, int count, void *type, void *to, int to_count, void *to_type,
                     void *ranks, void **request);

typedef struct {
    int (*MPI_Initialized)(int *yes);
    int (*MPI_Init_thread)(int *count, char ***arguments, int wanted, int *provided);
    int (*MPI_Finalized)(int *yes);
    int (*MPI_Finalize)(void);
    int (*MPI_Comm_size)(void *ranks, int *count);
    int (*MPI_Comm_idup)(void *ranks, void **copy, void **request);
    int (*MPI_Comm_split)(void *ranks, int colour, int place, void **part);
    int (*MPI_Comm_free)(void **ranks);
    int (*MPI_Comm_set_errhandler)(void *ranks, void *handler);
    int (*MPI_Error_string)(int status, char *message, int *length);
    int (*MPI_Test)(void **request, int *done, void *status);
    reduction *MPI_Iallreduce, *MPI_Ireduce_scatter_block;
    int (*MPI_Ibcast)(void *data, int count, void *type, int sender, void *ranks, void **request);
    movement *MPI_Iallgather, *MPI_Ialltoall;
    void *ompi_mpi_comm_world, *ompi_mpi_errors_return;
    void *ompi_mpi_float, *ompi_mpi_double, *ompi_mpi_int32_t, *ompi_mpi_int64_t, *ompi_mpi_uint8_t,
        *ompi_mpi_int8_t;
    void *ompi_mpi_op_sum, *ompi_mpi_op_max, *ompi_mpi_op_min;
} mpi_symbols;

typedef struct {
    transport base;
    mpi_symbols call;
    void *ranks[MOST_GROUPS], *request;
    atomic_bool initialised;
    bool abandoned; /* MPI still holds parts of this struct, so it is never freed */
    double piece[PIECE_BYTES / sizeof(double)];
} mpi_transport;

static bool load(mpi_symbols *call, error_slot *error)
{
    static const library_description mpi = {
        .title = "Open MPI",
        .variable = "REEL_MPI",
        .files = {"libmpi.so.40"},
        .remedy = "install openmpi-bin, and start the ranks with mpirun"};
#define SYMBOL(name) LIBRARY_SYMBOL(mpi_symbols, name)
    /* clang-format off */
    static const library_symbol symbols[] = {
        SYMBOL(MPI_Initialized) SYMBOL(MPI_Init_thread) SYMBOL(MPI_Finalized) SYMBOL(MPI_Finalize)
        SYMBOL(MPI_Comm_size) SYMBOL(MPI_Comm_idup) SYMBOL(MPI_Comm_split) SYMBOL(MPI_Comm_free)
        SYMBOL(MPI_Comm_set_errhandler) SYMBOL(MPI_Error_string) SYMBOL(MPI_Test)
        SYMBOL(MPI_Iallreduce) SYMBOL(MPI_Ireduce_scatter_block) SYMBOL(MPI_Ibcast)
        SYMBOL(MPI_Iallgather) SYMBOL(MPI_Ialltoall)
        SYMBOL(ompi_mpi_comm_world) SYMBOL(ompi_mpi_errors_return)
        SYMBOL(ompi_mpi_float) SYMBOL(ompi_mpi_double) SYMBOL(ompi_mpi_int32_t)
        SYMBOL(ompi_mpi_int64_t) SYMBOL(ompi_mpi_uint8_t) SYMBOL(ompi_mpi_op_sum)
        SYMBOL(ompi_mpi_int8_t) SYMBOL(ompi_mpi_op_max) SYMBOL(ompi_mpi_op_min) {NULL, 0}};
    /* clang-format on */
    library opened;
    return library_open(&opened, &mpi, symbols, call, error);
}

/* Takes the status of the call that made self->request. */
static bool await_request(mpi_transport *self, int status, const deadline *wait)
{
    int done = 0;
    while (status == 0 && (status = self->call.MPI_Test(&self->request, &done, NULL)) == 0 && !done)
        if (!deadline_pause(wait))
            break;
    if (status == 0 && done)
        return true;
    self->abandoned = true;
    char message[1024] = "";
    self->call.MPI_Error_string(status, message, &(int){0});
    return deadline_fail(wait, "%s", message);
}

static void *type_of(const mpi_symbols *call, reel_dtype dtype)
{
    void *const types[] = {
#define DTYPE(id, name, bytes, order, computed, fraction, largest, safetensors, saved, exported,   \
              cuda, cudnn, tma, nccl, mpi)                                                         \
    [REEL_##id] = call->ompi_mpi_##mpi,
#include "core/dtypes.def"
#undef DTYPE
    };
    return types[dtype];
}

/* On the piece, which holds `count` elements, or that many for each rank. */
static int post(mpi_transport *self, const exchange *what, void *ranks, reel_dtype dtype, int count)
{
    const mpi_symbols *call = &self->call;
    void *type = type_of(call, dtype);
    if (what->op == OP_BROADCAST)
        return call->MPI_Ibcast(self->piece, count, type, what->sender, ranks, &self->request);
    movement *move = what->op == OP_ALL_GATHER ? call->MPI_Iallgather : call->MPI_Ialltoall;
    if (!exchange_reduces(what))
        return move(IN_PLACE, 0, type, self->piece, count, type, ranks, &self->request);
    void *combine = what->combine == OP_MIN                         ? call->ompi_mpi_op_min
                    : what->combine == OP_MAX || dtype == REEL_BOOL ? call->ompi_mpi_op_max
                                                                    : call->ompi_mpi_op_sum;
    reduction *function =
        what->op == OP_ALL_REDUCE ? call->MPI_Iallreduce : call->MPI_Ireduce_scatter_block;
    return function(IN_PLACE, self->piece, count, type, combine, ranks, &self->request);
}

static void convert(void *to, reel_dtype to_dtype, int64_t to_first, const void *from,
                    reel_dtype from_dtype, int64_t from_first, int64_t count)
{
    int64_t bytes = (int64_t)dtype_bytes(to_dtype);
    if (to_dtype == from_dtype)
        memcpy((char *)to + to_first * bytes, (const char *)from + from_first * bytes,
               (size_t)(count * bytes));
    for (int64_t i = 0; to_dtype != from_dtype && i < count; i++)
        scalar_store(
            to, to_dtype, to_first + i,
            scalar_cast(scalar_load(from, from_dtype, from_first + i), from_dtype, to_dtype));
}

/* MPI has no 16-bit reals, so they travel as f32. */
static bool mpi_start(transport *base, const exchange *what, int group, device_stream *on,
                      const deadline *wait)
{
    (void)on;
    mpi_transport *self = (mpi_transport *)base;
    reel_dtype wire = dtype_is_narrow(what->dtype) ? REEL_F32 : what->dtype;
    int ranks = base->groups[group].count;
    int sent = what->op == OP_REDUCE_SCATTER || what->op == OP_ALL_TO_ALL ? ranks : 1;
    int received = what->op == OP_ALL_GATHER || what->op == OP_ALL_TO_ALL ? ranks : 1;
    int own_place =
        what->op == OP_ALL_GATHER ? group_place(base->groups[group], wait->started->rank) : 0;
    int64_t most = PIECE_BYTES / (int64_t)dtype_bytes(wire) / (sent > received ? sent : received);
    for (int64_t first = 0; first < what->count; first += most) {
        int64_t count = what->count - first < most ? what->count - first : most;
        for (int i = 0; i < sent; i++)
            convert(self->piece, wire, (own_place + i) * count, what->from, what->dtype,
                    i * what->count + first, count);
        deadline fresh = deadline_begin(wait->started, wait->error, wait->purpose);
        if (!await_request(self, post(self, what, self->ranks[group], wire, (int)count), &fresh))
            return false;
        for (int i = 0; i < received; i++)
            convert(what->to, what->dtype, i * what->count + first, self->piece, wire, i * count,
                    count);
    }
    return true;
}

/* MPI can split only by blocking, but the ranks have just met. */
static bool mpi_join(transport *base, int group, const invitation *given, const deadline *wait)
{
    (void)given;
    mpi_transport *self = (mpi_transport *)base;
    int rank = wait->started->rank;
    int status = self->call.MPI_Comm_split(self->ranks[0], group_leader(base->groups[group], rank),
                                           rank, &self->ranks[group]);
    return status == 0 || await_request(self, status, wait);
}

static void mpi_close(transport *base, bool broken, const deadline *wait)
{
    (void)wait;
    mpi_transport *self = (mpi_transport *)base;
    for (int group = 0; group < base->group_count && !broken; group++)
        self->call.MPI_Comm_free(&self->ranks[group]);
    if (!self->abandoned)
        free(self);
}

/* MPI starts once in a process, so it ends with the process. Ending waits for all ranks; one that
 * has failed skips it, and the launcher stops the others. */
static void finalise(int exit_status, void *unused)
{
    (void)unused;
    mpi_symbols call;
    int ended = 1;
    if (exit_status == 0 && load(&call, &(error_slot){0}))
        call.MPI_Finalized(&ended);
    if (!ended)
        call.MPI_Finalize();
}

static void *initialise_and_tell(void *data)
{
    mpi_transport *self = data;
    self->call.MPI_Init_thread(NULL, NULL, THREAD_SERIALIZED, &(int){0});
    self->initialised = true;
    return NULL;
}

/* It blocks until every rank has begun it, so it gets a thread that can be left behind. */
static bool initialise(mpi_transport *self, const deadline *wait)
{
    int already = 0;
    self->call.MPI_Initialized(&already);
    if (already)
        return true;
    pthread_t thread;
    if (pthread_create(&thread, NULL, initialise_and_tell, self) != 0)
        return error_out_of_memory(wait->error);
    while (!self->initialised) {
        if (!deadline_pause(wait)) {
            pthread_detach(thread);
            self->abandoned = true;
            return false;
        }
    }
    pthread_join(thread, NULL);
    return on_exit(finalise, NULL) == 0 || error_out_of_memory(wait->error);
}

static bool join(mpi_transport *self, const deadline *wait)
{
    const mpi_symbols *call = &self->call;
    const launcher *started = wait->started;
    int count = 0;
    if (strcmp(started->name, "torchrun") != 0 || getenv("OMPI_COMM_WORLD_SIZE")) {
        if (!load(&self->call, wait->error) || !initialise(self, wait))
            return false;
        call->MPI_Comm_size(call->ompi_mpi_comm_world, &count);
    }
    if (count == 0 || count != started->rank_count)
        return error_set(wait->error, REEL_UNSUPPORTED,
                         "%s started %d ranks that cannot meet through Open MPI; ranks without a "
                         "GPU need its mpirun",
                         started->name, started->rank_count);
    return await_request(
               self,
               call->MPI_Comm_idup(call->ompi_mpi_comm_world, &self->ranks[0], &self->request),
               wait) &&
           call->MPI_Comm_set_errhandler(self->ranks[0], call->ompi_mpi_errors_return) == 0;
}

transport *mpi_open(const deadline *wait)
{
    mpi_transport *self = calloc(1, sizeof *self);
    if (!self) {
        error_out_of_memory(wait->error);
        return NULL;
    }
    self->base = (transport){.groups = {{1, wait->started->rank_count}},
                             .group_count = 1,
                             .start = mpi_start,
                             .join = mpi_join,
                             .close = mpi_close};
    if (join(self, wait))
        return &self->base;
    mpi_close(&self->base, true, wait);
    return NULL; /* NOLINT(clang-analyzer-unix.Malloc): an abandoned one is left to MPI */
}
