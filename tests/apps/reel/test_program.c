/* The `reel` program, run as a user runs it. */
#include "apps/common/options.h"
#include "tests/support/support.h"

#include <jansson.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    int status;
    char *output, *errors;
} outcome;

static char *contents(FILE *file)
{
    long length = (fseek(file, 0, SEEK_END), ftell(file));
    char *all = test_calloc(length + 1, 1);
    rewind(file);
    assert_int_equal(fread(all, 1, length, file), length);
    fclose(file);
    return all;
}

/* The words of `line` are separated by single spaces. */
static outcome run_reel(const char *line)
{
    char words[4096];
    char program[4096];
    const char *folder = getenv("REEL_BUILD_DIR");
    snprintf(program, sizeof program, "%s/reel", folder ? folder : "build");
    snprintf(words, sizeof words, "%s", line);
    char *arguments[16] = {program};
    char *rest = words;
    for (int count = 1; rest && *rest && count < 15; count++)
        arguments[count] = strsep(&rest, " ");

    FILE *output = tmpfile();
    FILE *errors = tmpfile();
    posix_spawn_file_actions_t redirections;
    posix_spawn_file_actions_init(&redirections);
    posix_spawn_file_actions_adddup2(&redirections, fileno(output), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&redirections, fileno(errors), STDERR_FILENO);
    pid_t child = 0;
    int status = 0;
    assert_int_equal(posix_spawn(&child, program, &redirections, NULL, arguments, environ), 0);
    posix_spawn_file_actions_destroy(&redirections);
    assert_true(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return (outcome){WEXITSTATUS(status), contents(output), contents(errors)};
}

static void forget(outcome *done)
{
    test_free(done->output);
    test_free(done->errors);
}

static double number(const json_t *line, const char *key)
{
    assert_true(json_is_number(json_object_get(line, key)));
    return json_number_value(json_object_get(line, key));
}

static void bench_prints_a_json_line_and_a_profile(void **state)
{
    (void)state;
    outcome done =
        run_reel("bench mlp --device=cpu --mode reduce-overhead --steps 1 --json --profile");
    assert_int_equal(done.status, 0);
    json_t *line = json_loads(done.output, 0, NULL);
    assert_string_equal(json_string_value(json_object_get(line, "workload")), "mlp");
    assert_string_equal(json_string_value(json_object_get(line, "device")), "cpu");
    assert_true(number(line, "min_ms") <= number(line, "step_ms"));
    assert_true(number(line, "step_ms") <= number(line, "max_ms"));
    assert_close(number(line, "forward_ms") + number(line, "backward_ms") +
                     number(line, "update_ms"),
                 number(line, "step_ms"), 1e-4);
    assert_true(number(line, "first_step_s") > 0 && number(line, "kernels") > 0);
    assert_true(number(line, "temporaries_mib") < number(line, "peak_mib"));
    assert_true(number(line, "last_loss") < number(line, "first_loss"));
    assert_contains(done.errors, "fc2: matmul");
    json_decref(line);
    forget(&done);
}

static void explain_plans_for_a_target_within_a_budget(void **state)
{
    (void)state;
    outcome done = run_reel("explain char --target sm_90 --memory_budget=0.75GiB --json");
    assert_int_equal(done.status, 0);
    json_t *line = json_loads(done.output, 0, NULL);
    assert_true(number(line, "temporaries_mib") <= 768);
    assert_true(number(line, "peak_mib") > number(line, "temporaries_mib"));
    json_decref(line);
    forget(&done);
}

static void explain_plans_for_ranks_and_warns_of_idle_options(void **state)
{
    (void)state;
    outcome done =
        run_reel("explain tiny --ranks 4 --shard_weights machine --split_weights *.c_fc.weight:0");
    assert_int_equal(done.status, 0);
    assert_non_null(strstr(done.output, "4 ranks: 4 data parallel x 1 tensor parallel"));
    assert_non_null(strstr(done.errors, "--split_weights splits nothing"));
    assert_non_null(strstr(done.errors, "plans all ranks on one machine"));
    forget(&done);
}

static void save_writes_a_step_that_loads(void **state)
{
    (void)state;
    char *folder = test_folder_new();
    char line[2048];
    snprintf(line, sizeof line, "save mlp --device cpu --to %s/step --checkpoint %s/start", folder,
             folder);
    outcome done = run_reel(line);
    assert_int_equal(done.status, 0);
    assert_contains(done.output, "outputs: loss");
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu", .without_compiler = true});
    snprintf(line, sizeof line, "%s/step", folder);
    assert_non_null(reel_load_step(ctx, line));
    snprintf(line, sizeof line, "%s/start", folder);
    assert_int_equal(reel_load(ctx, line, NULL), REEL_OK);
    reel_close(ctx);
    forget(&done);
    test_folder_remove(folder);
}

static void a_wrong_command_gives_one_line_and_fails(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"train", "no command \"train\""},
        {"bench", "name a workload"},
        {"bench mlp gpt5", "no workload \"gpt5\""},
        {"bench mlp --fast", "no option --fast"},
        {"bench mlp --target=sm_90", "no option --target"},
        {"bench mlp --mode", "--mode needs a value"},
        {"bench mlp --mode=quick", "--mode is \"quick\""},
        {"bench mlp --steps=0", "--steps is \"0\""},
        {"bench mlp --json=no", "takes no value"},
        {"bench mlp --device=tpu", "unknown device \"tpu\""},
        {"save mlp", "--to"},
        {"explain mlp --target=sm_9", "no target \"sm_9\""},
        {"explain mlp --target=sm_75 --precision=bf16", "use f16"},
        {"explain mlp --target=sm_90 --memory-budget=1KiB", "need"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        outcome done = run_reel(cases[i][0]);
        assert_contains(done.errors, cases[i][1]);
        assert_string_equal(strchr(done.errors, '\n'), "\n");
        assert_string_equal(done.output, "");
        assert_int_not_equal(done.status, 0);
        forget(&done);
    }
}

static void sizes_are_read_as_people_write_them(void **state)
{
    (void)state;
    size_t bytes = 0;
    assert_true(parse_bytes("2.5GiB", &bytes) && bytes == (size_t)5 << 29);
    assert_true(parse_bytes("3 gb", &bytes) && bytes == 3000000000);
    assert_true(parse_bytes("4096", &bytes) && bytes == 4096);
    const char *wrong[] = {"", "GiB", "-1GiB", "3GiBs", "1e30", "0.1", "nan"};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
        assert_false(parse_bytes(wrong[i], &bytes));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bench_prints_a_json_line_and_a_profile),
        cmocka_unit_test(explain_plans_for_ranks_and_warns_of_idle_options),
        cmocka_unit_test(save_writes_a_step_that_loads),
        cmocka_unit_test(explain_plans_for_a_target_within_a_budget),
        cmocka_unit_test(a_wrong_command_gives_one_line_and_fails),
        cmocka_unit_test(sizes_are_read_as_people_write_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
