/* Runs the C compiler directly, never through a shell, on files in a private folder. */
#include "device/cpu/compiler.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/map.h"
#include "device/files.h"
#include "device/kernels.h"
#include "device/libraries.h"

/* Nothing here may change a value: no fast-math, and no contraction. */
static const char *const options[] = {
    "-std=gnu11",
    "-O3",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
    "-fno-semantic-interposition",
    "-fopenmp-simd",
    "-fPIC",
    "-shared",
    "-pipe",
    "-w",
};

static void choose_instructions(c_compiler *out, const cpu_level *level, bool tuned_here)
{
    bool x86 = (level ? level : cpu_level_here())->x86;
    (void)snprintf(out->machine[0], sizeof out->machine[0], "-m%s=%s",
                   x86 || level ? "arch" : "cpu", level ? level->name : "native");
    (void)snprintf(out->machine[1], sizeof out->machine[1], "-mtune=%s",
                   tuned_here ? "native" : "generic");
    out->wide_vectors = x86;
}

static bool try_program(c_compiler *out, int folder_length, const char *folder, const char *name)
{
    struct stat status;
    int length = snprintf(out->path, sizeof out->path, "%.*s%s%s", folder_length, folder,
                          folder_length ? "/" : "", name);
    if (length >= (int)sizeof out->path || stat(out->path, &status) != 0 ||
        !S_ISREG(status.st_mode) || access(out->path, X_OK) != 0) {
        out->path[0] = '\0';
        return false;
    }
    int64_t version[] = {status.st_size, status.st_mtime};
    out->identity = hash_bytes(hash_bytes(0, out->path, (size_t)length), version, sizeof version);
    for (int i = 0; i < COUNT_OF(options); i++)
        out->identity = hash_bytes(out->identity, options[i], strlen(options[i]));
    for (int i = 0; i < COUNT_OF(out->machine); i++)
        out->identity = hash_bytes(out->identity, out->machine[i], strlen(out->machine[i]));
    return true;
}

static bool find_program(c_compiler *out, const char *name)
{
    if (strchr(name, '/'))
        return try_program(out, 0, "", name);
    const char *folders = getenv("PATH");
    for (const char *next = folders ? folders : "/usr/bin:/bin"; *next; next += *next == ':') {
        int length = (int)strcspn(next, ":");
        if (next[0] == '/' && try_program(out, length, next, name))
            return true;
        next += length;
    }
    return false;
}

void c_compiler_find(c_compiler *out)
{
    c_compiler_find_for(out, NULL, true);
}

void c_compiler_find_for(c_compiler *out, const cpu_level *level, bool tuned_here)
{
    choose_instructions(out, level, tuned_here);
    const char *chosen = getenv("REEL_CC");
    out->path[0] = '\0';
    if (!can_load_code())
        return;
    if (chosen && chosen[0])
        find_program(out, chosen);
    else if (!find_program(out, "cc") && !find_program(out, "gcc"))
        find_program(out, "clang");
}

bool c_compiler_absent(error_slot *error)
{
    const char *chosen = getenv("REEL_CC");
    if (!can_load_code())
        return refuse_loading_code(error);
    return error_set(error, REEL_UNSUPPORTED, "no C compiler was found; %s",
                     chosen && chosen[0]
                         ? "REEL_CC names no program: give one, without options, or unset it"
                         : "install gcc or clang, or name one in REEL_CC");
}

/* The compiler's own temporary files go where ours are, so that nothing else is left of a kill. */
static char **environment_in(const scratch_folder *folder, arena *memory)
{
    LIST(char *) variables = {0};
    LIST_PUSH(memory, variables, arena_printf(memory, "TMPDIR=%s", folder->path));
    for (char **each = environ; each && *each; each++)
        if (strncmp(*each, "TMPDIR=", strlen("TMPDIR=")) != 0)
            LIST_PUSH(memory, variables, *each);
    LIST_PUSH(memory, variables, NULL);
    return error_ok(memory->error) ? variables.items : NULL;
}

/* Returns 0 or an errno. The program's exit status is not asked for: a host that ignores SIGCHLD
 * would hide it, and the output file tells as much. */
static int run(const char *const *arguments, char **environment, const char *log_path)
{
    posix_spawn_file_actions_t actions;
    int failure = posix_spawn_file_actions_init(&actions);
    if (failure)
        return failure;
    pid_t child = 0;
    failure = posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log_path,
                                               O_WRONLY | O_CREAT, 0600);
    if (!failure)
        failure = posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    if (!failure)
        failure = posix_spawn(&child, arguments[0], &actions, NULL, (char *const *)arguments,
                              environment);
    posix_spawn_file_actions_destroy(&actions);
    if (failure)
        return failure;
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return WIFSIGNALED(status) ? EINTR : 0;
}

static bool build_in(const scratch_folder *folder, const c_compiler *compiler, const char *source,
                     text *binary)
{
    error_slot *error = binary->memory->error;
    if (!file_create(folder->descriptor, "kernels.c", source, strlen(source)))
        return error_set(error, REEL_FILE_ERROR, "cannot write in %s: %s; set TMPDIR", folder->path,
                         strerror(errno));
    scratch_path input = scratch_file(folder, "kernels.c");
    scratch_path output = scratch_file(folder, "kernels.so");
    const char *const files[] = {compiler->machine[0],
                                 compiler->machine[1],
                                 input.text,
                                 "-o",
                                 output.text,
                                 "-lm",
                                 "-Wl,-z,defs",
                                 compiler->wide_vectors ? "-mprefer-vector-width=512" : NULL,
                                 NULL};
    const char *arguments[1 + COUNT_OF(options) + COUNT_OF(files)] = {compiler->path};
    memcpy((void *)(arguments + 1), (const void *)options, sizeof options);
    memcpy((void *)(arguments + 1 + COUNT_OF(options)), (const void *)files, sizeof files);

    char **environment = environment_in(folder, binary->memory);
    if (!environment)
        return false;
    int failure = run(arguments, environment, scratch_file(folder, "log").text);
    if (failure)
        return error_set(error, REEL_UNSUPPORTED, "cannot run the C compiler %s: %s",
                         compiler->path, strerror(failure));
    if (file_read(folder->descriptor, "kernels.so", binary))
        return true;
    text log = {.memory = binary->memory};
    file_read(folder->descriptor, "log", &log);
    return kernels_refused(error, compiler->path, text_string(&log));
}

bool c_compiler_build(const c_compiler *compiler, const char *source, text *binary)
{
    if (!compiler->path[0])
        return c_compiler_absent(binary->memory->error);
    scratch_folder folder;
    if (!scratch_open(&folder, binary->memory->error))
        return false;
    bool built = build_in(&folder, compiler, source, binary);
    scratch_remove(&folder);
    return built;
}

/* The loader gets a private copy of the checked bytes, so nothing that happens to the cache later
 * can reach running code. It tells objects apart by path, hence the hash in the name. */
void *shared_object_load(const void *binary, size_t bytes, error_slot *error)
{
    scratch_folder folder;
    if (!(can_load_code() || refuse_loading_code(error)) || !scratch_open(&folder, error))
        return NULL;
    char name[32];
    (void)snprintf(name, sizeof name, "%016" PRIx64 ".so", hash_bytes(0, binary, bytes));
    void *handle = NULL;
    if (!file_create(folder.descriptor, name, binary, bytes))
        error_set(error, REEL_FILE_ERROR, "cannot write in %s: %s; set TMPDIR", folder.path,
                  strerror(errno));
    else if (!(handle = dlopen(scratch_file(&folder, name).text, RTLD_NOW | RTLD_LOCAL)))
        error_set(error, REEL_UNSUPPORTED, "cannot load compiled kernels: %s", dlerror());
    scratch_remove(&folder);
    return handle;
}
