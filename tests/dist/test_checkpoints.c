/* What ranks save side by side resumes under any other mesh, and outlives a save that is killed.
 * Without an argument this starts the ranks, in a folder of its own. */
#include "core/arena.h"
#include "tests/dist/job.h"
#include "tests/dist/transformer.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MICRO_BATCHES_OF_ALL = 12, ROOM_FOR_A_RANKS_FILE = 64 << 10 };

static const char *const names[] = {"sharded", "split", "state", "single"};
static const reel_file_options side_by_side = {.sharded = true};

static training division(int which)
{
    const training all[] = {
        {.compile = {REEL_EAGER, .shard_weights = REEL_SHARD_ALL}},
        {.mesh = {.tensor_ranks = 2},
         {REEL_EAGER, .split_weights = ALL_SPLITS, .shard_weights = REEL_SHARD_ALL}},
        {.compile = {REEL_EAGER, .shard_optimizer = true}, .muon = true},
        {.mesh = {.machine_ranks = 2}, {REEL_EAGER, .shard_weights = REEL_SHARD_IN_MACHINE}}};
    training chosen = all[which];
    chosen.micro_batches = MICRO_BATCHES_OF_ALL;
    return chosen;
}

static size_t count_files(const char *pattern)
{
    glob_t found;
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

/* The system kills the rank as its file passes `bytes`. The metadata make rank 0's last file long.
 */
static void die_while_saving(const trainer *ranks, int victim, rlim_t bytes)
{
    static char filler[2 * ROOM_FOR_A_RANKS_FILE];
    memset(filler, 'x', sizeof filler - 1);
    trainer_update(ranks, 1);
    if (reel_rank(ranks->ctx) == victim) {
        (void)fputs("about to die\n", stderr);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, bytes});
        (void)signal(SIGXFSZ, SIG_DFL);
    }
    reel_save(ranks->ctx, names[0],
              &(reel_file_options){.metadata = &(reel_metadata){"filler", filler},
                                   .metadata_count = 1,
                                   .sharded = true});
}

/* Each checkpoint replaces an earlier one, and holds the state after one update. */
static void save_then_die(void **state)
{
    (void)state;
    for (int i = test_on_gpu() ? 0 : COUNT_OF(names) - 1; i >= 0; i--) {
        training how = division(i);
        trainer ranks = trainer_start(&how, false);
        reel_save(ranks.ctx, names[i], &side_by_side);
        trainer_update(&ranks, 0);
        reel_save(ranks.ctx, names[i], i == 3 ? NULL : &side_by_side);
        assert_ok(ranks.ctx);
        reel_save(ranks.ctx, "missing/file", i % 2 ? NULL : &side_by_side);
        assert_fails_with(ranks.ctx, "No such file or directory");
        if (i == 0) {
            assert_int_equal(count_files("sharded.parts/*"), job_rank_count());
            reel_barrier(ranks.ctx);
            die_while_saving(&ranks, 1, 1000);
        }
        reel_close(ranks.ctx);
    }
}

/* Loads before or after compiling, by turns. */
static void resume(int which, training how, bool alone)
{
    how.muon = division(which).muon;
    trainer unbroken = trainer_start(&how, true), resumed = trainer_open(&how, alone);
    if (which % 2)
        trainer_compile(&resumed, &how);
    reel_load(resumed.ctx, names[which], NULL);
    if (!resumed.step)
        trainer_compile(&resumed, &how);
    double tolerance = how.muon ? 4e-4 : 2e-5;
    trainer_update(&unbroken, 0);
    assert_close(trainer_update(&resumed, 1), trainer_update(&unbroken, 1), tolerance);
    assert_same_variables(resumed.ctx, unbroken.ctx, tolerance);
    reel_close(resumed.ctx);
    reel_close(unbroken.ctx);
}

static void resume_all(void **state)
{
    (void)state;
    for (int i = 0; i < COUNT_OF(names); i++)
        resume(i, division(job_rank_count() == 2 && i != 1), false);
}

static void die_before_the_last_file(void **state)
{
    (void)state;
    training how = division(0);
    trainer ranks = trainer_start(&how, false);
    die_while_saving(&ranks, 0, ROOM_FOR_A_RANKS_FILE);
}

static void assert_killed(int ranks, const char *argument)
{
    static job_result result;
    job_run(ranks, argument, &result);
    assert_contains(result.output, "about to die");
    assert_int_not_equal(result.status, 0);
}

static void checkpoints_resume_anywhere_after_a_kill(void **state)
{
    (void)state;
    char *folder = test_folder_new();
    assert_int_equal(chdir(folder), 0);
    assert_killed(test_on_gpu() ? 2 : 4, "save");
    if (!test_on_gpu()) {
        assert_killed(2, "die");
        assert_ranks_pass(2, "resume");
        assert_ranks_pass(3, "resume");
        assert_int_equal(count_files("single.parts"), 0);
    }
    for (int i = 0; i < (test_on_gpu() ? 1 : COUNT_OF(names)); i++)
        resume(i, division(i), true);

    reel_context *ctx = test_open(0);
    assert_int_equal(rename("sharded", "moved"), 0);
    reel_load(ctx, "moved", NULL);
    assert_fails_with(ctx, "move or rename that folder with it");
    assert_int_equal(rename("sharded.parts", "moved.parts"), 0);
    assert_int_equal(reel_load(ctx, "moved", NULL), REEL_OK);
    reel_close(ctx);
    test_folder_remove(folder);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest jobs[] = {cmocka_unit_test(checkpoints_resume_anywhere_after_a_kill)};
    if (count < 2)
        return cmocka_run_group_tests(jobs, NULL, NULL);
    CMUnitTestFunction part = strcmp(arguments[1], "save") == 0  ? save_then_die
                              : strcmp(arguments[1], "die") == 0 ? die_before_the_last_file
                                                                 : resume_all;
    const struct CMUnitTest as_rank[] = {{.name = arguments[1], .test_func = part}};
    job_enter();
    setenv("REEL_RANK_TIMEOUT", "60", 0);
    return cmocka_run_group_tests(as_rank, NULL, NULL);
}
