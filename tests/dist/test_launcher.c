/* What each launcher's environment means. Nothing here opens a connection. */
#include "dist/launcher.h"
#include "tests/support/support.h"

#include <pty.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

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
    char found[300] = "";
    if (started.host[0])
        (void)snprintf(found, sizeof found, "%s:%d", started.host, started.port);
    assert_string_equal(found, address);
}

static void each_launcher_gives_ranks_and_an_address(void **state)
{
    (void)state;
    check("RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 MASTER_ADDR=localhost MASTER_PORT=1234", 5, 8, 1,
          "localhost:1234");
    check("RANK=1 WORLD_SIZE=2 MASTER_ADDR=::1", 1, 2, 0, "::1:29500");
    check("OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1", 3, 4, 1,
          "");
    check("SLURM_PROCID=9 SLURM_STEP_NUM_TASKS=16 SLURM_LOCALID=1 SLURM_JOB_ID=1 SLURM_STEP_ID=2 "
          "SLURM_STEP_NODELIST=rack[2-3]n[07,09].invalid,other",
          9, 16, 1, "rack2n07.invalid:20039");
}

static void the_innermost_launcher_counts(void **state)
{
    (void)state;
    check("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 RANK=11 WORLD_SIZE=16 LOCAL_RANK=3 "
          "MASTER_ADDR=localhost MASTER_PORT=7",
          11, 16, 3, "localhost:7");
    check("SLURM_PROCID=0 SLURM_NTASKS=8", 0, 1, 0, ""); /* a batch script, before any srun */
}

static void mpich_inside_slurm_counts_its_own_ranks(void **state)
{
    (void)state;
    /* It has srun start one helper on each machine. */
    check("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_LOCALID=0 PMI_RANK=3 PMI_SIZE=4 "
          "MPI_LOCALRANKID=3 MASTER_ADDR=localhost",
          3, 4, 3, "localhost:29500");
    check("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 PMI_RANK=6 PMI_SIZE=8 MPI_LOCALRANKID=2", 6, 8, 2,
          "");
    /* srun --mpi=pmi2 sets PMI's variables itself. */
    check("SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 PMI_RANK=5 PMI_SIZE=8 "
          "SLURM_STEP_NODELIST=n[1-2].invalid",
          5, 8, 1, "n1.invalid:20000");
    check("PMI_RANK=1 PMI_SIZE=2", 1, 2, 0, "");
}

static void a_job_systems_variables_do_not_hide_the_launcher(void **state)
{
    (void)state;
    check("RANK=0 WORLD_SIZE=1 LOCAL_RANK=0 OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4", 2, 4, 0,
          "");
    check("RANK=0 WORLD_SIZE=1 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=1", 1, 2, 1, "");
    check("RANK=1 WORLD_SIZE=2 PMI_RANK=9 PMI_SIZE=16 MPI_LOCALRANKID=1", 9, 16, 1, "");
    check("RANK=3 WORLD_SIZE=4 SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=1", 3, 4, 1, "");
    /* Four runs of one rank each. */
    check("RANK=0 WORLD_SIZE=1 LOCAL_RANK=0 TORCHELASTIC_RUN_ID=none SLURM_PROCID=3 "
          "SLURM_STEP_NUM_TASKS=4",
          0, 1, 0, "");
}

/* The count of ranks that a program sees below Slurm's task 0, which reads from `input`. */
static int count_below_task(int input)
{
    int kept = dup(STDIN_FILENO), status = 0;
    char settings[128];
    (void)snprintf(settings, sizeof settings,
                   "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=7 SLURM_TASK_PID=%d",
                   (int)getpid());
    dup2(input, STDIN_FILENO);
    pid_t program = fork();
    if (program == 0)
        _exit(read_from(settings).rank_count);
    waitpid(program, &status, 0);
    int own_count = read_from(settings).rank_count;
    dup2(kept, STDIN_FILENO);
    close(kept);
    assert_int_equal(own_count, 4); /* the task itself is always a rank */
    return WEXITSTATUS(status);
}

static void a_shell_from_srun_is_no_rank(void **state)
{
    (void)state;
    check("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=7", 0, 1, 0, "");
    check("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=7 PMI_RANK=0 PMI_SIZE=4", 0, 1, 0,
          "");
    check("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=7 PMI_RANK=1 PMI_SIZE=2 "
          "MPI_LOCALRANKID=1",
          1, 2, 1, "");
    int ends[2], terminal[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(openpty(&terminal[0], &terminal[1], NULL, NULL, NULL), 0);
    assert_int_equal(count_below_task(terminal[1]), 1);
    assert_int_equal(count_below_task(ends[0]), 4);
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
        cmocka_unit_test(mpich_inside_slurm_counts_its_own_ranks),
        cmocka_unit_test(a_job_systems_variables_do_not_hide_the_launcher),
        cmocka_unit_test(a_shell_from_srun_is_no_rank),
        cmocka_unit_test(nonsense_is_named),
        cmocka_unit_test(cpu_ranks_need_open_mpi),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
