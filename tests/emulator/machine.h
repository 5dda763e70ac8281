/* The state of the emulated GPU, which the emulator's own files share. */
#pragma once

#include "tests/emulator/emulator.h"
#include "tests/emulator/fiber.h"

enum {
    WARP = 32,
    WARPGROUP = 128,
    MOST_THREADS = 1024,
    MOST_CLUSTER = 8,
    BARRIERS = 16,
    MOST_STATICS = 64,
    POISON = 0xff, /* a NaN in every real type */
};

typedef enum {
    RUNNABLE,
    EXITED,
    SLEEPING,
    AT_BARRIER,
    AT_MBARRIER,
    AT_CLUSTER_BARRIER,
    AT_WARP,
    AT_WARPGROUP,
} thread_state;

typedef struct {
    unsigned address;
    const void *source;
    int bytes, source_bytes;
} pending_copy;

typedef struct {
    emulator_transfer transfer;
    emulator_tensor_map map;
    unsigned barrier;
} pending_transfer;

typedef struct {
    int group;
    union {
        pending_copy copy;
        pending_transfer transfer;
        emulator_product product;
    };
} pending;

/* Work that has been started and has not taken effect, oldest first. */
typedef struct {
    pending *items;
    int count, capacity;
    int open_group;
} backlog;

typedef struct {
    fiber fiber;
    struct block *block;
    int index;
    thread_state state;
    unsigned awaited; /* a barrier's number or address, or a mask of lanes */
    void *brought;
    emulator_teamwork *work;
    int votes;
    backlog queues[EMULATOR_PRODUCTS + 1];
} thread;

typedef struct {
    int arrived, expected, votes;
} named_barrier;

typedef struct {
    const void *declaration;
    unsigned address;
} static_variable;

typedef struct block {
    unsigned index, rank;
    struct block *cluster[MOST_CLUSTER];
    thread threads[MOST_THREADS];
    int thread_count, fiber_count, alive;
    /* One bit a thread. */
    uint32_t runnable[MOST_THREADS / WARP], meeting[MOST_THREADS / WARP],
        exited[MOST_THREADS / WARP];
    int at_warpgroup[MOST_THREADS / WARPGROUP], at_cluster_barrier;
    named_barrier barriers[BARRIERS];
    backlog loads; /* by the copy engine, into this block */

    char *shared;
    unsigned shared_end;
    static_variable statics[MOST_STATICS];
    int static_count;
} block;

/* launch.c */
thread *thread_current(void);
void thread_suspend(thread_state state, unsigned awaited);
void thread_wake(thread *waiting);
void block_wake(block *owner, thread_state state, unsigned awaited);
block *block_of_cluster(unsigned rank);
void *must_have(void *allocated);

/* meetings.c */
void warpgroup_meet(void *mine, emulator_teamwork *work);
void meetings_excuse(thread *exited);

/* shared_memory.c */
void shared_reset(block *owner, size_t dynamic_bytes);
char *shared_at(const block *owner, unsigned address, size_t bytes, size_t alignment);
unsigned shared_swizzle(unsigned address, int swizzle_bytes);

/* copies.c */
pending *backlog_push(backlog *to);
void backlog_drop(backlog *from, int count);
bool copies_deliver_one(block *to);

/* tensor_cores.c: each thread of a warpgroup brings its due_products. */
typedef struct {
    const backlog *started;
    int count;
} due_products;
void products_finish(void *const *brought);
