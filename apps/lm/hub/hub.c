/* The Hugging Face cache, in the layout that its own clients share. In models--OWNER--NAME,
 * snapshots/COMMIT/FILE links to ../../blobs/ETAG, .no_exist/COMMIT/FILE marks a file that the
 * commit lacks, and refs/main names a commit. */
#include "apps/lm/hub/hub.h"

#include "apps/common/files.h"
#include "apps/lm/hub/download.h"
#include "apps/lm/hub/environment.h"
#include "formats/atomic_file.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

static bool is_plain_name(const char *name, size_t length)
{
    return length > 0 && length <= 96 && name[0] != '.' && strspn(name, NAME_CHARACTERS) >= length;
}

/* Whether a name that a server or a file gave may become part of a path or a URL. */
static bool is_file_name(const char *name)
{
    return is_plain_name(name, strlen(name));
}

struct hub_model {
    pool *memory;
    const char *name;       /* as it was given */
    const char *repository; /* OWNER/NAME; NULL for a folder */
    /* In the cache. Other clients keep a model under whichever name they were given. */
    const char *folders[2];
    const char *commit; /* whose files are read; NULL while none is known */
    bool pinned;        /* the hub named that commit */
    const char *why_offline;
};

static const char *owner_of(const char *name)
{
    static const char *const owners[][2] = {{"gpt2", "openai-community"},
                                            {"gpt2-medium", "openai-community"},
                                            {"gpt2-large", "openai-community"},
                                            {"gpt2-xl", "openai-community"},
                                            {"distilgpt2", "distilbert"}};
    for (int i = 0; i < COUNT_OF(owners); i++)
        if (strcmp(name, owners[i][0]) == 0)
            return owners[i][1];
    return NULL;
}

static const char *without_usual_owner(const char *name)
{
    size_t length = strcspn(name, "/");
    const char *owner = name[length] ? owner_of(name + length + 1) : NULL;
    return owner && strlen(owner) == length && strncmp(name, owner, length) == 0 ? name + length + 1
                                                                                 : name;
}

bool hub_is_short_name(const char *name)
{
    return owner_of(name) != NULL;
}

bool hub_is_openai(const char *name)
{
    const char *owner = owner_of(without_usual_owner(name));
    return owner && strcmp(owner, "openai-community") == 0;
}

bool hub_is_name(const char *name)
{
    const char *slash = strchr(name, '/');
    return hub_is_short_name(name) ||
           (slash && is_plain_name(name, (size_t)(slash - name)) && is_file_name(slash + 1));
}

/* A folder that happens to be called gpt2, such as an out_dir, does not hide the model. */
static bool is_local(pool *memory, const char *name)
{
    if (hub_is_short_name(name))
        return path_exists(path_join(memory, name, "config.json"));
    return !hub_is_name(name) || path_is_folder(name);
}

static const char *repository_folder(pool *memory, const char *name)
{
    size_t owner = strcspn(name, "/");
    const char *flat =
        name[owner] ? pool_format(memory, "models--%.*s--%s", (int)owner, name, name + owner + 1)
                    : pool_format(memory, "models--%s", name);
    return path_join(memory, hub_cache_folder(memory), flat);
}

static const char *cached_main(pool *memory, const char *folder)
{
    const char *commit = file_first_word(memory, path_join(memory, folder, "refs/main"));
    return commit && is_file_name(commit) ? commit : NULL;
}

static download_source source_of(const hub_model *model, const char *file)
{
    pool *memory = model->memory;
    const char *path = pool_format(memory, "%s/resolve/%s/%s", model->repository,
                                   model->pinned ? model->commit : "main", file);
    return (download_source){path_join(memory, hub_endpoint(), path), hub_token(memory)};
}

/* The first commit that the hub names is the one from which every file then comes. */
static bool describe(hub_model *model, const char *file, bool patient, remote_file *remote)
{
    if (!download_describe(model->memory, source_of(model, file), patient, remote))
        return false;
    if (!model->pinned && is_file_name(remote->commit)) {
        model->commit = arena_string(&model->memory->arena, remote->commit);
        model->pinned = true;
    }
    return true;
}

hub_model *hub_open(pool *memory, const char *name)
{
    hub_model *model = POOL_NEW(memory, hub_model, 1);
    *model = (hub_model){.memory = memory, .name = name};
    if (is_local(memory, name))
        return model;
    const char *owner = owner_of(name);
    model->repository = owner ? path_join(memory, owner, name) : name;
    model->folders[0] = repository_folder(memory, model->repository);
    model->folders[1] = repository_folder(memory, without_usual_owner(name));
    for (int i = 0; i < 2 && !model->commit; i++)
        model->commit = cached_main(memory, model->folders[i]);

    remote_file remote;
    if (hub_offline_variable()) {
        model->why_offline =
            pool_format(memory, "%s forbids downloading it", hub_offline_variable());
    } else if (!describe(model, "config.json", !model->commit, &remote)) {
        if (!model->commit)
            return NULL;
        notice(memory, "%s; using the cached %s", memory->error->message, name);
        model->why_offline = "the hub does not answer";
        error_clear(memory->error);
    }
    return model;
}

const char *hub_name(const hub_model *model)
{
    return model->name;
}

bool hub_is_folder(const hub_model *model)
{
    return !model->repository;
}

/* The file's path under "snapshots" or ".no_exist", if it is there. */
static const char *in_cache(const hub_model *model, const char *part, const char *file)
{
    for (int i = 0; model->commit && i < 2; i++) {
        const char *path =
            pool_format(model->memory, "%s/%s/%s/%s", model->folders[i], part, model->commit, file);
        if (path_exists(path))
            return path;
    }
    return NULL;
}

static const char *on_this_machine(const hub_model *model, const char *file)
{
    if (model->repository)
        return in_cache(model, "snapshots", file);
    const char *path = path_join(model->memory, model->name, file);
    return path_exists(path) ? path : NULL;
}

/* refs/main moves only to a snapshot that has every file of the one before, so that whoever reads
 * the cache offline loses nothing. */
static bool update_main(const hub_model *model)
{
    pool *memory = model->memory;
    const char *folder = model->folders[0];
    const char *before = cached_main(memory, folder);
    if (before && strcmp(before, model->commit) == 0)
        return true;
    DIR *listing = before ? opendir(pool_format(memory, "%s/snapshots/%s", folder, before)) : NULL;
    bool covers = true;
    for (const struct dirent *entry; listing && covers && (entry = readdir(listing));)
        covers = in_cache(model, "snapshots", entry->d_name) ||
                 in_cache(model, ".no_exist", entry->d_name);
    if (listing)
        closedir(listing);
    return !covers || (folder_make(memory, path_join(memory, folder, "refs")) &&
                       atomic_file_replace(path_join(memory, folder, "refs/main"), model->commit,
                                           strlen(model->commit), &memory->arena));
}

/* It only saves a request, so a cache that cannot be written does without. */
static void mark_absent(const hub_model *model, const char *file)
{
    pool *memory = model->memory;
    const char *folder = pool_format(memory, "%s/.no_exist/%s", model->folders[0], model->commit);
    if (!folder_make(memory, folder) ||
        !atomic_file_replace(path_join(memory, folder, file), "", 0, &memory->arena))
        error_clear(memory->error);
}

static bool add_to_cache(hub_model *model, const char *file, const remote_file *remote)
{
    pool *memory = model->memory;
    const char *folder = model->folders[0];
    /* A plain web server names neither a commit nor a blob. */
    model->commit = model->pinned ? model->commit : "main";
    const char *blob = is_file_name(remote->etag) ? remote->etag : file;
    const char *blob_path = pool_format(memory, "%s/blobs/%s", folder, blob);
    const char *snapshot = pool_format(memory, "%s/snapshots/%s", folder, model->commit);
    if (!folder_make(memory, snapshot) ||
        !folder_make(memory, path_join(memory, folder, "blobs")) ||
        !download_file(memory, source_of(model, file), file, remote->bytes, blob_path))
        return false;
    const char *link_path = path_join(memory, snapshot, file);
    if (!path_exists(link_path)) /* but it may be a link to a blob that was deleted */
        unlink(link_path);
    if (symlink(path_join(memory, "../../blobs", blob), link_path) != 0 && errno != EEXIST &&
        rename(blob_path, link_path) != 0)
        return refuse(memory->error, "cannot write %s: %s", link_path, strerror(errno));
    return update_main(model);
}

const char *hub_find(hub_model *model, const char *file)
{
    const char *path = on_this_machine(model, file);
    if (path || !model->repository || model->why_offline || !error_ok(model->memory->error) ||
        !is_file_name(file) || in_cache(model, ".no_exist", file))
        return path;
    remote_file remote;
    if (!describe(model, file, true, &remote))
        return NULL;
    if (!remote.exists && remote.commit[0] && model->pinned)
        mark_absent(model, file);
    return remote.exists && add_to_cache(model, file, &remote) ? on_this_machine(model, file)
                                                               : NULL;
}

const char *hub_fetch(hub_model *model, const char *file)
{
    error_slot *error = model->memory->error;
    const char *path = hub_find(model, file);
    if (path)
        return path;
    if (!model->repository)
        refuse(error,
               path_is_folder(model->name) ? "the folder %s has no %s"
                                           : "there is no folder %s to hold %s",
               model->name, file);
    else if (model->why_offline)
        refuse(error, "%s of %s is not in %s, and %s", file, model->name,
               hub_cache_folder(model->memory), model->why_offline);
    else
        refuse(error, "cannot download %s: there is no such file (HTTP status 404)",
               source_of(model, file).url);
    return NULL;
}

int hub_choose(hub_model *model, const char *const *files, int count)
{
    for (int i = 0; i < count; i++)
        if (on_this_machine(model, files[i]))
            return i;
    for (int i = 0; i < count; i++)
        if (hub_find(model, files[i]))
            return i;
    return -1;
}
