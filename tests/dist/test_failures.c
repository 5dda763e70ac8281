/* A rank that dies, stalls or never starts must end the others, with a message. The argument says
 * what rank 1 does. */
#include "tests/dist/job.h"
#include "tests/dist/model.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The deadline also covers the start of NCCL, which takes seconds on a busy machine. */
enum { DEADLINE_SECONDS = 1, GPU_DEADLINE_SECONDS = 12, STALL_SECONDS = 120, PROMPT_SECONDS = 50 };

static int be_rank(const char *mishap)
{
    bool unlucky = job_enter() == 1;
    if (unlucky && strcmp(mishap, "is-late") == 0)
        sleep(STALL_SECONDS);
    reel_options options = {.device = test_device()};
    options.rank_timeout_seconds = test_on_gpu() ? GPU_DEADLINE_SECONDS : DEADLINE_SECONDS;
    reel_context *ctx = reel_open(&options);
    reel_step *step = reel_compile(
        record_model(ctx, WITH_ADAMW),
        &(reel_compile_options){test_on_gpu() ? REEL_DEFAULT : REEL_EAGER, .bucket_bytes = 700});
    train_one_update(ctx, step, 0);
    if (!reel_error(ctx))
        (void)fputs("trained\n", stderr);
    if (unlucky && strcmp(mishap, "dies") == 0)
        (void)raise(SIGKILL);
    if (unlucky)
        sleep(STALL_SECONDS);
    /* With nothing that waits, the host would run ahead until it blocked in the driver. */
    while (reel_run(step) == REEL_OK)
        continue;
    (void)fprintf(stderr, "%s\n", reel_error(ctx));
    reel_close(ctx);
    (void)fputs("closed\n", stderr);
    return 1;
}

static job_result result;

static void check_ended(const char *message)
{
    assert_contains(result.output, message);
    assert_int_not_equal(result.status, 0);
    assert_true(result.seconds < PROMPT_SECONDS);
}

static void a_killed_rank_ends_the_job(void **state)
{
    (void)state;
    job_run(2, "dies", &result);
    check_ended("trained");
}

static void a_killed_rank_is_noticed_without_a_launcher(void **state)
{
    (void)state;
    job_run_bare(2, 2, "dies", &result);
    check_ended("rank 0 of 2, while waiting for the collectives of a step");
    assert_contains(result.output, "closed");
}

static void a_stalled_rank_meets_the_deadline(void **state)
{
    (void)state;
    job_run(2, "stalls", &result);
    check_ended(test_on_gpu() ? "of a step: no answer" : "while waiting for the step's all_reduce");
    assert_contains(result.output, "closed");
}

static void a_missing_rank_meets_the_deadline(void **state)
{
    (void)state;
    job_run(2, "is-late", &result);
    check_ended("rank 0 of 2, while waiting for all ranks to start: no answer");
    assert_contains(result.output, "closed");
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_killed_rank_ends_the_job),
        cmocka_unit_test(a_killed_rank_is_noticed_without_a_launcher),
        cmocka_unit_test(a_stalled_rank_meets_the_deadline),
        cmocka_unit_test(a_missing_rank_meets_the_deadline),
    };
    return count > 1 ? be_rank(arguments[1]) : cmocka_run_group_tests(tests, NULL, NULL);
}
