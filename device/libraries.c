/* The search for a library, through the places where installers put them. */
#include "device/libraries.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "core/arena.h"

const library_description nccl_description = {
    .title = "NCCL",
    .variable = "REEL_NCCL",
    .files = {"libnccl.so.2"},
    .package = "nccl",
    .remedy = "ranks on GPUs need NCCL 2.14 or later: install libnccl2"};

/* A pattern of folders, below the one that a variable names. */
typedef struct {
    const char *variable, *folders;
    bool pip; /* the folders hold Python packages */
} place;

static const place places[] = {
    {"CUDA_HOME", "/lib64", false},
    {"CUDA_PATH", "/lib64", false},
    {"CONDA_PREFIX", "/lib", false},
    {"VIRTUAL_ENV", "/lib/python3*/site-packages", true},
    {"CONDA_PREFIX", "/lib/python3*/site-packages", true},
    {NULL, "/usr/local/cuda/lib64", false},
    {NULL, "/usr/local/cuda-*/lib64", false},
    {NULL, "/opt/cuda/lib64", false},
    {"HOME", "/.local/lib/python3*/site-packages", true},
    {NULL, "/usr/local/lib/python3*/*-packages", true},
};

typedef struct {
    library *out;
    const library_symbol *symbols;
    void *table;
    char refusal[512]; /* why the first file that was there could not be used */
} search;

/* The program itself comes first, and only a dynamic one names a loader. */
static int names_a_loader(struct dl_phdr_info *program, size_t bytes, void *named)
{
    (void)bytes;
    for (int i = 0; i < program->dlpi_phnum; i++)
        *(bool *)named |= program->dlpi_phdr[i].p_type == PT_INTERP;
    return 1;
}

bool can_load_code(void)
{
    bool named = false;
    dl_iterate_phdr(names_a_loader, &named);
    return named;
}

bool refuse_loading_code(error_slot *error)
{
    return error_set(error, REEL_UNSUPPORTED,
                     "a statically linked program cannot load kernels or libraries; link it "
                     "without -static, which libreel.a does not need");
}

static bool refuse(search *state)
{
    const char *reason = dlerror();
    if (!state->refusal[0] && reason)
        (void)snprintf(state->refusal, sizeof state->refusal, "%s", reason);
    return false;
}

static bool try_file(search *state, const char *path)
{
    void *handle = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (!handle)
        return strchr(path, '/') ? refuse(state) : false;
    for (const library_symbol *symbol = state->symbols; symbol->name; symbol++) {
        void *address = dlsym(handle, symbol->name);
        if (!address)
            return refuse(state);
        memcpy((char *)state->table + symbol->offset, (void *)&address, sizeof address);
    }
    struct link_map *loaded = NULL;
    if (dlinfo(handle, RTLD_DI_LINKMAP, (void *)&loaded) == 0)
        path = loaded->l_name;
    (void)snprintf(state->out->path, sizeof state->out->path, "%s", path);
    state->out->handle = handle;
    return true;
}

/* Matches `pattern` below `root`, whose own characters stand for themselves. */
static bool find_below(const char *root, size_t root_length, const char *pattern, glob_t *found)
{
    char whole[2 * PATH_MAX];
    size_t length = 0;
    if (2 * root_length + strlen(pattern) >= sizeof whole)
        return false;
    for (size_t i = 0; i < root_length; i++) {
        if (strchr("*?[\\", root[i]))
            whole[length++] = '\\';
        whole[length++] = root[i];
    }
    memcpy(whole + length, pattern, strlen(pattern) + 1);
    if (glob(whole, 0, NULL, found) == 0)
        return true;
    globfree(found);
    return false;
}

static bool try_folders(search *state, const char *root, const char *folders, const char *file)
{
    char pattern[512];
    glob_t found;
    (void)snprintf(pattern, sizeof pattern, "%s/%s", folders, file);
    if (!find_below(root, strlen(root), pattern, &found))
        return false;
    bool opened = false;
    for (size_t i = found.gl_pathc; i-- > 0 && !opened;) /* later names are later versions */
        opened = try_file(state, found.gl_pathv[i]);
    globfree(&found);
    return opened;
}

static bool try_place(search *state, const place *where, const char *package, const char *file)
{
    const char *root = where->variable ? getenv(where->variable) : "";
    if (!root || (where->variable && root[0] != '/'))
        return false;
    if (!where->pip)
        return try_folders(state, root, where->folders, file);
    /* From CUDA 13 on, most packages share one folder. */
    const char *packages[] = {package, "cu[0-9]*"};
    for (int i = 0; i < COUNT_OF(packages); i++) {
        char folders[256];
        (void)snprintf(folders, sizeof folders, "%s/nvidia/%s/lib", where->folders, packages[i]);
        if (try_folders(state, root, folders, file))
            return true;
    }
    return false;
}

static bool try_everywhere(search *state, const library_description *wanted)
{
    for (int i = 0; i < COUNT_OF(wanted->files) && wanted->files[i]; i++) {
        if (try_file(state, wanted->files[i]))
            return true;
        for (int j = 0; j < COUNT_OF(places); j++) {
            if (try_place(state, &places[j], wanted->package, wanted->files[i]))
                return true;
        }
    }
    return false;
}

static bool try_override(search *state, const library_description *wanted, const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode))
        return try_file(state, path);
    for (int i = 0; i < COUNT_OF(wanted->files) && wanted->files[i]; i++) {
        if (try_folders(state, path, "", wanted->files[i]))
            return true;
    }
    return false;
}

bool library_open(library *out, const library_description *wanted, const library_symbol *symbols,
                  void *table, error_slot *error)
{
    search state = {.out = out, .symbols = symbols, .table = table};
    const char *chosen = getenv(wanted->variable);
    out->handle = NULL;
    if (!can_load_code())
        return refuse_loading_code(error);
    if (chosen && strcmp(chosen, "none") == 0)
        return error_set(error, REEL_UNSUPPORTED, "%s is turned off by %s=none", wanted->title,
                         wanted->variable);
    if (chosen && chosen[0])
        return try_override(&state, wanted, chosen) ||
               error_set(error, REEL_UNSUPPORTED, "%s=%s holds no usable %s: %s", wanted->variable,
                         chosen, wanted->title, state.refusal[0] ? state.refusal : "no such file");
    if (try_everywhere(&state, wanted))
        return true;
    return error_set(error, REEL_UNSUPPORTED, "%s was not found (%s); %s, or set %s to its path",
                     wanted->title, state.refusal[0] ? state.refusal : wanted->files[0],
                     wanted->remedy, wanted->variable);
}

void library_open_beside(const library *opened, const char *pattern)
{
    const char *slash = strrchr(opened->path, '/');
    glob_t found;
    if (!slash || !find_below(opened->path, (size_t)(slash + 1 - opened->path), pattern, &found))
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        (void)dlopen(found.gl_pathv[i], RTLD_LAZY | RTLD_LOCAL);
    globfree(&found);
}
