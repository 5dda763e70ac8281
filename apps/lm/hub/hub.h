/* A model's files, from a folder or from one commit of its repository on the Hugging Face hub. */
#pragma once

#include "apps/common/pool.h"

typedef struct hub_model hub_model;

bool hub_is_short_name(const char *name); /* such as gpt2 or distilgpt2 */
bool hub_is_name(const char *name);       /* a short one, or OWNER/NAME */
bool hub_is_openai(const char *name);     /* one of the four sizes of GPT-2, by either name */

/* `name` is a folder or a name on the hub. It asks the hub which commit main is; offline, or if the
 * hub does not answer, that is the commit which the cache has as main. NULL on failure. */
hub_model *hub_open(pool *memory, const char *name);
const char *hub_name(const hub_model *model);
bool hub_is_folder(const hub_model *model);

/* A file's path, after downloading it if need be. NULL on failure. */
const char *hub_fetch(hub_model *model, const char *file);
/* The same for a file that need not exist, for which it gives NULL and no error. */
const char *hub_find(hub_model *model, const char *file);
/* Which of several files to read: the first that is on this machine, or else the first that the hub
 * has. It gives -1 if there is none, and on failure. */
int hub_choose(hub_model *model, const char *const *files, int count);
