/* One OpenMP team, with a scratch area for each of its threads. */
#include "device/cpu/pool.h"

#include <omp.h>
#include <stdlib.h>

enum { PAGE = 4096 };

struct thread_pool {
    int threads;
    char *scratch;
    size_t scratch_bytes; /* of one thread */
};

thread_pool *pool_new(int threads)
{
    thread_pool *pool = calloc(1, sizeof *pool);
    if (pool)
        pool->threads = threads;
    if (pool && pool_reserve(pool, PAGE))
        return pool;
    free(pool);
    return NULL;
}

void pool_free(thread_pool *pool)
{
    if (pool)
        free(pool->scratch);
    free(pool);
}

bool pool_reserve(thread_pool *pool, size_t scratch_bytes)
{
    if (scratch_bytes <= pool->scratch_bytes)
        return true;
    size_t each = (scratch_bytes + PAGE - 1) / PAGE * PAGE;
    char *larger = aligned_alloc(PAGE, each * (size_t)pool->threads);
    if (!larger)
        return false;
    free(pool->scratch);
    pool->scratch = larger;
    pool->scratch_bytes = each;
    return true;
}

void pool_run(thread_pool *pool, block_function *function, const void *arguments, int64_t blocks)
{
#pragma omp parallel for schedule(guided) num_threads(pool->threads) if (blocks > 1)
    for (int64_t block = 0; block < blocks; block++)
        function(arguments, block,
                 pool->scratch + (size_t)omp_get_thread_num() * pool->scratch_bytes);
}
