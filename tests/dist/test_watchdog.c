/* The thread that frees a host that is stuck in the driver. */
#include "dist/watchdog.h"
#include "tests/support/support.h"

#include <semaphore.h>

typedef struct {
    int questions, bites;
    sem_t bitten;
} witness;

static bool refuse(void *user, double seconds_armed)
{
    ((witness *)user)->questions++;
    return seconds_armed < 0;
}

static void bite(void *user)
{
    witness *seen = user;
    seen->bites++;
    sem_post(&seen->bitten);
}

static watchdog *start_for(witness *seen)
{
    sem_init(&seen->bitten, 0, 0);
    watchdog *guard = watchdog_start((watchdog_duty){refuse, bite, seen});
    assert_non_null(guard);
    return guard;
}

static void it_frees_an_owner_that_is_stuck(void **state)
{
    (void)state;
    witness seen = {0};
    watchdog *guard = start_for(&seen);
    watchdog_arm(guard);
    sem_wait(&seen.bitten);
    assert_false(watchdog_disarm(guard));
    watchdog_provoke(guard);
    watchdog_stop(guard);
    assert_int_equal(seen.bites, 1);
}

static void it_bites_only_when_armed_or_provoked(void **state)
{
    (void)state;
    for (int provoked = 0; provoked < 2; provoked++) {
        witness seen = {0};
        watchdog *guard = start_for(&seen);
        if (provoked)
            watchdog_provoke(guard);
        watchdog_stop(guard);
        assert_int_equal(seen.questions, 0);
        assert_int_equal(seen.bites, provoked);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_frees_an_owner_that_is_stuck),
        cmocka_unit_test(it_bites_only_when_armed_or_provoked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
