/* The CPU's threads. */
#include "tests/support/compare.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device/cpu/pool.h"

enum { THREADS = 5, MOST_BLOCKS = 1000, SCRATCH_BYTES = 5000 };

typedef struct {
    int runs[MOST_BLOCKS];
    atomic_int clashes;
} tally;

static void count_block(const void *arguments, int64_t block, void *scratch)
{
    tally *into = *(tally *const *)arguments;
    memset(scratch, (int)(block % 251), SCRATCH_BYTES);
    if (block % 97 == 0)
        usleep(20);
    into->runs[block]++;
    into->clashes += ((volatile unsigned char *)scratch)[SCRATCH_BYTES - 1] != block % 251;
}

static bool runs_each_block_once(thread_pool *pool, int blocks)
{
    tally counted = {0}, *into = &counted;
    pool_run(pool, count_block, (const void *)&into, blocks);
    for (int i = 0; i < MOST_BLOCKS; i++) {
        if (counted.runs[i] != (i < blocks))
            return false;
    }
    return counted.clashes == 0;
}

static void every_block_runs_once_with_its_own_scratch(void **state)
{
    (void)state;
    thread_pool *pool = pool_new(THREADS);
    assert_true(pool_reserve(pool, SCRATCH_BYTES));
    for (int blocks = 1; blocks <= MOST_BLOCKS; blocks += 1 + blocks / 16) {
        assert_true(runs_each_block_once(pool, blocks));
        if (blocks % 8 == 0)
            usleep(3000); /* long enough for the threads to fall asleep */
    }
    pool_free(pool);
}

static void a_forked_child_works_alone(void **state)
{
    (void)state;
    thread_pool *pool = pool_new(THREADS);
    assert_true(pool_reserve(pool, SCRATCH_BYTES));
    assert_true(runs_each_block_once(pool, MOST_BLOCKS));
    if (fork() == 0) {
        alarm(20);
        bool ran = runs_each_block_once(pool, MOST_BLOCKS);
        pool_free(pool);
        _exit(!ran);
    }
    int status = -1;
    wait(&status);
    assert_int_equal(status, 0);
    pool_free(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_block_runs_once_with_its_own_scratch),
        cmocka_unit_test(a_forked_child_works_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
