/* Ranks are threads here, and meet on a loopback port that the system has just given out. With the
 * argument "torchrun" this is a rank, and meets the others through torchrun's store. */
#include "dist/rendezvous.h"
#include "tests/support/support.h"

#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    launcher started;
    pthread_t thread;
    error_slot error;
    char message[128];
    bool met;
} rank;

/* Returns the socket that holds the port. */
static int take_port(int *port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int holder = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    assert_int_equal(bind(holder, (struct sockaddr *)&address, sizeof address), 0);
    getsockname(holder, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    *port = ntohs(address.sin_port);
    return holder;
}

static void *meet(void *data)
{
    rank *self = data;
    deadline wait = deadline_begin(&self->started, &self->error, "all ranks to start");
    self->met = rendezvous_share(self->message, sizeof self->message, &wait);
    return NULL;
}

static void start(rank *self, int number, int port, const char *job, double seconds)
{
    *self = (rank){
        .started = {"srun", number, 3, .host = "127.0.0.1", port, .timeout_seconds = seconds}};
    (void)snprintf(self->started.job, sizeof self->started.job, "%s", job);
    if (number == 0)
        (void)snprintf(self->message, sizeof self->message, "the id of %s", job);
    assert_int_equal(pthread_create(&self->thread, NULL, meet, self), 0);
}

/* Rank 0 starts after rank 1, and before a rank of another job that was given the same port. */
static void only_the_jobs_own_ranks_are_told(void **state)
{
    (void)state;
    int port, holder = take_port(&port);
    rank ranks[3], stranger;
    start(&ranks[1], 1, port, "ours", 60);
    usleep(100000);
    start(&ranks[0], 0, port, "ours", 60);
    start(&stranger, 2, port, "theirs", 0.3);
    pthread_join(stranger.thread, NULL);
    assert_false(stranger.met);
    assert_string_equal(stranger.message, "");
    start(&ranks[2], 2, port, "ours", 60);
    for (int i = 0; i < 3; i++) {
        pthread_join(ranks[i].thread, NULL);
        assert_true(ranks[i].met);
        assert_string_equal(ranks[i].message, "the id of ours");
    }
    close(holder);
}

static void assert_fails(int number, int port, const char *message)
{
    rank lonely;
    start(&lonely, number, port, "ours", 0.1);
    pthread_join(lonely.thread, NULL);
    assert_false(lonely.met);
    assert_contains(lonely.error.message, message);
}

static void a_failure_names_its_cause(void **state)
{
    (void)state;
    int port, holder = take_port(&port);
    assert_fails(0, port, "rank 0 of 3, while waiting for all ranks to start: no answer");
    assert_fails(1, port, "of 127.0.0.1");
    assert_int_equal(listen(holder, 1), 0);
    assert_fails(0, port, "set MASTER_PORT to a free one");
    close(holder);
}

static int meet_twice_under_torchrun(void)
{
    for (int round = 0; round < 2; round++) {
        rank self = {0};
        launcher_read(&self.started, &self.error);
        self.message[0] = (char)(self.started.rank == 0 ? 'a' + round : 0);
        meet(&self);
        printf("%s%s\n", self.message, self.error.message);
        if (!self.started.has_store || !self.met || self.message[0] != 'a' + round)
            return 1;
    }
    return 0;
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_the_jobs_own_ranks_are_told),
                                       cmocka_unit_test(a_failure_names_its_cause)};
    return count > 1 && strcmp(arguments[1], "torchrun") == 0
               ? meet_twice_under_torchrun()
               : cmocka_run_group_tests(tests, NULL, NULL);
}
