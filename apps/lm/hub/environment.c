/* Reads the variables, and the file of the token, in the order in which huggingface_hub does. */
#include "apps/lm/hub/environment.h"

#include "apps/common/files.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_true(const char *name)
{
    static const char *const truths[] = {"1", "on", "yes", "true"};
    const char *value = variable(name);
    for (int i = 0; value && i < COUNT_OF(truths); i++)
        if (strcasecmp(value, truths[i]) == 0)
            return true;
    return false;
}

static const char *path_variable(pool *memory, const char *name)
{
    const char *path = variable(name);
    const char *home = variable("HOME");
    return path && home && strncmp(path, "~/", 2) == 0 ? path_join(memory, home, path + 2) : path;
}

static const char *in_home_folder(pool *memory, const char *name)
{
    static const char *const places[][2] = {
        {"HF_HOME", ""}, {"XDG_CACHE_HOME", "huggingface"}, {"HOME", ".cache/huggingface"}};
    for (int i = 0; i < COUNT_OF(places); i++) {
        const char *base = path_variable(memory, places[i][0]);
        if (base)
            return path_join(memory, path_join(memory, base, places[i][1]), name);
    }
    return path_join(memory, ".cache/huggingface", name);
}

const char *hub_endpoint(void)
{
    const char *endpoint = variable("HF_ENDPOINT");
    return endpoint ? endpoint : "https://huggingface.co";
}

const char *hub_cache_folder(pool *memory)
{
    const char *folder =
        path_variable(memory, variable("HF_HUB_CACHE") ? "HF_HUB_CACHE" : "HUGGINGFACE_HUB_CACHE");
    return folder ? folder : in_home_folder(memory, "hub");
}

const char *hub_offline_variable(void)
{
    const char *name = variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    return is_true(name) ? name : NULL;
}

const char *hub_token(pool *memory)
{
    if (is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return NULL;
    const char *given = variable(variable("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN");
    if (given)
        return first_word(memory, given);
    const char *path = path_variable(memory, "HF_TOKEN_PATH");
    return file_first_word(memory, path ? path : in_home_folder(memory, "token"));
}
