/* Launches a grid and schedules its threads. Clusters run one after another, unless one of them
 * sleeps: then it may be waiting for a later one, which starts beside it. */
#include "tests/emulator/machine.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RESIDENT = 64, MOST_IDLE_ROUNDS = 10000 };

emulator_position emulator_here;

static struct {
    emulator_grid grid;
    void (*kernel)(const void *arguments);
    const void *arguments;
    int64_t started;
    /* The first `resident` are in use, a cluster at a time. All keep their fibers for later. */
    block *blocks[MOST_RESIDENT];
    int resident, idle_rounds;
    fiber host;
    thread *current;
    char failure[2048];
} machine;

void *must_have(void *allocated)
{
    if (!allocated)
        abort();
    return allocated;
}

thread *thread_current(void)
{
    if (!machine.current) {
        (void)fputs("emulator: declare __shared__ variables inside a function\n", stderr);
        abort();
    }
    return machine.current;
}

block *block_of_cluster(unsigned rank)
{
    if (rank >= (unsigned)machine.grid.cluster)
        emulator_fail("block %u is outside a cluster of %d", rank, machine.grid.cluster);
    block *found = machine.current->block->cluster[rank];
    if (!found->alive)
        emulator_fail("block %u of the cluster has already exited", rank);
    return found;
}

static thread *first_runnable(block *owner, bool backwards)
{
    int warps = (owner->thread_count + WARP - 1) / WARP;
    for (int i = 0; i < warps; i++) {
        int warp = backwards ? warps - 1 - i : i;
        uint32_t lanes = owner->runnable[warp];
        if (lanes)
            return &owner->threads[warp * WARP +
                                   (backwards ? 31 - __builtin_clz(lanes) : __builtin_ctz(lanes))];
    }
    return NULL;
}

static thread *next_in(block *owner)
{
    return first_runnable(owner, owner->index / (unsigned)machine.grid.cluster % 2);
}

static void enter(fiber *from, thread *next)
{
    machine.current = next;
    if (next) {
        emulator_here.thread.x = (unsigned)next->index;
        emulator_here.block.x = next->block->index;
        emulator_here.cluster_rank = next->block->rank;
    }
    fiber_switch(from, next ? &next->fiber : &machine.host);
}

void thread_suspend(thread_state state, unsigned awaited)
{
    thread *self = machine.current;
    self->state = state;
    self->awaited = awaited;
    self->block->runnable[self->index / WARP] &= ~(1U << self->index % WARP);
    enter(&self->fiber, next_in(self->block));
}

void thread_wake(thread *waiting)
{
    waiting->state = RUNNABLE;
    waiting->block->runnable[waiting->index / WARP] |= 1U << waiting->index % WARP;
}

void block_wake(block *owner, thread_state state, unsigned awaited)
{
    for (thread *each = owner->threads; each < owner->threads + owner->thread_count; each++)
        if (each->state == state && each->awaited == awaited)
            thread_wake(each);
}

void emulator_sleep(void)
{
    thread_suspend(SLEEPING, 0);
}

static void say_list(const char *format, va_list values)
{
    size_t length = strlen(machine.failure);
    (void)vsnprintf(machine.failure + length, sizeof machine.failure - length, format, values);
}

__attribute__((format(printf, 1, 2))) static void say(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    say_list(format, values);
    va_end(values);
}

void emulator_fail(const char *format, ...)
{
    thread *self = thread_current();
    say("block %u, thread %d: ", self->block->index, self->index);
    va_list values;
    va_start(values, format);
    say_list(format, values);
    va_end(values);
    enter(&self->fiber, NULL);
    abort();
}

static void run_kernels(void)
{
    for (;;) {
        machine.kernel(machine.arguments);
        thread *self = machine.current;
        if (self->queues[EMULATOR_STORES].count || self->queues[EMULATOR_PRODUCTS].count)
            emulator_fail("exits before its bulk stores and wgmmas have been waited for");
        self->queues[EMULATOR_COPIES].count = 0;
        if (--self->block->alive == 0 && self->block->loads.count)
            emulator_fail("the block exits while a bulk load into it is under way");
        machine.idle_rounds = 0;
        meetings_excuse(self);
        thread_suspend(EXITED, 0);
    }
}

static void block_start(block *fresh, block *const *cluster, int rank)
{
    fresh->index = (unsigned)machine.started++;
    fresh->rank = (unsigned)rank;
    for (int i = 0; i < MOST_CLUSTER; i++)
        fresh->cluster[i] = i < machine.grid.cluster ? cluster[i] : NULL;
    fresh->thread_count = fresh->alive = machine.grid.threads;
    memset(fresh->exited, 0xff, sizeof fresh->exited);
    memset(fresh->barriers, 0, sizeof fresh->barriers);
    shared_reset(fresh, machine.grid.shared_bytes);
    for (int i = 0; i < fresh->thread_count; i++) {
        thread *each = &fresh->threads[i];
        if (i == fresh->fiber_count) {
            *each = (thread){.block = fresh, .index = i};
            if (!fiber_create(&each->fiber, run_kernels))
                abort();
            fresh->fiber_count++;
        }
        fresh->exited[i / WARP] &= ~(1U << i % WARP);
        thread_wake(each);
    }
}

static bool cluster_is_alive(int first)
{
    for (int i = first; i < first + machine.grid.cluster; i++)
        if (machine.blocks[i]->alive)
            return true;
    return false;
}

static bool start_cluster(void)
{
    int size = machine.grid.cluster, first = 0;
    while (first < machine.resident && cluster_is_alive(first))
        first += size;
    if (machine.started == machine.grid.blocks || first + size > MOST_RESIDENT)
        return false;
    if (first == machine.resident)
        machine.resident += size;
    for (int i = first; i < first + size; i++)
        if (!machine.blocks[i])
            machine.blocks[i] = must_have(calloc(1, sizeof(block)));
    for (int rank = 0; rank < size; rank++)
        block_start(machine.blocks[first + rank], machine.blocks + first, rank);
    return true;
}

static thread *find_runnable(void)
{
    thread *next = NULL;
    for (int i = 0; i < machine.resident && !next; i++)
        next = next_in(machine.blocks[i]);
    return next;
}

static bool deliver_load(void)
{
    for (int i = 0; i < machine.resident; i++)
        if (copies_deliver_one(machine.blocks[i]))
            return true;
    return false;
}

static void describe_waiting(const block *owner)
{
    static const char *const places[] = {
        [SLEEPING] = "a spin loop",  [AT_BARRIER] = "barrier",
        [AT_MBARRIER] = "mbarrier",  [AT_CLUSTER_BARRIER] = "the cluster barrier",
        [AT_WARP] = "a warp's mask", [AT_WARPGROUP] = "a warpgroup instruction",
    };
    for (int first = 0, end = 0; first < owner->thread_count; first = end) {
        const thread *like = &owner->threads[first];
        while (end < owner->thread_count && owner->threads[end].state == like->state &&
               owner->threads[end].awaited == like->awaited)
            end++;
        if (like->state != EXITED)
            say("%s\n  block %u, threads %d to %d wait at %s %#x",
                machine.failure[0] ? "" : "deadlock:", owner->index, first, end - 1,
                places[like->state], like->awaited);
    }
}

/* With nothing left to run or deliver. False if that will not change. */
static bool stir(void)
{
    for (int i = 0; i < machine.resident; i++)
        if (machine.blocks[i]->alive && machine.idle_rounds < MOST_IDLE_ROUNDS)
            block_wake(machine.blocks[i], SLEEPING, 0);
    machine.idle_rounds++;
    if (!find_runnable())
        for (int i = 0; i < machine.resident; i++)
            describe_waiting(machine.blocks[i]);
    return !machine.failure[0] && (start_cluster() || find_runnable());
}

/* After a failure, fibers stand in the middle of a kernel and cannot be used again. */
static void discard_blocks(void)
{
    for (int i = 0; i < machine.resident; i++) {
        block *spoilt = machine.blocks[i];
        for (thread *each = spoilt->threads; each < spoilt->threads + spoilt->fiber_count; each++) {
            fiber_destroy(&each->fiber);
            for (int queue = 0; queue <= EMULATOR_PRODUCTS; queue++)
                free(each->queues[queue].items);
        }
        free(spoilt->loads.items);
        free(spoilt->shared);
        free(spoilt);
        machine.blocks[i] = NULL;
    }
}

const char *emulator_launch(const emulator_grid *grid, void (*kernel)(const void *arguments),
                            const void *arguments)
{
    int cluster = grid->cluster ? grid->cluster : 1;
    if (grid->blocks < 1 || grid->blocks > INT32_MAX || grid->threads < 1 ||
        grid->threads > MOST_THREADS || grid->shared_bytes > 227 << 10 || cluster > MOST_CLUSTER ||
        grid->blocks % cluster)
        return "no GPU takes this grid, block, cluster or amount of shared memory";
    machine.grid = *grid;
    machine.grid.cluster = cluster;
    machine.kernel = kernel;
    machine.arguments = arguments;
    machine.started = machine.resident = machine.idle_rounds = 0;
    machine.failure[0] = '\0';
    emulator_here.threads = (emulator_index){(unsigned)grid->threads, 1, 1};
    emulator_here.blocks = (emulator_index){(unsigned)grid->blocks, 1, 1};

    while (!machine.failure[0]) {
        thread *next = find_runnable();
        if (next)
            enter(&machine.host, next);
        else if (!deliver_load() && !stir())
            break;
    }
    if (!machine.failure[0])
        return NULL;
    discard_blocks();
    return machine.failure;
}
