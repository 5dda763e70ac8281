/* The Hugging Face cache and downloads, against a server of the test's own on loopback. */
#include "tests/apps/fixture.h"

#include "apps/lm/hub/hub.h"

#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define BODY "0123456789abcdefghij"
#define REPOSITORY "hub/models--openai-community--gpt2"

typedef struct {
    size_t breaks_after; /* bytes of each answer; 0 for never */
    bool ignores_ranges;
    const char *commit;
    atomic_int downloads;
    int listener;
    pthread_t thread;
} server;

static void answer(server *hub, FILE *client)
{
    char request[1024] = "";
    char line[1024];
    size_t from = 0;
    if (!fgets(request, sizeof request, client))
        return;
    while (fgets(line, sizeof line, client) && line[0] != '\r')
        if (strncmp(line, "Range: bytes=", 13) == 0 && !hub->ignores_ranges)
            from = strtoul(line + 13, NULL, 10);
    int out = fileno(client);
    size_t size = strlen(BODY) - from;
    if (strstr(request, " /openai-community/gpt2/resolve/main/config.json ")) {
        dprintf(out,
                "HTTP/1.0 302 Found\r\nLocation: /store\r\nX-Repo-Commit: %s\r\nX-Linked-Etag: "
                "\"e7a9\"\r\n\r\n",
                hub->commit);
    } else if (!strstr(request, " /store ")) {
        dprintf(out, "HTTP/1.0 404 Not Found\r\n\r\n");
    } else {
        dprintf(out, "HTTP/1.0 %d OK\r\nETag: \"other\"\r\nContent-Length: %zu\r\n",
                from ? 206 : 200, size);
        if (from)
            dprintf(out, "Content-Range: bytes %zu-%zu/%zu\r\n", from, strlen(BODY) - 1,
                    strlen(BODY));
        bool wants_body = request[0] == 'G';
        hub->downloads += wants_body;
        size = hub->breaks_after && hub->breaks_after < size ? hub->breaks_after : size;
        dprintf(out, "\r\n%.*s", wants_body ? (int)size : 0, &BODY[from]);
    }
}

static void *serve(void *argument)
{
    server *hub = argument;
    for (int connection; (connection = accept(hub->listener, NULL, NULL)) >= 0;) {
        FILE *client = fdopen(connection, "r");
        answer(hub, client);
        fclose(client);
    }
    return NULL;
}

static void stop_server(void *resource)
{
    server *hub = resource;
    shutdown(hub->listener, SHUT_RDWR);
    pthread_join(hub->thread, NULL);
    close(hub->listener);
}

static server *start_server(pool *memory, const char *commit, size_t breaks_after,
                            bool ignores_ranges)
{
    server *hub = POOL_NEW(memory, server, 1);
    hub->commit = commit;
    hub->breaks_after = breaks_after;
    hub->ignores_ranges = ignores_ranges;
    hub->listener = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    assert_true(bind(hub->listener, (struct sockaddr *)&address, size) == 0 &&
                listen(hub->listener, 4) == 0 &&
                getsockname(hub->listener, (struct sockaddr *)&address, &size) == 0 &&
                pthread_create(&hub->thread, NULL, serve, hub) == 0);
    pool_defer(memory, stop_server, hub);
    setenv("HF_ENDPOINT", pool_format(memory, "http://127.0.0.1:%d", ntohs(address.sin_port)), 1);
    setenv("no_proxy", "127.0.0.1", 1);
    unsetenv("HF_HUB_OFFLINE");
    return hub;
}

static void a_download_is_cached_in_the_shared_layout(void **state)
{
    server *hub = start_server(*state, "c0ffee", 0, false);
    for (int i = 0; i < 2; i++)
        assert_done(hub_fetch(*state, "gpt2", "config.json"));
    assert_int_equal(hub->downloads, 1);
    assert_string_equal(read_text(*state, REPOSITORY "/refs/main"), "c0ffee");
    assert_string_equal(read_text(*state, REPOSITORY "/blobs/e7a9"), BODY);
    assert_string_equal(read_text(*state, REPOSITORY "/snapshots/c0ffee/config.json"), BODY);
    assert_refused(hub_fetch(*state, "gpt2-xl", "config.json"), "404");
}

static void a_broken_download_is_never_used_and_goes_on(void **state)
{
    server *hub = start_server(*state, "c0ffee", 4, false);
    assert_refused(hub_fetch(*state, "gpt2", "config.json"), "cannot download http://127.0.0.1");
    assert_null(hub_find(*state, "gpt2", "config.json"));
    assert_string_equal(read_text(*state, hub_fetch(*state, "gpt2", "config.json")), BODY);
    assert_int_equal(hub->downloads, 5);
}

static void a_mirror_needs_neither_ranges_nor_commits(void **state)
{
    start_server(*state, "not/a/name", 0, true);
    assert_done(folder_make(*state, REPOSITORY "/blobs"));
    write_text(REPOSITORY "/blobs/e7a9.partial", "01234");
    assert_done(hub_fetch(*state, "gpt2", "config.json"));
    assert_string_equal(read_text(*state, REPOSITORY "/snapshots/main/config.json"), BODY);
}

static void offline_reads_only_the_cache(void **state)
{
    server *hub = start_server(*state, "c0ffee", 0, false);
    setenv("HF_HUB_OFFLINE", "TRUE", 1);
    setenv("HF_HOME", "home", 1);
    unsetenv("HF_HUB_CACHE");
    unsetenv("HUGGINGFACE_HUB_CACHE");
    assert_refused(hub_fetch(*state, "gpt2", "config.json"), "not in home/hub, and HF_HUB_OFFLINE");
    assert_done(folder_make(*state, "home/hub/models--gpt2/snapshots/1") &&
                folder_make(*state, "gpt2"));
    write_text("home/hub/models--gpt2/snapshots/1/config.json", "as nanoGPT cached it");
    assert_string_equal(read_text(*state, hub_fetch(*state, "gpt2", "config.json")),
                        "as nanoGPT cached it");
    assert_int_equal(hub->downloads, 0);
}

int main(void)
{
    signal(SIGPIPE, SIG_IGN); /* the client may hang up first */
    const struct CMUnitTest tests[] = {
        IN_FOLDER(a_download_is_cached_in_the_shared_layout),
        IN_FOLDER(a_broken_download_is_never_used_and_goes_on),
        IN_FOLDER(a_mirror_needs_neither_ranges_nor_commits),
        IN_FOLDER(offline_reads_only_the_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
