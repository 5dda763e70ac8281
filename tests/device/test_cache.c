/* The disk cache: shared, damaged, unsafe, unwritable and full. */
#include "tests/support/compare.h"
#include "tests/support/environment.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device/kernels.h"
#include "device/shared.h"

enum { PROCESSES = 8 };

static const kernel_source sources[] = {
    {"one", "void one(int **out) { **out += 1; }", 0, false, NULL},
    {"ten", "void ten(int **out) { **out += 10; }", 0, false, NULL},
};

typedef struct {
    int sum, compiled, warnings;
    char warning[1024];
} outcome;

static void keep_warning(void *user, const char *message)
{
    outcome *into = user;
    into->warnings++;
    snprintf(into->warning, sizeof into->warning, "%s", message);
}

/* Loads and runs the sources from `first` on, twice over. */
static outcome run_from(int first)
{
    outcome result = {0};
    error_slot error = {0};
    device *on = device_open("cpu", &error, (warning_log){keep_warning, &result});
    int *sum = &result.sum, count = COUNT_OF(sources) - first;
    for (int round = 0; round < 2; round++) {
        device_function *functions[COUNT_OF(sources)];
        kernel_set *set = kernels_load(on, sources + first, count, functions);
        for (int i = 0; set && i < count; i++)
            on->does->launch(
                on, &(kernel_call){.function = functions[i], .blocks = 1, .arguments = &sum}, NULL);
        kernels_free(set);
    }
    result.compiled = (int)on->shared->kernels_compiled;
    device_close(on);
    return result;
}

static outcome expect_compiled(int count)
{
    outcome result = run_from(0);
    assert_int_equal(result.sum, 22);
    assert_int_equal(result.compiled, count);
    return result;
}

static int set_up(void **state)
{
    *state = test_folder_new();
    unsetenv("REEL_CACHE_MIB");
    return setenv("REEL_CACHE_DIR", *state, 1);
}

static int tear_down(void **state)
{
    test_folder_remove(*state);
    return 0;
}

static void for_each_path(const char *folder, const char *below, int (*change)(const char *path))
{
    char pattern[PATH_MAX];
    glob_t found;
    snprintf(pattern, sizeof pattern, "%s/%s", folder, below);
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        assert_int_equal(change(found.gl_pathv[i]), 0);
    globfree(&found);
}

static void another_program_finds_the_same_kernel(void **state)
{
    (void)state;
    assert_int_equal(expect_compiled(2).warnings, 0);
    expect_compiled(0);
    outcome second = run_from(1);
    assert_int_equal(second.sum, 20);
    assert_int_equal(second.compiled, 0);
}

/* The second of a family needs the first, and the two families' names clash. */
static void a_unit_holds_one_family(void **state)
{
    (void)state;
    const kernel_source mixed[] = {
        {"a", "enum { x }; void a(void) {}", 0, false, "first"},
        {"b", "enum { x }; void b(void) {}", 0, false, "second"},
        {"c", "int c(void) { return x; }", 0, false, "first"},
        {"d", "enum { x }; void d(void) {}", 0, false, NULL},
    };
    error_slot error = {0};
    device *on = device_open("cpu", &error, (warning_log){0});
    assert_true(kernels_compile(on, mixed, COUNT_OF(mixed)));
    device_close(on);
}

static void many_processes_start_on_one_empty_cache(void **state)
{
    (void)state;
    for (int i = 0; i < PROCESSES; i++) {
        if (fork() == 0)
            _exit(run_from(0).sum == 22 ? 0 : 1);
    }
    for (int i = 0, status = -1; i < PROCESSES; i++) {
        assert_true(wait(&status) > 0);
        assert_int_equal(status, 0);
    }
    expect_compiled(0);
}

static off_t size_of_file(const char *path)
{
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    return status.st_size;
}

static int cut_in_half(const char *path)
{
    return truncate(path, size_of_file(path) / 2);
}

/* Leaves the small entries, which point at the binaries, as they are. */
static int spoil_a_binary(const char *path)
{
    FILE *file = fopen(path, "r+");
    if (file && size_of_file(path) > 1024 && fseek(file, 1000, SEEK_SET) == 0)
        fputs("spoilt", file);
    return file ? fclose(file) : -1;
}

static void damaged_entries_are_rebuilt(void **state)
{
    expect_compiled(2);
    for_each_path(*state, "*/*", cut_in_half);
    expect_compiled(2);
    for_each_path(*state, "*/*", spoil_a_binary);
    expect_compiled(2);
    expect_compiled(0);
}

static int open_to_all(const char *path)
{
    return chmod(path, 0777);
}

static void what_others_can_write_is_not_loaded(void **state)
{
    expect_compiled(2);
    for_each_path(*state, "*/*", open_to_all);
    expect_compiled(2);
    for_each_path(*state, "*", open_to_all);
    outcome result = expect_compiled(4);
    assert_int_equal(result.warnings, 1);
    assert_contains(result.warning, "can be written by other users");
}

static void a_cache_that_cannot_be_made_only_warns(void **state)
{
    (void)state;
    setenv("REEL_CACHE_DIR", "/dev/null/cache", 1);
    outcome result = expect_compiled(4);
    assert_int_equal(result.warnings, 1);
    assert_contains(result.warning, "REEL_CACHE_DIR");
}

static void a_path_is_never_a_command(void **state)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/a b;$(exit 1) '\"*%%s", (char *)*state);
    assert_int_equal(mkdir(path, 0700), 0);
    setenv("REEL_CACHE_DIR", path, 1);
    setenv("TMPDIR", path, 1);
    expect_compiled(2);
    expect_compiled(0);
    unsetenv("TMPDIR");
}

static bool holds(const disk_cache *cache, int number)
{
    error_slot error = {0};
    arena memory = {.error = &error};
    bool found = cache_load(cache, cache_key_add((cache_key){0}, &number, sizeof number),
                            &(text){.memory = &memory});
    arena_release(&memory);
    return found;
}

static void the_least_used_entries_go_at_the_limit(void **state)
{
    (void)state;
    enum { ENTRIES = 200 };
    static const char data[30000];
    disk_cache cache;
    setenv("REEL_CACHE_MIB", "1", 1);
    cache_open(&cache);
    for (int i = 0; i < ENTRIES; i++) {
        cache_key key = cache_key_add((cache_key){0}, &i, sizeof i);
        assert_true(cache_store(&cache, key, data, sizeof data));
        assert_true(holds(&cache, 0));
        assert_true(cache_bytes_used(&cache) <= 1 << 20);
        usleep(1000); /* file times are only as fine as the system's tick */
    }
    assert_false(holds(&cache, 1));
    assert_true(holds(&cache, ENTRIES - 1));
    cache_close(&cache);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(another_program_finds_the_same_kernel),
        TEST(a_unit_holds_one_family),
        TEST(many_processes_start_on_one_empty_cache),
        TEST(damaged_entries_are_rebuilt),
        TEST(what_others_can_write_is_not_loaded),
        TEST(a_cache_that_cannot_be_made_only_warns),
        TEST(a_path_is_never_a_command),
        TEST(the_least_used_entries_go_at_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
