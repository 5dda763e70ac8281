/* One HTTP request, with its redirects. */
#pragma once

#include "apps/lm/hub/download.h"

typedef struct {
    int status;           /* of the last response; 0 if the connection failed or broke */
    char failure[256];    /* why it did */
    char hub_error[128];  /* the hub's own name for what is wrong, such as "GatedRepo" */
    int64_t wait_seconds; /* before asking again; -1 if it does not say */
    remote_file file;
} http_reply;

typedef struct {
    download_source from;
    /* NULL asks for the headers alone. It is given each part of a successful response's body, with
     * the part's place in the file, and stops the transfer by returning false. */
    bool (*receive)(void *user, int64_t offset, const char *data, size_t bytes);
    void *user;
    int64_t first_byte; /* that is wanted; a server may send all of them instead */
} http_request;

/* Fails only if there is no libcurl. */
bool http_send(const pool *owner, const http_request *request, http_reply *reply);
