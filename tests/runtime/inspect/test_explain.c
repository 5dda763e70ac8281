/* What reel_explain and reel_dump give. */
#include "tests/runtime/models.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const reel_compile_options for_hopper = {.precision = REEL_BF16, .target = "sm_90"};

static void the_text_has_every_pass_and_each_kernels_origin(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    const char *shown =
        reel_explain(reel_compile(record_perceptron(ctx, 1), &for_hopper), REEL_AS_TEXT);
    assert_ok(ctx);
    const char *parts[] = {"after autocast",      "after partition", "Saved and recomputed",
                           "Memory and launches", "__global__",      "comes from\n//   fc"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        assert_contains(shown, parts[i]);
    reel_close(ctx);
}

static void the_json_agrees_with_the_steps_facts(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_step *step = reel_compile(record_perceptron(ctx, 1), &for_hopper);
    reel_step_info info;
    reel_describe_step(step, &info);
    json_t *json = json_loads(reel_explain(step, REEL_AS_JSON), 0, NULL);
    assert_int_equal(json_integer_value(json_object_get(json, "kernels")), info.kernels);
    assert_int_equal(json_array_size(json_object_get(json, "launches")), info.kernels);
    assert_int_equal(json_array_size(json_object_get(json, "sources")), info.distinct_kernels);
    assert_close(json_real_value(json_object_get(json, "peak_mib")) * (1 << 20),
                 (double)info.peak_bytes, 1e-8);
    assert_true(info.kernels > 0 && info.peak_bytes > info.temporary_bytes);
    json_decref(json);
    reel_close(ctx);
}

static void names_stay_text(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_tape *tape = reel_tape_new(ctx);
    reel_scope_begin(tape, "%s", "a</script><b>*/\n#error\xff");
    reel_output(reel_exp(reel_input(tape, "x", REEL_F32, REEL_SHAPE(3))), "y");
    reel_step *step = reel_compile(tape, NULL);
    const char *page = reel_explain(step, REEL_AS_HTML);
    assert_ok(ctx);
    assert_contains(page, "a\\u003c/script>\\u003cb>");
    assert_null(strstr(page, "<b>"));
    assert_null(strstr(page, "http"));
    assert_null(strstr(strstr(reel_explain(step, REEL_AS_TEXT), "== Kernels"), "\n#error"));
    reel_close(ctx);
}

static void keep_message(reel_log_level level, const char *message, void *kept)
{
    snprintf(kept, 256, "%s: %s", level == REEL_LOG_WARNING ? "warning" : "progress", message);
}

static void the_variable_dumps_every_step_and_never_fails_one(void **state)
{
    (void)state;
    char *folder = test_folder_new();
    char message[256] = "";
    assert_int_equal(chdir(folder), 0);
    reel_context *ctx =
        reel_open(&(reel_options){.device = "cpu", .log = keep_message, .log_user = message});
    setenv("REEL_DUMP", "new/folder", true);
    reel_compile(record_line(ctx, 1), &for_hopper);
    reel_compile(record_line(ctx, 1), &for_hopper);
    assert_string_equal(message, "progress: wrote new/folder/step-2/index.html");
    assert_int_equal(access("new/folder/step-1/0-tape.txt", R_OK), 0);
    assert_int_equal(access("new/folder/step-2/kernels", R_OK), 0);

    setenv("REEL_DUMP", "new/folder/step-1/index.html", true);
    reel_step *step = reel_compile(record_line(ctx, 1), &for_hopper);
    unsetenv("REEL_DUMP");
    assert_ok(ctx);
    assert_contains(message, "warning: REEL_DUMP: cannot write");
    assert_int_equal(reel_dump(step, "new/folder/step-1/index.html"), REEL_FILE_ERROR);
    reel_close(ctx);
    test_folder_remove(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_text_has_every_pass_and_each_kernels_origin),
        cmocka_unit_test(the_json_agrees_with_the_steps_facts),
        cmocka_unit_test(names_stay_text),
        cmocka_unit_test(the_variable_dumps_every_step_and_never_fails_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
