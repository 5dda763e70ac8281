/* The first contact between ranks, which uses the job's own port and no other.
 *
 * Under torchrun its agent keeps a store of keys there, and the bytes pass through that. Otherwise
 * rank 0 listens there until it has answered every rank. No call blocks, so the deadline holds. */
#include "dist/rendezvous.h"

#include "core/map.h"

#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { POLL_MS = 50, CALLER_PATIENCE_SECONDS = 5 };
enum { SOCKET_KIND = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC };

/* False when time is up. */
static bool await_socket(int socket, short event, const deadline *wait)
{
    while (poll(&(struct pollfd){.fd = socket, .events = event}, 1, POLL_MS) <= 0)
        if (!deadline_pause(wait))
            return false;
    return true;
}

static bool is_transient(ssize_t moved)
{
    return moved < 0 && (errno == EAGAIN || errno == EINTR);
}

/* These two set no error if the other end has gone. */
static bool send_all(int socket, const void *data, size_t bytes, const deadline *wait)
{
    while (bytes > 0 && await_socket(socket, POLLOUT, wait)) {
        ssize_t sent = send(socket, data, bytes, MSG_NOSIGNAL);
        if (sent <= 0 && !is_transient(sent))
            break;
        data = (const char *)data + (sent > 0 ? sent : 0);
        bytes -= sent > 0 ? (size_t)sent : 0;
    }
    return bytes == 0;
}

static bool receive_all(int socket, void *data, size_t bytes, const deadline *wait)
{
    while (bytes > 0 && await_socket(socket, POLLIN, wait)) {
        ssize_t received = recv(socket, data, bytes, 0);
        if (received <= 0 && !is_transient(received))
            break;
        data = (char *)data + (received > 0 ? received : 0);
        bytes -= received > 0 ? (size_t)received : 0;
    }
    return bytes == 0;
}

/* -1 if nothing answers there. An address that drops packets must not use up the others' time. */
static int call_address(const struct addrinfo *at)
{
    int line = socket(at->ai_family, SOCKET_KIND, 0), failure = 1;
    if (line < 0)
        return -1;
    if ((connect(line, at->ai_addr, at->ai_addrlen) == 0 || errno == EINPROGRESS) &&
        poll(&(struct pollfd){.fd = line, .events = POLLOUT}, 1, CALLER_PATIENCE_SECONDS * 1000) >
            0)
        getsockopt(line, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    if (!failure)
        return line;
    close(line);
    return -1;
}

/* The master may start late, and in a cluster its name may too. */
static int call_master(const deadline *wait)
{
    char port[8];
    (void)snprintf(port, sizeof port, "%d", wait->started->port);
    for (;;) {
        struct addrinfo *found = NULL;
        int line = -1;
        int unknown = getaddrinfo(wait->started->host, port,
                                  &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
        for (const struct addrinfo *at = unknown ? NULL : found; at && line < 0; at = at->ai_next)
            line = call_address(at);
        if (!unknown)
            freeaddrinfo(found);
        if (line >= 0)
            return line;
        poll(NULL, 0, POLL_MS);
        deadline quiet = *wait;
        quiet.error = &(error_slot){0};
        if (deadline_pause(&quiet))
            continue;
        deadline_fail(wait, "no answer in %g s from port %s of %s%s%s",
                      wait->started->timeout_seconds, port, wait->started->host,
                      unknown ? ": " : "", unknown ? gai_strerror(unknown) : "");
        return -1;
    }
}

/* A rank says which job it belongs to, and rank 0 answers with the complement of that. */
typedef struct {
    uint64_t job, rank;
} greeting;

static uint64_t job_mark(const launcher *started)
{
    char name[sizeof started->job + 32];
    (void)snprintf(name, sizeof name, "reel %d %s", started->rank_count, started->job);
    return hash_stably(name, strlen(name));
}

/* Whatever else has the port hangs up or answers otherwise, and rank 0 may yet take it over. */
static bool ask_rank_0(void *data, size_t bytes, const deadline *wait)
{
    const greeting own = {job_mark(wait->started), (uint64_t)wait->started->rank};
    for (int line; (line = call_master(wait)) >= 0;) {
        uint64_t answer = 0;
        bool told = send_all(line, &own, sizeof own, wait) &&
                    receive_all(line, &answer, sizeof answer, wait) && answer == ~own.job &&
                    receive_all(line, data, bytes, wait);
        close(line);
        if (told)
            return true;
        poll(NULL, 0, POLL_MS);
        if (!deadline_pause(wait))
            break;
    }
    return false;
}

/* On every interface, since a machine often knows its own name as a loopback address. */
static int open_port(const launcher *started)
{
    bool local = strcmp(started->host, "127.0.0.1") == 0 || strcmp(started->host, "localhost") == 0;
    uint16_t port = htons((uint16_t)started->port);
    struct sockaddr_in6 both = {.sin6_family = AF_INET6, .sin6_port = port};
    struct sockaddr_in plain = {.sin_family = AF_INET,
                                .sin_port = port,
                                .sin_addr.s_addr = htonl(local ? INADDR_LOOPBACK : INADDR_ANY)};
    int listener = local ? -1 : socket(AF_INET6, SOCKET_KIND, 0);
    bool has_ipv6 = listener >= 0;
    if (has_ipv6)
        setsockopt(listener, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    else if ((listener = socket(AF_INET, SOCKET_KIND, 0)) < 0)
        return -1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if ((has_ipv6 ? bind(listener, (struct sockaddr *)&both, sizeof both)
                  : bind(listener, (struct sockaddr *)&plain, sizeof plain)) == 0 &&
        listen(listener, SOMAXCONN) == 0)
        return listener;
    int cause = errno;
    close(listener);
    errno = cause;
    return -1;
}

/* Returns the caller's rank, or 0 if it is none of this job's. */
static int answer_caller(int line, const void *data, size_t bytes, const launcher *started)
{
    launcher impatient = *started;
    impatient.timeout_seconds = CALLER_PATIENCE_SECONDS;
    deadline wait = deadline_begin(&impatient, &(error_slot){0}, "a greeting");
    const uint64_t answer = ~job_mark(started);
    greeting theirs;
    bool told = receive_all(line, &theirs, sizeof theirs, &wait) && theirs.job == ~answer &&
                theirs.rank < (uint64_t)started->rank_count &&
                send_all(line, &answer, sizeof answer, &wait) && send_all(line, data, bytes, &wait);
    return told ? (int)theirs.rank : 0;
}

static bool tell_all_ranks(const void *data, size_t bytes, const deadline *wait)
{
    const launcher *started = wait->started;
    int listener = open_port(started), missing = started->rank_count - 1;
    if (listener < 0)
        return deadline_fail(wait, "cannot listen on port %d: %s; set MASTER_PORT to a free one",
                             started->port, strerror(errno));
    bool *told = calloc((size_t)started->rank_count, sizeof *told);
    if (!told)
        error_out_of_memory(wait->error);
    while (told && missing > 0 && deadline_pause(wait) && await_socket(listener, POLLIN, wait)) {
        int line = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (line < 0)
            continue;
        int rank = answer_caller(line, data, bytes, started);
        missing -= rank > 0 && !told[rank];
        told[rank] = true;
        close(line);
    }
    free(told);
    close(listener);
    return missing == 0;
}

/* The store takes a byte that says what is asked, and then counts and counted strings. */
enum { STORE_VALIDATE = 0, STORE_SET = 1, STORE_GET = 3, STORE_ADD = 4, STORE_WAIT = 6 };
enum { STORE_MAGIC = 0x3C85F7CE };

typedef struct {
    int line;
    const deadline *wait;
} store;

static bool put(const store *to, const void *data, size_t bytes)
{
    return send_all(to->line, data, bytes, to->wait);
}

static bool put_counted(const store *to, const void *data, uint64_t bytes)
{
    return put(to, &bytes, sizeof bytes) && put(to, data, bytes);
}

static bool ask(const store *to, uint8_t what, const char *key)
{
    return put(to, &what, 1) && (what != STORE_WAIT || put(to, &(uint64_t){1}, sizeof(uint64_t))) &&
           put_counted(to, key, strlen(key));
}

typedef struct {
    char text[96];
} store_key;

static store_key key_for(const store *agent, const char *kind, int rank, int64_t request)
{
    store_key key;
    (void)snprintf(key.text, sizeof key.text, "/reel/%" PRIx64 "/%s/%d/%" PRId64,
                   job_mark(agent->wait->started), kind, rank, request);
    return key;
}

/* Returns the sum, or -1. */
static int64_t add_to(const store *agent, store_key key, int64_t amount)
{
    bool added = ask(agent, STORE_ADD, key.text) && put(agent, &amount, sizeof amount) &&
                 receive_all(agent->line, &amount, sizeof amount, agent->wait);
    return added ? amount : -1;
}

/* The store outlives a context, and ranks that died. So a rank numbers its requests, and gives a
 * receipt for each answer. */
static bool request_from_store(const store *agent, void *data, size_t bytes)
{
    int rank = agent->wait->started->rank;
    int64_t request = add_to(agent, key_for(agent, "requests", rank, 0), 1);
    store_key answer = key_for(agent, "answer", rank, request);
    uint64_t length = 0;
    return request > 0 && ask(agent, STORE_WAIT, answer.text) &&
           receive_all(agent->line, &(uint8_t){0}, 1, agent->wait) &&
           ask(agent, STORE_GET, answer.text) &&
           receive_all(agent->line, &length, sizeof length, agent->wait) && length == bytes &&
           receive_all(agent->line, data, bytes, agent->wait) &&
           add_to(agent, key_for(agent, "receipt", rank, request), 1) > 0;
}

static bool answer_through_store(const store *agent, int rank, const void *data, size_t bytes)
{
    for (int64_t answered = 0; deadline_pause(agent->wait); poll(NULL, 0, 1)) {
        int64_t request = add_to(agent, key_for(agent, "requests", rank, 0), 0);
        int64_t receipts = add_to(agent, key_for(agent, "receipt", rank, request), 0);
        if (request < 0 || receipts < 0)
            return false;
        /* A rank that has its answer may already be asking for the next. */
        if (answered && add_to(agent, key_for(agent, "receipt", rank, answered), 0) > 0)
            return true;
        if (receipts > 0 || request == answered)
            continue;
        answered = request;
        if (!ask(agent, STORE_SET, key_for(agent, "answer", rank, request).text) ||
            !put_counted(agent, data, bytes))
            return false;
    }
    return false;
}

static bool pass_through(const store *agent, void *data, size_t bytes)
{
    const launcher *started = agent->wait->started;
    bool passed = put(agent, &(uint8_t){STORE_VALIDATE}, 1) &&
                  put(agent, &(uint32_t){STORE_MAGIC}, sizeof(uint32_t));
    if (started->rank > 0)
        return passed && request_from_store(agent, data, bytes);
    for (int rank = 1; passed && rank < started->rank_count; rank++)
        passed = answer_through_store(agent, rank, data, bytes);
    return passed;
}

bool rendezvous_share(void *data, size_t bytes, const deadline *wait)
{
    const launcher *started = wait->started;
    if (!started->has_store)
        return started->rank == 0 ? tell_all_ranks(data, bytes, wait)
                                  : ask_rank_0(data, bytes, wait);
    store agent = {call_master(wait), wait};
    if (agent.line < 0)
        return false;
    bool passed = pass_through(&agent, data, bytes);
    close(agent.line);
    return passed || deadline_fail(wait,
                                   "torchrun's store at port %d of %s broke off; before PyTorch "
                                   "2.2, set NCCL_COMM_ID to that host and a free port",
                                   started->port, started->host);
}
