/* Catches interrupts, and starts and watches local ranks. */
#include "apps/nanogpt/train/processes.h"

#include "core/clock.h"
#include "dist/launcher.h"

#include <errno.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define GRACE_SECONDS 5.0 /* for the other ranks to notice a failure and say what they awaited */

static volatile sig_atomic_t interrupted_at; /* in seconds, never 0 */
static volatile sig_atomic_t pipe_closed;

static void note_interrupt(int number)
{
    if (number == SIGPIPE) {
        pipe_closed = true;
        return;
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    sig_atomic_t second = (sig_atomic_t)(now.tv_sec + 1);
    /* Launchers deliver one Ctrl-C twice, so only a later one counts as the second. */
    if (number == SIGINT && interrupted_at && second > interrupted_at + 1) {
        signal(SIGINT, SIG_DFL);
        raise(SIGINT);
    }
    if (!interrupted_at)
        interrupted_at = second;
}

/* A closed pipe waits for a save too: Ctrl-C also ends a `tee` that reads the log. */
void catch_closed_pipe(void)
{
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = note_interrupt, .sa_flags = SA_RESTART},
              NULL);
}

void catch_interrupts(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESTART};
    for (int i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction before;
        sigaction(numbers[i], &action, &before);
        if (numbers[i] == SIGHUP && before.sa_handler == SIG_IGN) /* as nohup asks */
            sigaction(SIGHUP, &before, NULL);
    }
}

bool is_interrupted(void)
{
    return interrupted_at || pipe_closed;
}

bool only_a_pipe_closed(void)
{
    return pipe_closed && !interrupted_at;
}

bool is_one_of_several_ranks(void)
{
    launcher found;
    error_slot ignored = {0}; /* opening the context gives the same error */
    return !launcher_read(&found, &ignored) || found.rank_count > 1;
}

/* A port that is free now, so that two runs on one machine do not meet each other; 0 if none. */
static int free_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0)
        return 0;
    bool bound = bind(listener, (struct sockaddr *)&address, size) == 0 &&
                 getsockname(listener, (struct sockaddr *)&address, &size) == 0;
    close(listener);
    return bound ? ntohs(address.sin_port) : 0;
}

static pid_t start_rank(pool *memory, char *const *command_line, int rank)
{
    setenv("RANK", pool_format(memory, "%d", rank), 1);
    setenv("LOCAL_RANK", pool_format(memory, "%d", rank), 1);
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        execv("/proc/self/exe", command_line);
        _exit(EXIT_FAILURE);
    }
    return child;
}

static void signal_ranks(const pid_t *children, int count, int number)
{
    for (int rank = 0; rank < count; rank++)
        if (children[rank] > 0)
            kill(children[rank], number);
}

/* Returns how many still run. */
static int reap(pid_t *children, int count, bool *failed, error_slot *error)
{
    int running = 0;
    for (int rank = 0; rank < count; rank++) {
        int status = 0;
        if (children[rank] > 0 && waitpid(children[rank], &status, WNOHANG) != 0)
            children[rank] = 0;
        if (WIFSIGNALED(status) && !*failed)
            refuse(error, "rank %d was ended by a signal: %s", rank, strsignal(WTERMSIG(status)));
        *failed |= status != 0;
        running += children[rank] > 0;
    }
    return running;
}

bool launch_ranks(pool *memory, char *const *command_line, int count)
{
    int port = free_port();
    if (!port)
        return refuse(memory->error, "cannot find a free port for the ranks to meet on: %s",
                      strerror(errno));
    setenv("WORLD_SIZE", pool_format(memory, "%d", count), 1);
    setenv("LOCAL_WORLD_SIZE", pool_format(memory, "%d", count), 1);
    setenv("MASTER_ADDR", "127.0.0.1", 1);
    setenv("MASTER_PORT", pool_format(memory, "%d", port), 1);
    pid_t *children = POOL_NEW(memory, pid_t, (size_t)count);
    bool failed = false;
    for (int rank = 0; rank < count && !failed; rank++) {
        children[rank] = start_rank(memory, command_line, rank);
        failed = children[rank] < 0 &&
                 !refuse(memory->error, "cannot start rank %d: %s", rank, strerror(errno));
    }
    catch_interrupts();
    for (double last_well = clock_seconds(); reap(children, count, &failed, memory->error) > 0;) {
        if (!failed)
            last_well = clock_seconds();
        if (clock_seconds() - last_well > GRACE_SECONDS)
            signal_ranks(children, count, SIGKILL);
        else if (is_interrupted())
            signal_ranks(children, count, SIGTERM);
        nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
    }
    return !failed;
}
