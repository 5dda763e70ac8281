/* What each launcher's environment means. Nothing here opens a connection. */
#include "dist/launcher.h"
#include "tests/support/support.h"

#include <stdlib.h>
#include <string.h>

static error_slot error;

static launcher read_from(const char *settings)
{
    char *own = strdup(settings), *rest = NULL;
    clearenv();
    for (char *each = strtok_r(own, " ", &rest); each; each = strtok_r(NULL, " ", &rest))
        putenv(each);
    launcher started;
    error = (error_slot){0};
    launcher_read(&started, &error);
    clearenv();
    free(own);
    return started;
}

static void check(const char *settings, int rank, int rank_count, int local_rank,
                  const char *address)
{
    launcher started = read_from(settings);
    assert_string_equal(error.message, "");
    assert_int_equal(started.rank, rank);
    assert_int_equal(started.rank_count, rank_count);
    assert_int_equal(started.local_rank, local_rank);
    assert_string_equal(started.address, address);
}

static void each_launcher_gives_ranks_and_an_address(void **state)
{
    (void)state;
    check("RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 MASTER_ADDR=localhost MASTER_PORT=1234", 5, 8, 1,
          "localhost:1235");
    check("RANK=1 WORLD_SIZE=2 MASTER_ADDR=::1", 1, 2, 0, "[::1]:29501");
    check("OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1", 3, 4, 1,
          "");
    check("SLURM_PROCID=9 SLURM_STEP_NUM_TASKS=16 SLURM_LOCALID=1 SLURM_JOB_ID=1 SLURM_STEP_ID=2 "
          "SLURM_STEP_NODELIST=rack[2-3]n[07,09].invalid,other",
          9, 16, 1, "rack2n07.invalid:20040");
}

static void the_innermost_launcher_counts(void **state)
{
    (void)state;
    check("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 RANK=11 WORLD_SIZE=16 LOCAL_RANK=3 "
          "NCCL_COMM_ID=localhost:7",
          11, 16, 3, "localhost:7");
    check("SLURM_PROCID=0 SLURM_NTASKS=8", 0, 1, 0, ""); /* a batch script, before any srun */
}

static void nonsense_is_named(void **state)
{
    (void)state;
    read_from("RANK=2 WORLD_SIZE=2");
    assert_contains(error.message, "RANK is \"2\", but must be a number from 0 to 1");
    read_from("RANK=0 WORLD_SIZE=two");
    assert_contains(error.message, "WORLD_SIZE is \"two\"");
    read_from("RANK=0 WORLD_SIZE=2 REEL_RANK_TIMEOUT=0");
    assert_contains(error.message, "REEL_RANK_TIMEOUT");
}

static void check_refusal(const char *message)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    assert_contains(reel_error(ctx), message);
    reel_close(ctx);
    ctx = reel_open(&(reel_options){.device = "cpu", .alone = true});
    assert_int_equal(reel_barrier(ctx), REEL_OK);
    assert_int_equal(reel_rank_count(ctx), 1);
    reel_close(ctx);
    clearenv();
}

static void cpu_ranks_need_open_mpi(void **state)
{
    (void)state;
    setenv("RANK", "0", 1);
    setenv("WORLD_SIZE", "2", 1);
    check_refusal("ranks without a GPU need its mpirun");
    setenv("OMPI_COMM_WORLD_RANK", "0", 1);
    setenv("OMPI_COMM_WORLD_SIZE", "2", 1);
    setenv("REEL_MPI", "none", 1);
    check_refusal("Open MPI");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_launcher_gives_ranks_and_an_address),
        cmocka_unit_test(the_innermost_launcher_counts),
        cmocka_unit_test(nonsense_is_named),
        cmocka_unit_test(cpu_ranks_need_open_mpi),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
