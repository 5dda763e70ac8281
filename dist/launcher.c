/* Reads the launchers' environment variables. */
#include "dist/launcher.h"

#include "core/arena.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_PORT = 29500, DEFAULT_TIMEOUT_SECONDS = 600 };

typedef struct {
    const char *name, *rank, *rank_count, *local_rank;
    bool needs_local_rank;
} convention;

/* Launchers nest, as when srun starts a torchrun or MPICH's helpers on each machine; the innermost
 * comes first. Job systems and srun itself also set some of the others' variables, but never the
 * local rank, so without that they count for less. */
static const convention conventions[] = {
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", true},
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", false},
    {"mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", true},
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", false},
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", false},
    {"mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", false},
};

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

/* Leaves `out` as it is if the variable is not set. */
static bool read_number(const char *name, int least, int most, int *out, error_slot *error)
{
    const char *value = setting(name);
    char *end = NULL;
    if (!value)
        return true;
    long number = strtol(value, &end, 10);
    if (*end || number < least || number > most)
        return error_set(error, REEL_INVALID, "%s is \"%.64s\", but must be a number from %d to %d",
                         name, value, least, most);
    *out = (int)number;
    return true;
}

/* The first of "rack[2-3]n[07,09],other" is "rack2n07". */
static void first_host(const char *list, char *host, size_t room)
{
    size_t length = 0;
    bool in_brackets = false;
    for (; *list && length + 1 < room && (in_brackets || *list != ','); list++) {
        if (in_brackets && (*list == ',' || *list == '-'))
            list += strcspn(list, "]") - 1;
        else if (*list == '[' || *list == ']')
            in_brackets = *list == '[';
        else
            host[length++] = *list;
    }
    host[length] = '\0';
}

/* Steps that share a machine must not share a port. */
static int port_of_slurm_step(void)
{
    const char *job = setting("SLURM_JOB_ID"), *step = setting("SLURM_STEP_ID");
    unsigned long mixed =
        strtoul(job ? job : "", NULL, 10) * 37 + strtoul(step ? step : "", NULL, 10);
    return 20000 + (int)(mixed % 9000);
}

static bool is_set_to(const char *name, const char *value)
{
    return value && setting(name) && strcmp(setting(name), value) == 0;
}

static const char *text_of(const char *name)
{
    return setting(name) ? setting(name) : "";
}

static bool read_address(launcher *out, error_slot *error)
{
    const char *master = setting("MASTER_ADDR"), *nodes = setting("SLURM_STEP_NODELIST");
    bool by_srun = strcmp(out->name, "srun") == 0;
    out->port = DEFAULT_PORT;
    if (master) {
        (void)snprintf(out->host, sizeof out->host, "%s", master);
    } else if (nodes && by_srun) {
        first_host(nodes, out->host, sizeof out->host);
        out->port = port_of_slurm_step();
    }
    out->has_store = is_set_to("TORCHELASTIC_USE_AGENT_STORE", "True");
    (void)snprintf(out->job, sizeof out->job, "%.100s.%.20s",
                   text_of(by_srun ? "SLURM_JOB_ID" : "TORCHELASTIC_RUN_ID"),
                   by_srun ? text_of("SLURM_STEP_ID") : "");
    return read_number("MASTER_PORT", 1, UINT16_MAX, &out->port, error);
}

/* `srun --pty bash` gives task 0 a terminal, and the other tasks' shells end at once. A further
 * srun from that shell inherits SLURM_PTY_PORT, but its tasks read from no terminal. */
static bool is_in_slurm_shell(void)
{
    if (!setting("SLURM_PTY_PORT") || !is_set_to("SLURM_PROCID", "0"))
        return false;
    const char *given = setting("SLURM_TASK_PID");
    long task = strtol(given ? given : "", NULL, 10);
    char link[64], input[64] = "";
    (void)snprintf(link, sizeof link, "/proc/%ld/fd/0", task);
    return task != getpid() && (readlink(link, input, sizeof input - 1) < 0 ||
                                strncmp(input, "/dev/pts/", strlen("/dev/pts/")) == 0);
}

static bool applies(const convention *each)
{
    if (!setting(each->rank) || !setting(each->rank_count) ||
        (each->needs_local_rank && !setting(each->local_rank)))
        return false;
    /* Containers set WORLD_SIZE=1 for whatever will run in them. Only torchrun's own word hides an
     * outer launcher. */
    if (strcmp(each->name, "torchrun") == 0)
        return !is_set_to(each->rank_count, "1") || setting("TORCHELASTIC_RUN_ID") ||
               !is_set_to(each->rank, "0");
    bool from_slurm = strcmp(each->name, "srun") == 0 ||
                      (strcmp(each->name, "mpiexec") == 0 && !each->needs_local_rank);
    return !from_slurm || !is_in_slurm_shell();
}

/* A script may pass an outer launcher's rank on under other names, and forget the local rank. */
static const char *local_rank_variable(const convention *chosen)
{
    for (const convention *each = chosen; each < conventions + COUNT_OF(conventions); each++)
        if (setting(each->local_rank) && is_set_to(each->rank, setting(chosen->rank)) &&
            is_set_to(each->rank_count, setting(chosen->rank_count)))
            return each->local_rank;
    return chosen->local_rank;
}

bool launcher_read(launcher *out, error_slot *error)
{
    *out = (launcher){.rank_count = 1};
    const convention *found = conventions;
    while (found < conventions + COUNT_OF(conventions) && !applies(found))
        found++;
    if (found == conventions + COUNT_OF(conventions))
        return true;
    out->name = found->name;
    int seconds = DEFAULT_TIMEOUT_SECONDS;
    bool read =
        read_number(found->rank_count, 1, MOST_RANKS, &out->rank_count, error) &&
        read_number(found->rank, 0, out->rank_count - 1, &out->rank, error) &&
        read_number(local_rank_variable(found), 0, out->rank_count - 1, &out->local_rank, error) &&
        read_number("REEL_RANK_TIMEOUT", 1, INT32_MAX, &seconds, error);
    out->timeout_seconds = seconds;
    return read && read_address(out, error);
}
