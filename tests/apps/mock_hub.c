/* The mock hub's two servers, each a thread that answers one request at a time. */
#include "tests/apps/mock_hub.h"

#include "core/map.h"
#include "tests/apps/fixture.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct server {
    mock_hub *hub;
    const struct server *store; /* NULL if this is it */
    int listener, port;
    pthread_t thread;
} server;

typedef struct {
    bool wants_body;
    char path[512], token[128];
    size_t from;
} request;

static void send_file(mock_hub *hub, const request *asked, span file, int out)
{
    size_t from = hub->ignores_ranges ? 0 : asked->from;
    if (from && from >= file.size) {
        dprintf(out, "HTTP/1.0 416 Range Not Satisfiable\r\n\r\n");
        return;
    }
    size_t size = file.size - from;
    dprintf(out, "HTTP/1.0 %d OK\r\n", from ? 206 : 200);
    if (from)
        dprintf(out, "Content-Range: bytes %zu-%zu/%zu\r\n", from, file.size - 1, file.size);
    if (!hub->hides_length)
        dprintf(out, "Content-Length: %zu\r\n", size);
    dprintf(out, "\r\n");
    hub->downloads += asked->wants_body;
    size = hub->breaks_after && hub->breaks_after < size ? hub->breaks_after : size;
    if (asked->wants_body)
        send(out, file.bytes + from, size, 0);
}

static void answer(const server *self, const request *asked, pool *memory, int out)
{
    mock_hub *hub = self->hub;
    const char *place =
        self->store ? strstr(asked->path, "/resolve/") + strlen("/resolve") : asked->path;
    const char *name = strchr(place + 1, '/') + 1;
    const char *commit = strncmp(place, "/main/", 6) == 0
                             ? hub->main
                             : pool_string(memory, place + 1, (size_t)(name - place - 2));
    span file;
    bool exists = file_map(memory, pool_format(memory, "remote/%s/%s", commit, name), &file);
    hub->requests++;
    hub->tokens_at_store += !self->store && asked->token[0];
    if (hub->busy_answers > 0) {
        hub->busy_answers--;
        dprintf(out, "HTTP/1.0 429 Too Many Requests\r\nRateLimit: \"api\";r=0;t=0\r\n\r\nlater");
    } else if (self->store && hub->token && strcmp(asked->token, hub->token) != 0) {
        dprintf(out, "HTTP/1.0 401 Unauthorized\r\nX-Error-Code: GatedRepo\r\n\r\n");
    } else if (!exists) {
        dprintf(out, "HTTP/1.0 404 Not Found\r\n%s%s\r\n\r\n",
                hub->is_plain ? "Server: " : "X-Repo-Commit: ", commit);
    } else if (self->store && !hub->is_plain) {
        dprintf(out,
                "HTTP/1.0 302 Found\r\nLocation: http://127.0.0.1:%d/%s/%s\r\nX-Repo-Commit: %s\r\n"
                "X-Linked-Etag: \"%s-%" PRIx64 "\"\r\nX-Linked-Size: %zu\r\n\r\n%s",
                self->store->port, commit, name, commit, name, hash_bytes(0, file.bytes, file.size),
                file.size, asked->wants_body ? "Redirecting" : "");
    } else {
        send_file(hub, asked, file, out);
    }
}

static void *serve(void *argument)
{
    const server *self = argument;
    for (int connection; (connection = accept(self->listener, NULL, NULL)) >= 0;) {
        FILE *client = fdopen(connection, "r");
        request asked = {0};
        char line[1024];
        while (fgets(line, sizeof line, client) && line[0] != '\r') {
            asked.wants_body |= sscanf(line, "GET %511s", asked.path) == 1;
            sscanf(line, "HEAD %511s", asked.path);
            sscanf(line, "Authorization: Bearer %127s", asked.token);
            if (strncmp(line, "Range: bytes=", 13) == 0)
                asked.from = strtoul(line + 13, NULL, 10);
        }
        error_slot ignored = {0};
        pool memory = pool_new(&ignored, NULL);
        answer(self, &asked, &memory, connection);
        pool_free(&memory);
        fclose(client);
    }
    return NULL;
}

static void stop_server(void *resource)
{
    server *self = resource;
    shutdown(self->listener, SHUT_RDWR);
    pthread_join(self->thread, NULL);
    close(self->listener);
}

static const server *start_server(pool *memory, mock_hub *hub, const server *store)
{
    server *self = POOL_NEW(memory, server, 1);
    *self = (server){hub, store, .listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    assert_true(self->listener >= 0 &&
                bind(self->listener, (struct sockaddr *)&address, size) == 0 &&
                listen(self->listener, 4) == 0 &&
                getsockname(self->listener, (struct sockaddr *)&address, &size) == 0);
    self->port = ntohs(address.sin_port);
    assert_int_equal(pthread_create(&self->thread, NULL, serve, self), 0);
    pool_defer(memory, stop_server, self);
    return self;
}

static void ignore(int number)
{
    (void)number;
}

mock_hub *mock_hub_start(pool *memory)
{
    signal(SIGPIPE, ignore); /* the client may hang up first; a handler is not inherited */
    mock_hub *hub = POOL_NEW(memory, mock_hub, 1);
    hub->main = "one";
    const server *front = start_server(memory, hub, start_server(memory, hub, NULL));
    setenv("HF_ENDPOINT", pool_format(memory, "http://127.0.0.1:%d", front->port), 1);
    setenv("no_proxy", "127.0.0.1", 1);
    unsetenv("HF_HUB_OFFLINE");
    assert_done(folder_make(memory, "remote/one") && folder_make(memory, "remote/two"));
    return hub;
}
