/* Reads the launchers' environment variables. */
#include "dist/launcher.h"

#include "core/arena.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 1 << 20, DEFAULT_PORT = 29500, DEFAULT_TIMEOUT_SECONDS = 600 };

/* Launchers nest, as when srun starts a torchrun on each machine; the innermost comes first. */
static const struct {
    const char *name, *rank, *rank_count, *local_rank;
} launchers[] = {
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK"},
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
    {"mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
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

static bool read_address(launcher *out, error_slot *error)
{
    char host[256] = "";
    int port = DEFAULT_PORT;
    const char *given = setting("NCCL_COMM_ID"), *master = setting("MASTER_ADDR");
    const char *nodes = setting("SLURM_STEP_NODELIST");
    if (master) {
        (void)snprintf(host, sizeof host, strchr(master, ':') ? "[%s]" : "%s", master);
    } else if (nodes && strcmp(out->name, "srun") == 0) {
        first_host(nodes, host, sizeof host);
        port = port_of_slurm_step();
    }
    if (!read_number("MASTER_PORT", 1, 65534, &port, error))
        return false;
    /* torchrun's own agent listens on MASTER_PORT. */
    if (given)
        (void)snprintf(out->address, sizeof out->address, "%s", given);
    else if (host[0])
        (void)snprintf(out->address, sizeof out->address, "%s:%d", host, port + 1);
    return true;
}

bool launcher_read(launcher *out, error_slot *error)
{
    *out = (launcher){.rank_count = 1};
    int found = 0, seconds = DEFAULT_TIMEOUT_SECONDS;
    while (found < COUNT_OF(launchers) &&
           !(setting(launchers[found].rank) && setting(launchers[found].rank_count)))
        found++;
    if (found == COUNT_OF(launchers))
        return true;
    out->name = launchers[found].name;
    bool read =
        read_number(launchers[found].rank_count, 1, MOST_RANKS, &out->rank_count, error) &&
        read_number(launchers[found].rank, 0, out->rank_count - 1, &out->rank, error) &&
        read_number(launchers[found].local_rank, 0, out->rank_count - 1, &out->local_rank, error) &&
        read_number("REEL_RANK_TIMEOUT", 1, INT32_MAX, &seconds, error);
    out->timeout_seconds = seconds;
    return read && read_address(out, error);
}
