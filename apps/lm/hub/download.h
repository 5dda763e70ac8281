/* Requests to a hub, through a libcurl that is opened only when one is needed. */
#pragma once

#include "apps/common/pool.h"

typedef struct {
    const char *url;
    const char *token; /* or NULL; it goes only to the scheme, host and port of `url` */
} download_source;

typedef struct {
    bool exists;
    char commit[128], etag[128]; /* as the hub names them; empty if it does not */
    int64_t bytes;               /* -1 if it does not say */
} remote_file;

/* A file that the hub says it lacks is no failure. If `patient`, this waits for a busy hub. */
bool download_describe(const pool *owner, download_source from, bool patient, remote_file *remote);

/* `path` appears only when it has all its `bytes`. A download that breaks off goes on from where it
 * stopped, in this run or the next, and processes that want the same file take turns. */
bool download_file(const pool *owner, download_source from, const char *name, int64_t bytes,
                   const char *path);
