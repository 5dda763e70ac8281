/* Each thread starts on its own share of the blocks, so that from kernel to kernel it meets the
 * same part of a tensor in its own cache, and then helps with the others' shares. The caller waits
 * only for threads that have taken up the job, so one that the system has put aside holds nobody
 * up. */
#include "device/cpu/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/clock.h"
#include "device/cpu/pages.h"

enum { PAGE = 4096, CACHE_LINES = 128, SPINS = 256, CLAIMS_A_SHARE = 16 };
static const double seconds_before_sleep = 1e-3;

typedef struct {
    alignas(CACHE_LINES) _Atomic int64_t next;
    int64_t end;
    thread_pool *pool;
    pthread_t thread;
} share;

struct thread_pool {
    int threads, started; /* both count the caller */
    pid_t process;        /* a forked child has none of the threads */
    char *scratch;
    size_t scratch_bytes; /* of one thread */
    pthread_mutex_t lock;
    pthread_cond_t wake;

    /* The job changes only while `turn` is even and nobody is inside. */
    block_function *function;
    const void *arguments;
    int64_t claim;
    _Atomic uint64_t turn;
    atomic_int sleepers;
    atomic_bool closing;
    alignas(CACHE_LINES) atomic_int inside;
    share shares[];
};

static void relax(int spins)
{
    if (spins >= SPINS)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
}

static void work(thread_pool *pool, int own)
{
    void *scratch = pool->scratch + (size_t)own * pool->scratch_bytes;
    for (int i = 0; i < pool->threads; i++) {
        share *from = &pool->shares[(own + i) % pool->threads];
        while (atomic_load_explicit(&from->next, memory_order_relaxed) < from->end) {
            int64_t first = atomic_fetch_add(&from->next, pool->claim);
            for (int64_t block = first; block < first + pool->claim && block < from->end; block++)
                pool->function(pool->arguments, block, scratch);
        }
    }
}

static uint64_t await_turn(thread_pool *pool, uint64_t seen)
{
    double deadline = clock_seconds() + seconds_before_sleep;
    for (int spins = 0; pool->turn == seen && (spins < SPINS || clock_seconds() < deadline);
         spins++)
        relax(spins);
    if (pool->turn == seen) {
        pthread_mutex_lock(&pool->lock);
        pool->sleepers++;
        while (pool->turn == seen)
            pthread_cond_wait(&pool->wake, &pool->lock);
        pool->sleepers--;
        pthread_mutex_unlock(&pool->lock);
    }
    return pool->turn;
}

static void *serve(void *data)
{
    share *own = data;
    thread_pool *pool = own->pool;
    for (uint64_t turn = pool->turn; !pool->closing; turn = await_turn(pool, turn)) {
        if (turn % 2 == 0)
            continue;
        pool->inside++;
        if (pool->turn == turn)
            work(pool, (int)(own - pool->shares));
        pool->inside--;
    }
    return NULL;
}

static void advance(thread_pool *pool, uint64_t turns)
{
    pool->turn += turns;
    if (pool->sleepers > 0) {
        pthread_mutex_lock(&pool->lock);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->lock);
    }
}

/* Signals are the host program's business. If a thread cannot start, the rest take its share. */
static void start_threads(thread_pool *pool)
{
    sigset_t all, kept;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGPROF);
    pthread_sigmask(SIG_SETMASK, &all, &kept);
    for (; pool->started < pool->threads; pool->started++) {
        share *own = &pool->shares[pool->started];
        own->pool = pool;
        if (pthread_create(&own->thread, NULL, serve, own) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &kept, NULL);
}

thread_pool *pool_new(int threads)
{
    size_t bytes = sizeof(thread_pool) + (size_t)threads * sizeof(share);
    thread_pool *pool = aligned_alloc(CACHE_LINES, bytes);
    if (!pool)
        return NULL;
    memset(pool, 0, bytes);
    pool->threads = threads;
    pool->started = 1;
    pool->process = getpid();
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    return pool;
}

void pool_free(thread_pool *pool)
{
    if (!pool)
        return;
    if (pool->process == getpid()) {
        pool->closing = true;
        advance(pool, 2);
        while (pool->started > 1)
            pthread_join(pool->shares[--pool->started].thread, NULL);
        pthread_cond_destroy(&pool->wake);
        pthread_mutex_destroy(&pool->lock);
    }
    free(pool->scratch);
    free(pool);
}

bool pool_reserve(thread_pool *pool, size_t scratch_bytes)
{
    if (pool->scratch && scratch_bytes <= pool->scratch_bytes)
        return true;
    size_t each = (scratch_bytes / PAGE + 1) * PAGE;
    if (each > SIZE_MAX / 2 / (size_t)pool->threads)
        return false;
    size_t all = each * (size_t)pool->threads;
    char *larger = pages_allocate(all < HUGE_PAGE / 4 ? all : (all / HUGE_PAGE + 1) * HUGE_PAGE);
    if (!larger)
        return false;
    free(pool->scratch);
    pool->scratch = larger;
    pool->scratch_bytes = each;
    start_threads(pool);
    return true;
}

void pool_run(thread_pool *pool, block_function *function, const void *arguments, int64_t blocks)
{
    if (blocks == 1) {
        function(arguments, 0, pool->scratch);
        return;
    }
    pool->function = function;
    pool->arguments = arguments;
    pool->claim = blocks / pool->threads / CLAIMS_A_SHARE + 1;
    int64_t each = blocks / pool->threads, extra = blocks % pool->threads, end = 0;
    for (int i = 0; i < pool->threads; i++) {
        atomic_store_explicit(&pool->shares[i].next, end, memory_order_relaxed);
        pool->shares[i].end = end += each + (i < extra);
    }
    advance(pool, 1);
    work(pool, 0);
    pool->turn++;
    for (int spins = 0; pool->inside > 0; spins += spins < SPINS)
        relax(spins);
}
