/* Downloads, through a libcurl that is opened only when one is needed. */
#pragma once

#include "apps/common/pool.h"

typedef struct {
    char commit[128], etag[128]; /* as the hub names them; empty if it does not */
} remote_file;

bool download_describe(const pool *owner, const char *url, remote_file *remote);
/* `path` appears only when whole. A download that breaks off goes on from where it stopped, in this
 * run or the next, and processes that want the same file take turns. */
bool download_file(const pool *owner, const char *url, const char *label, const char *path);
