/* Sends requests with libcurl. It follows redirects itself, so that a token cannot follow them to
 * another server, whichever version of libcurl is installed. */
#include "apps/lm/hub/http.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MOST_REDIRECTS = 10, HEADERS_SECONDS = 10, PATIENCE_SECONDS = 30 };

typedef struct {
    CURL *handle;
    CURLcode (*set)(CURL *, CURLoption, ...);
    CURLcode (*get)(CURL *, CURLINFO, ...);
    CURLcode (*perform)(CURL *);
    const char *(*describe_error)(CURLcode);
    char error[CURL_ERROR_SIZE];
    const http_request *request;
    http_reply *reply;
    remote_file plain; /* by the standard headers, which count where the hub's own are absent */
    int64_t offset;    /* of the next byte of the body */
} client;

static void *open_library(void)
{
    static const char *const names[] = {"libcurl.so.4", "libcurl-gnutls.so.4", "libcurl-nss.so.4"};
    void *library = NULL;
    for (int i = 0; !library && i < COUNT_OF(names); i++)
        library = dlopen(names[i], RTLD_NOW);
    return library;
}

static const char *header_value(const char *line, const char *name)
{
    size_t length = strlen(name);
    return strncasecmp(line, name, length) == 0 ? line + length + strspn(line + length, " ") : NULL;
}

/* Keeps the first value: the hub's own answer comes before that of the store it redirects to. */
static void keep_first(const char *value, char kept[128])
{
    if (!value || kept[0])
        return;
    const char *quote = strchr(value, '"');
    const char *start = quote ? quote + 1 : value;
    snprintf(kept, 128, "%.*s", (int)strcspn(start, "\"\r\n"), start);
}

static void read_number(const char *value, int64_t *number)
{
    if (value && *value >= '0' && *value <= '9')
        *number = strtoll(value, NULL, 10);
}

static size_t read_header(char *bytes, size_t size, size_t count, void *user)
{
    client *web = user;
    http_reply *reply = web->reply;
    char line[256];
    snprintf(line, sizeof line, "%.*s", (int)(size * count), bytes);
    if (header_value(line, "HTTP/")) {
        reply->status = (int)strtol(line + strcspn(line, " "), NULL, 10);
        web->offset = 0;
    }
    keep_first(header_value(line, "x-error-code:"), reply->hub_error);
    keep_first(header_value(line, "x-repo-commit:"), reply->file.commit);
    keep_first(header_value(line, "x-linked-etag:"), reply->file.etag);
    read_number(header_value(line, "x-linked-size:"), &reply->file.bytes);
    if (reply->status == 200) {
        keep_first(header_value(line, "etag:"), web->plain.etag);
        read_number(header_value(line, "content-length:"), &web->plain.bytes);
    }
    if (reply->status == 206)
        read_number(header_value(line, "content-range: bytes"), &web->offset);
    read_number(header_value(line, "retry-after:"), &reply->wait_seconds);
    if (reply->status == 429 && header_value(line, "ratelimit:") && strstr(line, ";t="))
        read_number(strstr(line, ";t=") + strlen(";t="), &reply->wait_seconds);
    return size * count;
}

static size_t read_body(char *data, size_t size, size_t count, void *user)
{
    client *web = user;
    size_t bytes = size * count;
    if (web->reply->status / 100 == 2 &&
        !web->request->receive(web->request->user, web->offset, data, bytes))
        return 0;
    web->offset += (int64_t)bytes;
    return bytes;
}

static long seconds_from(const char *variable, long usual)
{
    const char *value = getenv(variable);
    long seconds = value ? strtol(value, NULL, 10) : 0;
    if (seconds <= 0)
        return usual;
    return seconds < 86400 ? seconds : 86400;
}

static void set_options(pool *memory, client *web)
{
    static const char *const bundles[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"};
    for (int i = 0; i < COUNT_OF(bundles); i++) {
        const char *bundle = getenv(bundles[i]);
        if (bundle && *bundle)
            web->set(web->handle, CURLOPT_CAINFO, bundle);
    }
    bool wants_body = web->request->receive != NULL;
    long patience = wants_body ? seconds_from("HF_HUB_DOWNLOAD_TIMEOUT", PATIENCE_SECONDS)
                               : seconds_from("HF_HUB_ETAG_TIMEOUT", HEADERS_SECONDS);
    web->set(web->handle, CURLOPT_USERAGENT, "reel-nanogpt");
    web->set(web->handle, CURLOPT_ERRORBUFFER, web->error);
    web->set(web->handle, CURLOPT_CONNECTTIMEOUT,
             patience < PATIENCE_SECONDS ? patience : (long)PATIENCE_SECONDS);
    web->set(web->handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    web->set(web->handle, CURLOPT_LOW_SPEED_TIME, patience);
    web->set(web->handle, CURLOPT_NOBODY, (long)!wants_body);
    web->set(web->handle, CURLOPT_HEADERFUNCTION, read_header);
    web->set(web->handle, CURLOPT_HEADERDATA, web);
    web->set(web->handle, CURLOPT_WRITEFUNCTION, read_body);
    web->set(web->handle, CURLOPT_WRITEDATA, web);
    if (web->request->first_byte)
        web->set(web->handle, CURLOPT_RANGE,
                 pool_format(memory, "%" PRId64 "-", web->request->first_byte));
}

static bool open_client(pool *memory, client *web)
{
    void *library = open_library();
    CURL *(*create)(void) = library ? (CURL * (*)(void)) dlsym(library, "curl_easy_init") : NULL;
    web->handle = create ? create() : NULL;
    if (!web->handle)
        return refuse(
            memory->error,
            "downloading %s needs libcurl (Debian's libcurl4); or give the model as a folder",
            web->request->from.url);
    web->set = (CURLcode(*)(CURL *, CURLoption, ...))dlsym(library, "curl_easy_setopt");
    web->get = (CURLcode(*)(CURL *, CURLINFO, ...))dlsym(library, "curl_easy_getinfo");
    web->perform = (CURLcode(*)(CURL *))dlsym(library, "curl_easy_perform");
    web->describe_error = (const char *(*)(CURLcode))dlsym(library, "curl_easy_strerror");
    pool_defer(memory, (void (*)(void *))dlsym(library, "curl_easy_cleanup"), web->handle);
    set_options(memory, web);
    return true;
}

static bool has_same_origin(const char *url, const char *other)
{
    const char *host = strstr(url, "://");
    const char *path = host ? strchr(host + strlen("://"), '/') : NULL;
    return path && strncasecmp(url, other, (size_t)(path + 1 - url)) == 0;
}

static void fail(http_reply *reply, const char *reason)
{
    reply->status = 0;
    snprintf(reply->failure, sizeof reply->failure, "%s", reason);
}

/* Returns where the response leads, or NULL if it is the last. */
static const char *send_to(pool *memory, client *web, const char *url)
{
    const download_source *from = &web->request->from;
    struct curl_slist *headers = NULL;
    if (from->token && has_same_origin(from->url, url)) {
        headers = POOL_NEW(memory, struct curl_slist, 1);
        headers->data = pool_format(memory, "Authorization: Bearer %s", from->token);
    }
    web->set(web->handle, CURLOPT_HTTPHEADER, headers);
    web->set(web->handle, CURLOPT_URL, url);
    CURLcode outcome = web->perform(web->handle);
    const char *next = NULL;
    if (outcome != CURLE_OK)
        fail(web->reply, web->error[0] ? web->error : web->describe_error(outcome));
    else
        web->get(web->handle, CURLINFO_REDIRECT_URL, &next);
    /* The hub describes a large file in its redirect, and its store need not answer for headers. */
    if (next && !web->request->receive && web->reply->file.bytes >= 0) {
        web->reply->status = 200;
        return NULL;
    }
    return next ? arena_string(&memory->arena, next) : NULL;
}

bool http_send(const pool *owner, const http_request *request, http_reply *reply)
{
    *reply = (http_reply){.wait_seconds = -1, .file.bytes = -1};
    pool memory = pool_beside(owner);
    client web = {.request = request, .reply = reply, .plain.bytes = -1};
    bool opened = open_client(&memory, &web);
    const char *url = opened ? request->from.url : NULL;
    for (int redirects = 0; url && (url = send_to(&memory, &web, url)); redirects++) {
        if (redirects == MOST_REDIRECTS || strncasecmp(url, "http", strlen("http")) != 0) {
            fail(reply, "it redirects too often, or away from the web");
            break;
        }
    }
    keep_first(web.plain.etag, reply->file.etag);
    if (reply->file.bytes < 0)
        reply->file.bytes = web.plain.bytes;
    reply->file.exists = reply->status / 100 == 2;
    pool_free(&memory);
    return opened;
}
