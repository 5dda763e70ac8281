/* Contests between small CPU kernels, some of which misbehave in the ways that tuning must survive.
 */
#include "runtime/tune/autotune.h"

#include "inductor/launch/assembly.h"
#include "tests/support/support.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Each doubles the 256 floats of x into y, or fails to. */
static const char *const right = "y[i] = 2 * x[i];";
static const char *const slow = "for (volatile int j = 0; j < 2000; j++) y[i] = 2 * x[i];";
static const char *const wrong = "y[i] = i == 200 ? 7 : 2 * x[i];";
static const char *const idle = "if (i > 0) y[i] = 2 * x[i];";
static const char *const overwriting = "y[i] = y[i + 1] = 2 * x[i];";
static const char *const overreading = "y[i] = 2 * x[i] + 0 * x[i - 1];";
static const char *const broken = "y[i] = XBLOCK;";
static const char *const deadly = "void _exit(int); _exit(42);";

typedef struct {
    int winner;
    char warnings[4096], progress[1024];
    error_slot error;
} outcome;

static const char *lower_statement(site *at, const void *statements, int number)
{
    const char *statement = ((const char *const *)statements)[number];
    const char *source = arena_printf(at->memory,
                                      "void $(float *const *a, long block, void *scratch) {\n"
                                      "float *x = a[0], *y = a[1];\n"
                                      "for (int i = 0; i < 256; i++) { %s }\n}\n",
                                      statement);
    launch *made = site_kernel(at, &(kernel){.name = "twice", .source = source}, size_of(1));
    site_pass_view(at, made, &at->inputs[0], false);
    site_pass_view(at, made, &at->results[0], true);
    return statement;
}

static void add_warning(void *to, const char *message)
{
    char *all = ((outcome *)to)->warnings;
    snprintf(all + strlen(all), sizeof((outcome *)to)->warnings - strlen(all), "%s\n", message);
}

static void set_progress(void *to, const char *message)
{
    snprintf(((outcome *)to)->progress, sizeof((outcome *)to)->progress, "%s", message);
}

/* On a device of its own, as a new process would. The last statement is the reference, and with a
 * brief tuner the first. */
static void hold_contest(const char *const *statements, int count, bool brief, double seconds,
                         outcome *out)
{
    *out = (outcome){0};
    arena memory = {.error = &out->error};
    device *on = device_open("cpu", &out->error, (warning_log){add_warning, out});
    tuner contests = {.known = {.memory = &memory}, .brief = brief};
    const int reference = brief ? 0 : count - 1;
    program code = {.target = on->target, .sizes = size_table_new(&out->error)};
    site at = {.memory = &memory,
               .options = &(inductor_options){.target = on->target, .tuner = &contests},
               .assembly =
                   &(assembly){&code, {.memory = &memory}, {.memory = &memory}, .faults = NULL},
               .origin = "twice",
               .op = &(node){.op = OP_MUL}};
    const shape floats = {1, {size_of(256)}};
    const view x = site_scratch(&at, REEL_F32, &floats), y = site_scratch(&at, REEL_F32, &floats);
    at.inputs = &x;
    at.results = &y;
    site_choose(&at, lower_statement, statements, count, reference);
    assert_int_equal(contests.contests.count, !brief);
    site_choose_few(&at, lower_statement, statements, count, reference);
    assert_int_equal(contests.contests.count, 1);

    autotune(on, &contests,
             &(autotune_options){.seconds = seconds, .progress = {set_progress, out}});
    out->winner = contests.contests.items[0]->winner;
    site_choose_few(&at, lower_statement, statements, count, reference);
    const int way = contests.contests.items[0]->candidates.items[out->winner].way;
    assert_non_null(strstr(code.launches.items[2]->kernel->source, statements[way]));
    device_close(on);
    size_table_release(code.sizes);
    arena_release(&memory);
}

#define HOLD(seconds, out, ...)                                                                    \
    hold_contest((const char *[]){__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__})), false,  \
                 seconds, out)

static int use_new_cache(void **state)
{
    *state = test_folder_new();
    return setenv("REEL_CACHE_DIR", *state, 1);
}

static int remove_cache(void **state)
{
    test_folder_remove(*state);
    return 0;
}

static void test_the_fastest_wins_and_is_remembered(void **state)
{
    (void)state;
    outcome got;
    HOLD(0, &got, slow, right);
    assert_int_equal(got.winner, 0);
    assert_non_null(strstr(got.warnings, "ran out of time with 1 of 1"));
    HOLD(600, &got, slow, right);
    assert_int_equal(got.winner, 1);
    assert_non_null(strstr(got.progress, "tuning 1/1, twice"));
    assert_string_equal(got.warnings, "");
    HOLD(0, &got, slow, right);
    assert_int_equal(got.winner, 1);
    assert_string_equal(got.progress, "");
    assert_string_equal(got.warnings, "");
}

static void test_a_brief_tuner_times_three_ways_and_may_stop_quietly(void **state)
{
    (void)state;
    const char *const statements[] = {slow, slow, right, wrong};
    outcome got;
    hold_contest(statements, COUNT_OF(statements), true, 0, &got);
    assert_int_equal(got.winner, 0);
    assert_non_null(strstr(got.progress, "ran out of time"));
    assert_string_equal(got.warnings, "");
    hold_contest(statements, COUNT_OF(statements), true, 600, &got);
    assert_int_equal(got.winner, 1);
    assert_string_equal(got.warnings, "");
}

static void test_faulty_candidates_are_dropped_for_good(void **state)
{
    (void)state;
    outcome got;
    HOLD(600, &got, wrong, idle, overwriting, overreading, broken, slow);
    assert_string_equal(got.error.message, "");
    assert_int_equal(got.winner, 5);
    const char *const reports[] = {
        "7 : 2 * x[i];: it disagrees", "if (i > 0) y[i] = 2 * x[i];: it disagrees",
        "it wrote past the end", "x[i - 1];: it disagrees", "dropped y[i] = XBLOCK"};
    for (int i = 0; i < COUNT_OF(reports); i++)
        if (!strstr(got.warnings, reports[i]))
            fail_msg("\"%s\" is not in:\n%s", reports[i], got.warnings);
    HOLD(0, &got, wrong, idle, overwriting, overreading, broken, slow);
    assert_int_equal(got.winner, 5);
    assert_string_equal(got.warnings, "");
    HOLD(0, &got, wrong, broken);
    assert_non_null(strstr(got.error.message, "every candidate has failed"));
}

static void test_a_candidate_that_ended_a_process_is_dropped(void **state)
{
    (void)state;
    outcome got;
    pid_t child = fork();
    if (child == 0) {
        HOLD(600, &got, deadly, right);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(WEXITSTATUS(status), 42);
    HOLD(600, &got, deadly, right);
    assert_int_equal(got.winner, 1);
    assert_non_null(strstr(got.warnings, "a process died while it was running"));
}

/* As when a user presses Ctrl-C. With no time, the second contest can only recall. */
static void test_a_brief_tuner_never_blames_the_usual_way(void **state)
{
    (void)state;
    const char *const statements[] = {deadly, right};
    outcome got;
    pid_t child = fork();
    if (child == 0) {
        hold_contest(statements, 2, true, 600, &got);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(WEXITSTATUS(status), 42);
    hold_contest(statements, 2, true, 0, &got);
    assert_int_equal(got.winner, 0);
    assert_string_equal(got.warnings, "");
}

#define WITH_NEW_CACHE(test) cmocka_unit_test_setup_teardown(test, use_new_cache, remove_cache)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_NEW_CACHE(test_a_candidate_that_ended_a_process_is_dropped),
        WITH_NEW_CACHE(test_a_brief_tuner_never_blames_the_usual_way),
        WITH_NEW_CACHE(test_the_fastest_wins_and_is_remembered),
        WITH_NEW_CACHE(test_a_brief_tuner_times_three_ways_and_may_stop_quietly),
        WITH_NEW_CACHE(test_faulty_candidates_are_dropped_for_good),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
