/* Reads /proc and the control group's limits. */
#include "device/cpu/processor.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "core/map.h"
#include "device/parallel.h"

enum { MOST_THREADS = 1024 };

/* The start of a file; empty if it cannot be read. */
typedef struct {
    char text[8192];
} file_start;

static void read_start(const char *path, file_start *out)
{
    size_t length = 0;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    for (ssize_t count = 1; file >= 0 && count > 0; length += count > 0 ? (size_t)count : 0)
        count = read(file, out->text + length, sizeof out->text - 1 - length);
    out->text[length] = '\0';
    if (file >= 0)
        close(file);
}

/* What follows `name` on the first line that starts with it; empty if none does. */
static const char *field(const file_start *file, const char *name)
{
    for (const char *line = file->text; *line; line += *line == '\n') {
        if (strncmp(line, name, strlen(name)) == 0)
            return line + strlen(name) + strspn(line + strlen(name), "\t: ");
        line += strcspn(line, "\n");
    }
    return "";
}

static long long read_number(const char *path, const char *name)
{
    file_start file;
    read_start(path, &file);
    return strtoll(field(&file, name), NULL, 10);
}

/* A container may see every processor and still be allowed the time of only a few. */
static int usable_processors(void)
{
    file_start limit;
    read_start("/sys/fs/cgroup/cpu.max", &limit);
    char *rest;
    long long quota = strtoll(limit.text, &rest, 10), period = strtoll(rest, NULL, 10);
    long long allowed = quota > 0 && period > 0 ? (quota + period - 1) / period : MOST_THREADS;
    return processor_count() < allowed ? processor_count() : (int)allowed;
}

static bool choose_threads(int *threads, error_slot *error)
{
    const char *own = getenv("REEL_THREADS"), *common = getenv("OMP_NUM_THREADS");
    bool is_own = own && own[0];
    const char *given = is_own ? own : common ? common : "";
    char *end;
    long count = strtol(given, &end, 10);
    bool valid = count >= 1 && count <= MOST_THREADS;
    if (is_own && (!valid || *end))
        return error_set(error, REEL_INVALID, "REEL_THREADS is \"%.32s\"; it must be from 1 to %d",
                         own, MOST_THREADS);
    *threads = valid ? (int)count : usable_processors();
    return true;
}

static int widest_vector_bytes(void)
{
#if defined(__x86_64__)
    return __builtin_cpu_supports("avx512f") ? 64 : __builtin_cpu_supports("avx") ? 32 : 16;
#else
    return 16;
#endif
}

bool processor_describe(processor *out, error_slot *error)
{
    static const char *const telling[] = {"model name", "flags", "Features", "CPU part"};
    file_start info;
    read_start("/proc/cpuinfo", &info);
    long cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    *out = (processor){.vector_bytes = widest_vector_bytes(),
                       .cache_bytes = cache_bytes > 0 ? (size_t)cache_bytes : 1 << 19};
    out->identity = (uint64_t)out->vector_bytes;
    for (int i = 0; i < COUNT_OF(telling); i++) {
        const char *value = field(&info, telling[i]);
        out->identity = hash_bytes(out->identity, value, strcspn(value, "\n"));
    }
    const char *model = field(&info, "model name");
    model = model[0] ? model : "CPU";
    (void)snprintf(out->model, sizeof out->model, "%.*s", (int)strcspn(model, "\n"), model);
    return choose_threads(&out->threads, error);
}

size_t host_total_bytes(void)
{
    struct sysinfo system;
    if (sysinfo(&system) != 0)
        return SIZE_MAX;
    size_t total = (system.totalram + system.totalswap) * system.mem_unit;
    long long limit = read_number("/sys/fs/cgroup/memory.max", "");
    return limit > 0 && (size_t)limit < total ? (size_t)limit : total;
}

size_t host_free_bytes(void)
{
    long long available = read_number("/proc/meminfo", "MemAvailable") * 1024;
    long long limit = read_number("/sys/fs/cgroup/memory.max", "");
    long long allowed = limit - read_number("/sys/fs/cgroup/memory.stat", "anon ");
    if (limit > 0 && allowed < available)
        return allowed > 0 ? (size_t)allowed : 0;
    return available > 0 ? (size_t)available : host_total_bytes();
}
