/* The Hugging Face cache, in the layout that its own clients share:
 * models--OWNER--NAME/snapshots/COMMIT/FILE links to ../../blobs/ETAG, and refs/main names the
 * commit. */
#include "apps/lm/hub/hub.h"

#include "apps/common/files.h"
#include "apps/lm/hub/download.h"
#include "formats/atomic_file.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

static bool is_plain_name(const char *name, size_t length)
{
    return length > 0 && length <= 96 && name[0] != '.' && strspn(name, NAME_CHARACTERS) >= length;
}

bool hub_is_gpt2(const char *model)
{
    static const char *const names[] = {"gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (strcmp(model, names[i]) == 0)
            return true;
    return false;
}

bool hub_is_name(const char *model)
{
    const char *slash = strchr(model, '/');
    return hub_is_gpt2(model) || (slash && is_plain_name(model, (size_t)(slash - model)) &&
                                  is_plain_name(slash + 1, strlen(slash + 1)));
}

/* A folder that happens to be called gpt2, such as an out_dir, does not hide the model. */
static bool is_local(pool *memory, const char *model)
{
    return !hub_is_name(model) ||
           (hub_is_gpt2(model) ? path_exists(path_join(memory, model, "config.json"))
                               : path_is_folder(model));
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_offline(void)
{
    static const char *const truths[] = {"1", "on", "yes", "true"};
    const char *value = variable("HF_HUB_OFFLINE");
    for (int i = 0; value && i < COUNT_OF(truths); i++)
        if (strcasecmp(value, truths[i]) == 0)
            return true;
    return false;
}

static const char *cache_folder(pool *memory)
{
    static const char *const places[][2] = {
        {"HF_HUB_CACHE", ""},
        {"HUGGINGFACE_HUB_CACHE", ""},
        {"HF_HOME", "hub"},
        {"XDG_CACHE_HOME", "huggingface/hub"},
        {"HOME", ".cache/huggingface/hub"},
    };
    for (int i = 0; i < COUNT_OF(places); i++) {
        const char *base = variable(places[i][0]);
        if (base && base[0] == '~' && base[1] == '/' && variable("HOME"))
            base = path_join(memory, variable("HOME"), base + 2);
        if (base)
            return path_join(memory, base, places[i][1]);
    }
    return ".cache/huggingface/hub";
}

static const char *repository_name(pool *memory, const char *model)
{
    return hub_is_gpt2(model) ? path_join(memory, "openai-community", model) : model;
}

static const char *repository_folder(pool *memory, const char *name)
{
    size_t owner = strcspn(name, "/");
    const char *flat =
        name[owner] ? pool_format(memory, "models--%.*s--%s", (int)owner, name, name + owner + 1)
                    : pool_format(memory, "models--%s", name);
    return path_join(memory, cache_folder(memory), flat);
}

static const char *in_snapshot(pool *memory, const char *folder, const char *commit,
                               const char *file)
{
    const char *path = pool_format(memory, "%s/snapshots/%s/%s", folder, commit, file);
    return commit[0] && commit[0] != '.' && path_exists(path) ? path : NULL;
}

/* Prefers the snapshot that refs/main names. */
static const char *find_cached(pool *memory, const char *name, const char *file)
{
    const char *folder = repository_folder(memory, name);
    char commit[128] = "";
    FILE *reference = fopen(path_join(memory, folder, "refs/main"), "r");
    if (reference) {
        if (fscanf(reference, "%127s", commit) != 1)
            commit[0] = '\0';
        fclose(reference);
    }
    const char *path = in_snapshot(memory, folder, commit, file);
    DIR *snapshots = opendir(path_join(memory, folder, "snapshots"));
    if (!snapshots)
        return path;
    for (const struct dirent *entry; !path && (entry = readdir(snapshots));)
        path = in_snapshot(memory, folder, entry->d_name, file);
    closedir(snapshots);
    return path;
}

const char *hub_find(pool *memory, const char *model, const char *file)
{
    if (is_local(memory, model)) {
        const char *path = path_join(memory, model, file);
        return path_exists(path) ? path : NULL;
    }
    const char *path = find_cached(memory, repository_name(memory, model), file);
    return path ? path : find_cached(memory, model, file); /* nanoGPT asks by the short name */
}

static bool add_to_cache(pool *memory, const char *name, const char *file)
{
    const char *endpoint =
        variable("HF_ENDPOINT") ? variable("HF_ENDPOINT") : "https://huggingface.co";
    const char *url =
        path_join(memory, endpoint, pool_format(memory, "%s/resolve/main/%s", name, file));
    remote_file remote;
    if (!download_describe(memory, url, &remote))
        return false;
    /* Both become file names, and a plain web server sends neither. */
    const char *commit =
        is_plain_name(remote.commit, strlen(remote.commit)) ? remote.commit : "main";
    const char *blob = is_plain_name(remote.etag, strlen(remote.etag)) ? remote.etag : file;
    const char *folder = repository_folder(memory, name);
    const char *snapshot = pool_format(memory, "%s/snapshots/%s", folder, commit);
    if (!folder_make(memory, snapshot) ||
        !folder_make(memory, path_join(memory, folder, "blobs")) ||
        !folder_make(memory, path_join(memory, folder, "refs")) ||
        !download_file(memory, url, file, pool_format(memory, "%s/blobs/%s", folder, blob)))
        return false;
    const char *link_path = path_join(memory, snapshot, file);
    if (symlink(path_join(memory, "../../blobs", blob), link_path) != 0 && errno != EEXIST &&
        rename(pool_format(memory, "%s/blobs/%s", folder, blob), link_path) != 0)
        return refuse(memory->error, "cannot write %s: %s", link_path, strerror(errno));
    return atomic_file_replace(path_join(memory, folder, "refs/main"), commit, strlen(commit),
                               &memory->arena);
}

const char *hub_fetch(pool *memory, const char *model, const char *file)
{
    const char *path = hub_find(memory, model, file);
    if (path)
        return path;
    if (is_local(memory, model))
        refuse(memory->error,
               path_is_folder(model) ? "the folder %s has no %s"
                                     : "there is no folder %s to hold %s",
               model, file);
    else if (is_offline())
        refuse(memory->error, "%s of %s is not in %s, and HF_HUB_OFFLINE forbids downloading it",
               file, model, cache_folder(memory));
    else if (add_to_cache(memory, repository_name(memory, model), file) &&
             !(path = hub_find(memory, model, file)))
        refuse(memory->error, "%s of %s is a broken link in %s; delete it", file, model,
               cache_folder(memory));
    return path;
}
