/* The threads that run every CPU kernel and matmul. */
#pragma once

#include "core/error.h"

typedef struct thread_pool thread_pool;
typedef void block_function(const void *arguments, int64_t block, void *scratch);

thread_pool *pool_new(int threads); /* the caller's among them; NULL if memory ran out */
void pool_free(thread_pool *pool);

/* Needed before a run: starts the threads, and gives each at least this much scratch, aligned
 * to 64. False if memory ran out. */
bool pool_reserve(thread_pool *pool, size_t scratch_bytes);

/* Returns when every block has run. */
void pool_run(thread_pool *pool, block_function *function, const void *arguments, int64_t blocks);
