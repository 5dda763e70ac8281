/* Turns a program's collectives and the host's into exchanges, and remembers a failure. */
#include "dist/communicator.h"

#include "device/vendor.h"
#include "dist/transport.h"
#include "dist/watchdog.h"

#include <stdio.h>
#include <stdlib.h>

enum { RUNS_AHEAD = 2, HOST_PIECE_BYTES = 1 << 20 };

struct communicator {
    device *on;
    launcher started;
    graph_holder graphs;
    transport *transport; /* NULL once it has been given up */
    watchdog *guard;      /* of a transport that queues */
    error_slot failure;   /* this and the transport are the guard's while it is armed */
    const char *awaited;  /* by the wait for the device that is under way */
    void *piece;          /* device memory through which the host's exchanges pass */
    device_event *runs[RUNS_AHEAD];
    int next_run;
};

static bool report_failure(communicator *self)
{
    return error_set(self->on->error, self->failure.status, "%s", self->failure.message);
}

/* Freeing a graph can wait for its runs, and an abort waits for the graphs, so the guard aborts
 * while this thread frees them. */
static void close_transport(communicator *self)
{
    if (!self->transport)
        return;
    error_slot ignored = {0};
    deadline wait = deadline_begin(&self->started, &ignored, "the others to leave");
    bool broken = !error_ok(&self->failure);
    if (broken)
        watchdog_provoke(self->guard);
    self->graphs.drop(self->graphs.user);
    watchdog_stop(self->guard);
    self->transport->close(self->transport, broken, &wait);
    self->guard = NULL;
    self->transport = NULL;
}

static bool may_go_on(void *state, double seconds_waited)
{
    communicator *self = state;
    deadline wait = deadline_begin(&self->started, &self->failure, self->awaited);
    return error_ok(&self->failure) && self->transport->healthy(self->transport, &wait) &&
           deadline_allows(&wait, seconds_waited);
}

static void abort_transport(void *state)
{
    const communicator *self = state;
    self->transport->abort(self->transport);
}

/* Never inside a capture. */
static bool give_up(communicator *self)
{
    close_transport(self);
    return report_failure(self);
}

static bool is_healthy(void *state, double seconds_waited)
{
    communicator *self = state;
    bool guarded = watchdog_disarm(self->guard);
    if (!may_go_on(self, seconds_waited))
        return give_up(self);
    if (guarded)
        watchdog_arm(self->guard);
    return true;
}

static rank_group spelt_out(const communicator *self, rank_group group)
{
    return group.count ? group : (rank_group){1, self->started.rank_count};
}

/* Its number, or the count of groups if it has not been formed. */
static int find_group(const transport *through, rank_group group)
{
    int number = 0;
    while (number < through->group_count && !group_equal(through->groups[number], group))
        number++;
    return number;
}

static bool start(communicator *self, exchange what, device_stream *on)
{
    bool guarded = watchdog_disarm(self->guard);
    if (!error_ok(&self->failure))
        return report_failure(self);
    deadline wait = deadline_begin(&self->started, &self->failure, what.purpose);
    what.group = spelt_out(self, what.group);
    int group = find_group(self->transport, what.group);
    if (group == self->transport->group_count)
        return error_set(self->on->error, REEL_INTERNAL, "%s has no group", what.purpose);
    if (!exchange_reduces(&what)) { /* so the libraries need not know the dtype */
        what.count *= (int64_t)dtype_bytes(what.dtype);
        what.dtype = REEL_BOOL;
    }
    if (what.count > 0 && !self->transport->start(self->transport, &what, group, on, &wait))
        return report_failure(self);
    if (guarded)
        watchdog_arm(self->guard);
    return true;
}

static bool run_collective(void *state, const vendor_call *call, device_stream *on)
{
    const node *op = call->op;
    const operand *from = &call->operands[0], *to = &call->operands[1];
    int64_t count = operand_elements(op->op == OP_ALL_GATHER ? from : to);
    if (op->op == OP_ALL_TO_ALL)
        count /= spelt_out(state, op->is.group).count;
    char purpose[256];
    (void)snprintf(purpose, sizeof purpose, "the step's %s of %s[%lld]%s%s", op_table[op->op].name,
                   dtype_name(op->dtype), (long long)count, op->scope[0] ? " in " : "", op->scope);
    exchange what = {op->op,     op->is.combine, op->is.sender, op->dtype,   count,
                     from->data, to->data,       purpose,       op->is.group};
    return start(state, what, on);
}

static const char *const AWAITING_RUN = "the collectives of a step";

bool communicator_exchange(communicator *self, exchange what)
{
    device *on = self->on;
    what.from = what.from ? what.from : what.to;
    self->awaited = what.purpose;
    bool done = start(self, what, on->stream) && on->does->finish(on, on->stream);
    self->awaited = AWAITING_RUN;
    return done;
}

bool communicator_exchange_host(communicator *self, exchange what)
{
    device *on = self->on;
    size_t element = dtype_bytes(what.dtype), bytes = (size_t)what.count * element;
    if (!on->does->finish(on, on->stream))
        return false;
    for (size_t done = 0; done < bytes; done += HOST_PIECE_BYTES) {
        size_t length = bytes - done < HOST_PIECE_BYTES ? bytes - done : HOST_PIECE_BYTES;
        char *host = (char *)what.to + done;
        exchange piece = what;
        piece.from = piece.to = self->piece;
        piece.count = (int64_t)(length / element);
        if (!on->does->copy(on, self->piece, host, length, on->stream) ||
            !communicator_exchange(self, piece) ||
            !on->does->copy(on, host, self->piece, length, on->stream) ||
            !on->does->finish(on, on->stream))
            return false;
    }
    return true;
}

/* Each leader writes its invitation into a table of zeros, and all ranks take the maximum. */
static bool pass_invitations(communicator *self, rank_group group, invitation *own,
                             const deadline *wait)
{
    int rank = self->started.rank, leader = group_leader(group, rank);
    invitation *all = calloc((size_t)self->started.rank_count, sizeof *all);
    if (!all)
        return error_out_of_memory(&self->failure);
    exchange shared = {OP_ALL_REDUCE,      OP_MAX,
                       .dtype = REEL_BOOL, .count = self->started.rank_count * (int64_t)sizeof *all,
                       .to = all,          .purpose = wait->purpose};
    bool passed = (rank != leader || self->transport->invite(self->transport, &all[rank], wait)) &&
                  communicator_exchange_host(self, shared);
    *own = all[leader];
    free(all);
    return passed;
}

static bool join_group(communicator *self, rank_group group, const deadline *wait)
{
    invitation own = {{0}};
    if (self->transport->invite && !pass_invitations(self, group, &own, wait))
        return false;
    transport *through = self->transport;
    through->groups[through->group_count] = group;
    return through->join(through, through->group_count++, &own, wait);
}

bool communicator_form(communicator *self, rank_group group, bool for_all_to_all)
{
    deadline wait = deadline_begin(&self->started, &self->failure, "a group of ranks to form");
    if (!error_ok(&self->failure))
        return report_failure(self);
    if (group.count == 1)
        return true;
    if (find_group(self->transport, group) == self->transport->group_count &&
        !join_group(self, group, &wait))
        return !error_ok(&self->failure) && give_up(self);
    /* NCCL connects each pair of ranks, and takes the memory for that, at their first exchange. */
    exchange first = {OP_ALL_TO_ALL,     .dtype = REEL_BOOL,
                      .count = 1,        .from = (char *)self->piece + (HOST_PIECE_BYTES / 2),
                      .to = self->piece, .purpose = wait.purpose,
                      .group = group};
    return !for_all_to_all || communicator_exchange(self, first);
}

void communicator_begin_run(communicator *self)
{
    if (self)
        watchdog_arm(self->guard);
}

bool communicator_end_run(communicator *self, bool had_collectives)
{
    if (!self)
        return true;
    device *on = self->on;
    watchdog_disarm(self->guard);
    if (!error_ok(&self->failure) && (had_collectives || self->transport))
        return give_up(self);
    if (!had_collectives || !error_ok(on->error))
        return true;
    device_event *this_run = self->runs[self->next_run];
    self->next_run = (self->next_run + 1) % RUNS_AHEAD;
    return on->does->record(on, this_run, on->stream) &&
           on->does->reached(on, self->runs[self->next_run], true);
}

static bool connect_ranks(communicator *self)
{
    device *on = self->on;
    self->piece = device_allocate(on, MEMORY_DEVICE, HOST_PIECE_BYTES);
    for (int i = 0; self->piece && i < RUNS_AHEAD; i++)
        self->runs[i] = on->does->event_new(on, false);
    if (!error_ok(on->error))
        return false;
    deadline wait = deadline_begin(&self->started, on->error, "all ranks to start");
    self->transport = on->target.cuda ? nccl_open(&wait) : mpi_open(&wait);
    if (!self->transport || !self->transport->abort)
        return self->transport != NULL;
    self->guard = watchdog_start((watchdog_duty){may_go_on, abort_transport, self});
    return self->guard || error_out_of_memory(on->error);
}

communicator *communicator_open(device *on, const launcher *started, graph_holder graphs)
{
    communicator *self = malloc(sizeof *self);
    if (!self) {
        error_out_of_memory(on->error);
        return NULL;
    }
    *self =
        (communicator){.on = on, .started = *started, .graphs = graphs, .awaited = AWAITING_RUN};
    if (!connect_ranks(self)) {
        communicator_close(self);
        return NULL;
    }
    on->peers = (device_peers){self, run_collective, self->transport->healthy ? is_healthy : NULL};
    return self;
}

void communicator_close(communicator *self)
{
    if (!self)
        return;
    device *on = self->on;
    close_transport(self);
    on->peers = (device_peers){0};
    for (int i = 0; i < RUNS_AHEAD; i++)
        on->does->event_free(on, self->runs[i]);
    device_release(on, MEMORY_DEVICE, self->piece, HOST_PIECE_BYTES);
    free(self);
}
