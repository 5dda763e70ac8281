/* HTTP downloads with retries and reports of progress. */
#include "apps/lm/hub/download.h"

#include "apps/common/files.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <unistd.h>

enum { ATTEMPTS = 3, DEFAULT_PATIENCE_SECONDS = 30 };

typedef struct {
    pool *memory;
    CURL *handle;
    CURLcode (*set)(CURL *, CURLoption, ...);
    CURLcode (*perform)(CURL *);
    const char *(*describe_error)(CURLcode);
    char error[CURL_ERROR_SIZE];
} client;

typedef struct {
    void (*show)(const char *name, int percent, double bytes);
    const char *label;
    curl_off_t resumed_at;
    int percent_shown;
} progress;

static void *open_library(void)
{
    static const char *const names[] = {"libcurl.so.4", "libcurl-gnutls.so.4", "libcurl-nss.so.4"};
    void *library = NULL;
    for (int i = 0; !library && i < COUNT_OF(names); i++)
        library = dlopen(names[i], RTLD_NOW);
    return library;
}

static void set_common_options(client *web, const char *url)
{
    static const char *const bundles[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"};
    for (int i = 0; i < COUNT_OF(bundles); i++) {
        const char *bundle = getenv(bundles[i]);
        if (bundle && *bundle)
            web->set(web->handle, CURLOPT_CAINFO, bundle);
    }
    const char *timeout = getenv("HF_HUB_DOWNLOAD_TIMEOUT");
    long patience = timeout ? strtol(timeout, NULL, 10) : 0;
    patience = patience > 0 ? patience : DEFAULT_PATIENCE_SECONDS;
    web->set(web->handle, CURLOPT_URL, url);
    web->set(web->handle, CURLOPT_USERAGENT, "reel-nanogpt");
    web->set(web->handle, CURLOPT_ERRORBUFFER, web->error);
    web->set(web->handle, CURLOPT_FAILONERROR, 1L);
    web->set(web->handle, CURLOPT_FOLLOWLOCATION, 1L);
    web->set(web->handle, CURLOPT_MAXREDIRS, 10L);
    web->set(web->handle, CURLOPT_CONNECTTIMEOUT, (long)DEFAULT_PATIENCE_SECONDS);
    web->set(web->handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    web->set(web->handle, CURLOPT_LOW_SPEED_TIME, patience);
}

static client *client_new(pool *memory, const char *url)
{
    void *library = open_library();
    CURL *(*create)(void) = library ? (CURL * (*)(void)) dlsym(library, "curl_easy_init") : NULL;
    client *web = POOL_NEW(memory, client, 1);
    web->memory = memory;
    web->handle = create ? create() : NULL;
    if (!web->handle) {
        refuse(memory->error,
               "downloading %s needs libcurl (Debian's libcurl4); or give the model as a folder",
               url);
        return NULL;
    }
    web->set = (CURLcode(*)(CURL *, CURLoption, ...))dlsym(library, "curl_easy_setopt");
    web->perform = (CURLcode(*)(CURL *))dlsym(library, "curl_easy_perform");
    web->describe_error = (const char *(*)(CURLcode))dlsym(library, "curl_easy_strerror");
    pool_defer(memory, (void (*)(void *))dlsym(library, "curl_easy_cleanup"), web->handle);
    set_common_options(web, url);
    return web;
}

static bool succeeded(const client *web, const char *url, CURLcode outcome)
{
    return outcome == CURLE_OK || refuse(web->memory->error, "cannot download %s: %s", url,
                                         web->error[0] ? web->error : web->describe_error(outcome));
}

/* Keeps the first value: the hub's own answer comes before that of the store it redirects to. */
static void keep_header(const char *line, const char *name, char value[128])
{
    size_t length = strlen(name);
    if (value[0] || strncasecmp(line, name, length) != 0)
        return;
    const char *quote = strchr(line, '"');
    const char *start = quote ? quote + 1 : line + length + strspn(line + length, " ");
    snprintf(value, 128, "%.*s", (int)strcspn(start, "\"\r\n"), start);
}

typedef struct {
    remote_file hub;
    char plain_etag[128];
} headers;

static size_t read_header(char *bytes, size_t size, size_t count, void *user)
{
    headers *seen = user;
    char line[256];
    snprintf(line, sizeof line, "%.*s", (int)(size * count), bytes);
    keep_header(line, "x-repo-commit:", seen->hub.commit);
    keep_header(line, "x-linked-etag:", seen->hub.etag);
    keep_header(line, "etag:", seen->plain_etag);
    return size * count;
}

bool download_describe(const pool *owner, const char *url, remote_file *remote)
{
    pool memory = pool_beside(owner);
    headers seen = {0};
    client *web = client_new(&memory, url);
    if (web) {
        web->set(web->handle, CURLOPT_NOBODY, 1L);
        web->set(web->handle, CURLOPT_HEADERFUNCTION, read_header);
        web->set(web->handle, CURLOPT_HEADERDATA, &seen);
    }
    bool described = web && succeeded(web, url, web->perform(web->handle));
    *remote = seen.hub;
    if (!remote->etag[0])
        memcpy(remote->etag, seen.plain_etag, sizeof remote->etag);
    pool_free(&memory);
    return described;
}

static int report_progress(void *user, curl_off_t total, curl_off_t done, curl_off_t upload_total,
                           curl_off_t uploaded)
{
    (void)upload_total;
    (void)uploaded;
    progress *bar = user;
    if (total <= 0)
        return 0;
    double size = (double)(bar->resumed_at + total);
    int percent = (int)(100 * (double)(bar->resumed_at + done) / size);
    if (percent != bar->percent_shown)
        bar->show(bar->label, percent, size);
    bar->percent_shown = percent;
    return 0;
}

static bool transfer(client *web, const char *url, const char *label, FILE *partial)
{
    progress bar = {.label = label, .percent_shown = -1};
    bar.show = web->memory->listener ? web->memory->listener->progress : NULL;
    if (!bar.show)
        notice(web->memory, "downloading %s", url);
    web->set(web->handle, CURLOPT_WRITEDATA, partial);
    web->set(web->handle, CURLOPT_NOPROGRESS, (long)!bar.show);
    web->set(web->handle, CURLOPT_XFERINFOFUNCTION, report_progress);
    web->set(web->handle, CURLOPT_XFERINFODATA, &bar);
    CURLcode outcome = CURLE_RECV_ERROR;
    for (int attempt = 0; attempt < ATTEMPTS && outcome != CURLE_OK && outcome != CURLE_WRITE_ERROR;
         attempt++) {
        fflush(partial);
        if (outcome == CURLE_RANGE_ERROR && ftruncate(fileno(partial), 0) != 0)
            break;
        bar.resumed_at = lseek(fileno(partial), 0, SEEK_END);
        web->set(web->handle, CURLOPT_RESUME_FROM_LARGE, bar.resumed_at);
        outcome = web->perform(web->handle);
    }
    if (bar.percent_shown >= 0)
        bar.show(label, -1, 0);
    if (ferror(partial) || fflush(partial) != 0 || fsync(fileno(partial)) != 0)
        return refuse(web->memory->error, "cannot write %s to the cache: %s", label,
                      strerror(errno));
    return succeeded(web, url, outcome);
}

bool download_file(const pool *owner, const char *url, const char *label, const char *path)
{
    if (path_exists(path))
        return true;
    pool memory = pool_beside(owner);
    const char *partial_path = pool_format(&memory, "%s.partial", path);
    FILE *partial = fopen(partial_path, "ab");
    bool done = false;
    if (partial) {
        flock(fileno(partial), LOCK_EX);
        done = path_exists(path); /* by whoever held the lock */
        client *web = done ? NULL : client_new(&memory, url);
        if (web && transfer(web, url, label, partial))
            done = rename(partial_path, path) == 0;
    }
    if (!done)
        refuse(owner->error, "cannot write %s: %s", path, strerror(errno));
    if (partial)
        fclose(partial);
    pool_free(&memory);
    return done;
}
