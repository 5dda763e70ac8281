/* Starts ranks. */
#include "tests/dist/job.h"

#include "core/clock.h"
#include "dist/launcher.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NOT_FOUND = 127 };

/* Open MPI leaves memory behind when it ends. */
#define SETTINGS                                                                                   \
    "export OMP_NUM_THREADS=1 ASAN_OPTIONS=detect_leaks=0 NCCL_SOCKET_IFNAME=lo "                  \
    "NCCL_IB_DISABLE=1 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 "                 \
    "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo "                     \
    "OMPI_MCA_mpi_yield_when_idle=1 REEL_THREADS=1 "                                               \
    "OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_odls_base_sigkill_timeout=0; "

static int next_port(void)
{
    static int used;
    return 20000 + (int)(getpid() % 500) * 20 + 2 * (used++ % 10);
}

static void run_shell(const char *launch, job_result *result)
{
    char command[2048];
    (void)snprintf(command, sizeof command,
                   SETTINGS "program=$(realpath /proc/%d/exe); { %s; } 2>&1", (int)getpid(),
                   launch);
    double began = clock_seconds();
    FILE *pipe = popen(command, "r"); // NOLINT(cert-env33-c): the test's own text
    assert_non_null(pipe);
    result->output[fread(result->output, 1, sizeof result->output - 1, pipe)] = '\0';
    int status = pclose(pipe);
    result->status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    result->seconds = clock_seconds() - began;
}

void job_run(int ranks, const char *argument, job_result *result)
{
    const char *chosen = getenv("REEL_TEST_LAUNCHER");
    char launch[512];
    if (chosen && strcmp(chosen, "torchrun") == 0)
        (void)snprintf(launch, sizeof launch,
                       "timeout 300 torchrun --no-python --master-addr 127.0.0.1 --master-port %d "
                       "--nproc-per-node %d \"$program\" %s",
                       next_port(), ranks, argument);
    else
        (void)snprintf(launch, sizeof launch,
                       "timeout 300 mpirun --oversubscribe --bind-to none -np %d \"$program\" %s",
                       ranks, argument);
    run_shell(launch, result);
    if (result->status == NOT_FOUND && strstr(result->output, "timeout: "))
        skip_for_lack_of("a launcher");
}

void assert_ranks_pass(int ranks, const char *argument)
{
    static job_result result;
    job_run(ranks, argument, &result);
    if (result.status != 0)
        (void)fputs(result.output, stderr);
    assert_int_equal(result.status, 0);
    assert_contains(result.output, "PASSED");
}

void job_run_bare(int ranks, int started, const char *argument, job_result *result)
{
    skip_without_gpu();
    char launch[512];
    (void)snprintf(launch, sizeof launch,
                   "export WORLD_SIZE=%d MASTER_ADDR=127.0.0.1 MASTER_PORT=%d; "
                   "for rank in $(seq %d); do RANK=$rank timeout 60 \"$program\" %s & done; "
                   "RANK=0 timeout 60 \"$program\" %s",
                   ranks, next_port(), started - 1, argument, argument);
    run_shell(launch, result);
}

int job_enter(void)
{
    launcher started;
    char host[32];
    launcher_read(&started, &(error_slot){0});
    (void)snprintf(host, sizeof host, "rank%d", started.rank);
    setenv("NCCL_HOSTID", host, 1);
    return started.rank;
}

int job_rank_count(void)
{
    launcher started;
    launcher_read(&started, &(error_slot){0});
    return started.rank_count;
}
