/* Machines that lack something: finding libraries, running without them, and saying so. */
#include "tests/support/support.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "device/cpu/compiler.h"
#include "device/files.h"
#include "device/gpu.h"
#include "device/libraries.h"

typedef struct {
    error_slot error;
    arena memory;
    char *folder;
    text said; /* warnings and findings, a line each */
} machine;

static int set_up(void **state)
{
    machine *self = calloc(1, sizeof *self);
    assert_non_null(self);
    self->memory.error = &self->error;
    self->said.memory = &self->memory;
    self->folder = test_folder_new();
    *state = self;
    return 0;
}

static int tear_down(void **state)
{
    static const char *const variables[] = {"REEL_CC",   "REEL_SAMPLE",  "REEL_THREADS",
                                            "CUDA_HOME", "CONDA_PREFIX", "VIRTUAL_ENV"};
    machine *self = *state;
    for (int i = 0; i < COUNT_OF(variables); i++)
        unsetenv(variables[i]);
    test_folder_remove(self->folder);
    arena_release(&self->memory);
    free(self);
    return 0;
}

static void keep_warning(reel_log_level level, const char *message, void *user)
{
    if (level == REEL_LOG_WARNING)
        text_printf(&((machine *)user)->said, "%s\n", message);
}

/* The sum of 0 + 1 + ... + 4, twice compiled. */
static reel_context *add_up(machine *self, const char *device, float *sum)
{
    reel_context *ctx =
        reel_open(&(reel_options){.device = device, .log = keep_warning, .log_user = self});
    reel_tape *tape = reel_tape_new(ctx);
    reel_output(reel_sum_all(reel_cast(reel_arange(tape, 5), REEL_F32)), "sum");
    reel_compile(tape, NULL);
    reel_step *step = reel_compile(tape, NULL);
    reel_run(step);
    reel_fetch(step, "sum", sum, sizeof *sum);
    return ctx;
}

static void the_cpu_loads_no_gpu_library(void **state)
{
    machine *self = *state;
    float sum = 0;
    reel_close(add_up(self, "cpu", &sum));
    assert_close(sum, 10, 0);
    text maps = {.memory = &self->memory};
    assert_true(file_read(AT_FDCWD, "/proc/self/maps", &maps));
    assert_null(strstr(text_string(&maps), "/libcu"));
    assert_null(strstr(text_string(&maps), "/libnv"));
}

static void expect_refusal(machine *self, const char *device, const char *part)
{
    float sum = 0;
    reel_context *ctx = add_up(self, device, &sum);
    assert_fails_with(ctx, part);
    reel_close(ctx);
}

static void what_cannot_run_gets_one_message(void **state)
{
    expect_refusal(*state, "gpu", "use cpu, cuda or cuda:N");
    expect_refusal(*state, "cuda:-1", "unknown device");
    error_slot why = {0};
    expect_refusal(*state, "cuda:999", gpu_count(&why) ? "there is no cuda:999" : why.message);
    setenv("REEL_CC", "false", 1);
    expect_refusal(*state, "cpu", "false could not compile a kernel");
    setenv("REEL_THREADS", "many", 1);
    expect_refusal(*state, "cpu", "REEL_THREADS is \"many\"");
}

static void keep_finding(const reel_finding *finding, void *user)
{
    text_printf(&((machine *)user)->said, "%s %d %s\n", finding->part, finding->health,
                finding->detail);
}

static void the_doctor_tells_missing_from_broken(void **state)
{
    machine *self = *state;
    setenv("REEL_CC", "no-such-compiler", 1);
    assert_true(reel_doctor("cpu", keep_finding, self));
    assert_contains(text_string(&self->said), "C compiler 1 no C compiler was found; REEL_CC");
    assert_contains(text_string(&self->said), "\ncpu 0 ");
    setenv("REEL_CC", "false", 1);
    assert_false(reel_doctor("cpu", keep_finding, self));
    assert_contains(text_string(&self->said), "\ncpu 2 ");
}

/* Only under its versioned name, with no development link. */
static const char *install_sample(machine *self, const char *below)
{
    char *path = arena_printf(&self->memory, "%s/%s/libreel_sample.so.7", self->folder, below);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    c_compiler compiler;
    text binary = {.memory = &self->memory};
    c_compiler_find(&compiler);
    assert_true(c_compiler_build(&compiler, "int answer(void) { return 42; }", &binary));
    assert_true(file_create(AT_FDCWD, path, binary.data, binary.length));
    return path;
}

/* The path that was opened, or the error. */
static const char *find_sample(machine *self, const char *symbol)
{
    static const library_description wanted = {"Sample",
                                               "REEL_SAMPLE",
                                               {"libreel_sample.so.8", "libreel_sample.so.7"},
                                               "sample",
                                               "get it"};
    const library_symbol symbols[] = {{symbol, 0}, {0}};
    error_slot error = {0};
    library found;
    int (*answer)(void) = NULL;
    if (!library_open(&found, &wanted, symbols, (void *)&answer, &error))
        return arena_string(&self->memory, error.message);
    assert_int_equal(answer(), 42);
    return arena_string(&self->memory, found.path);
}

static void libraries_are_found_where_installers_put_them(void **state)
{
    static const char *const installs[][3] = {
        {"VIRTUAL_ENV", "new [env]", "lib/python3.13/site-packages/nvidia/cu13/lib"},
        {"VIRTUAL_ENV", "old", "lib/python3.9/site-packages/nvidia/sample/lib"},
        {"CONDA_PREFIX", "conda", "lib"},
        {"CUDA_HOME", "toolkit", "lib64"},
        {"REEL_SAMPLE", "chosen", "."}};
    machine *self = *state;
    arena *memory = &self->memory;
    assert_string_equal(find_sample(self, "answer"), "Sample was not found (libreel_sample.so.8); "
                                                     "get it, or set REEL_SAMPLE to its path");
    for (int i = 0; i < COUNT_OF(installs); i++) {
        install_sample(self, arena_printf(memory, "%s/%s", installs[i][1], installs[i][2]));
        const char *root = arena_printf(memory, "%s/%s", self->folder, installs[i][1]);
        setenv(installs[i][0], root, 1);
        assert_int_equal(strncmp(find_sample(self, "answer"), root, strlen(root)), 0);
    }
    assert_contains(find_sample(self, "newer_function"), "undefined symbol: newer_function");
    setenv("REEL_SAMPLE", self->folder, 1);
    assert_contains(find_sample(self, "answer"), "holds no usable Sample");
    setenv("REEL_SAMPLE", "none", 1);
    assert_contains(find_sample(self, "answer"), "turned off");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_cpu_loads_no_gpu_library), /* first: the others do load them */
        TEST(what_cannot_run_gets_one_message),
        TEST(the_doctor_tells_missing_from_broken),
        TEST(libraries_are_found_where_installers_put_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
