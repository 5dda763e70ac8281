/* The CPU without its C compiler, and after a process was killed while that ran. */
#include "device/files.h"
#include "tests/runtime/models.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* The folder is the cache and TMPDIR too. */
static int set_up(void **folder)
{
    *folder = test_folder_new();
    setenv("REEL_CACHE_DIR", *folder, 1);
    setenv("TMPDIR", *folder, 1);
    return chdir(*folder);
}

static int tear_down(void **folder)
{
    unsetenv("REEL_CC");
    unsetenv("TMPDIR");
    test_folder_remove(*folder);
    return 0;
}

typedef struct {
    int warnings, distinct_kernels;
    float loss;
} outcome;

static void count_warning(reel_log_level level, const char *message, void *count)
{
    assert_contains(message, "through the interpreter: no C compiler");
    *(int *)count += level == REEL_LOG_WARNING;
}

/* In 16 bits and with accumulation, so that the step has several programs. */
static outcome train(int accumulate)
{
    outcome got = {0};
    reel_context *ctx = reel_open(
        &(reel_options){.device = "cpu", .log = count_warning, .log_user = &got.warnings});
    reel_step *step = reel_compile(record_perceptron(ctx, accumulate),
                                   &(reel_compile_options){.precision = REEL_BF16});
    for (int batch = 0; batch < 6; batch++)
        run_batch(step, batch);
    reel_step_info info;
    reel_describe_step(step, &info);
    got.distinct_kernels = info.distinct_kernels;
    got.loss = fetch_float(step, "loss");
    assert_ok(ctx);
    reel_close(ctx);
    return got;
}

static void without_a_compiler_the_cache_serves_or_else_the_interpreter(void **state)
{
    (void)state;
    setenv("REEL_CC", "no-such-compiler", 1);
    outcome cold = train(2);
    assert_int_equal(cold.warnings, 1);
    assert_int_equal(cold.distinct_kernels, 0);

    unsetenv("REEL_CC");
    outcome compiled = train(2);
    assert_close(cold.loss, compiled.loss, 1e-2);

    setenv("REEL_CC", "no-such-compiler", 1);
    outcome warm = train(2);
    assert_int_equal(warm.warnings, 0);
    assert_true(warm.distinct_kernels > 0);
    assert_close(warm.loss, compiled.loss, 0);

    /* The cache has some of this step's programs, but not that of a middle micro-step. */
    outcome mixed = train(3);
    assert_int_equal(mixed.warnings, 1);
    unsetenv("REEL_CC");
    assert_close(mixed.loss, train(3).loss, 1e-2);
}

static size_t count_files(const char *pattern)
{
    glob_t found;
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static void what_a_killed_compile_leaves_is_swept_and_nothing_else(void **state)
{
    (void)state;
    static const char killer[] = "#!/bin/sh\n: >\"$TMPDIR/temporary.o\"\nkill -KILL $PPID\n";
    assert_true(file_create(AT_FDCWD, "killer", killer, strlen(killer)));
    assert_int_equal(chmod("killer", 0700), 0);
    pid_t victim = fork();
    if (victim == 0) {
        setenv("REEL_CC", "./killer", 1);
        reel_compile(record_line(reel_open(&(reel_options){.device = "cpu"}), 1), NULL);
        _exit(0);
    }
    int status = 0;
    waitpid(victim, &status, 0);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    assert_true(count_files("reel-scratch-*/temporary.o") > 0);

    scratch_folder busy;
    assert_true(scratch_open(&busy, &(error_slot){0}));
    assert_int_equal(mkdir("reel-master", 0700), 0);
    assert_int_equal(mkdir("reel-scratch-notes", 0700), 0);
    reel_close(reel_open(&(reel_options){.device = "cpu"}));
    assert_int_equal(count_files("reel-*"), 3);
    assert_int_equal(access(busy.path, F_OK), 0);
    scratch_remove(&busy);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(what_a_killed_compile_leaves_is_swept_and_nothing_else),
        TEST(without_a_compiler_the_cache_serves_or_else_the_interpreter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
