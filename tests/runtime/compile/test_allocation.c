/* Fails each allocation in turn. The linker sends the library's allocations here, and jansson is
 * told to. */
#include "tests/runtime/models.h"

#include <errno.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_realloc(void *old, size_t bytes);
void *__real_aligned_alloc(size_t alignment, size_t bytes);
void __real_free(void *memory);

static atomic_long allocations, doomed, live;

static bool fails(void)
{
    if (++allocations != doomed)
        return false;
    errno = ENOMEM;
    return true;
}

static void *counted(void *memory)
{
    live += memory != NULL;
    return memory;
}

void *__wrap_malloc(size_t bytes)
{
    return fails() ? NULL : counted(__real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t bytes)
{
    return fails() ? NULL : counted(__real_calloc(count, bytes));
}

void *__wrap_realloc(void *old, size_t bytes)
{
    if (!old)
        return __wrap_malloc(bytes);
    return fails() ? NULL : __real_realloc(old, bytes);
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes)
{
    return fails() ? NULL : counted(__real_aligned_alloc(alignment, bytes));
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes)
{
    *memory = __wrap_aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
    return *memory ? 0 : ENOMEM;
}

char *__wrap_strdup(const char *string)
{
    char *copy = __wrap_malloc(strlen(string) + 1);
    return copy ? memcpy(copy, string, strlen(string) + 1) : NULL;
}

void __wrap_free(void *memory)
{
    live -= memory != NULL;
    __real_free(memory);
}

typedef float scenario(reel_context *ctx, const char *path);

static float train(reel_context *ctx, reel_mode mode, const char *path)
{
    reel_step *step = reel_compile(record_perceptron(ctx, 2),
                                   &(reel_compile_options){mode, .precision = REEL_BF16});
    for (int batch = 0; batch < 3; batch++)
        run_batch(step, batch);
    float loss = 0;
    reel_fetch_start(step, "loss");
    reel_fetch_finish(step, "loss", &loss, sizeof loss);
    reel_save(ctx, path, &(reel_file_options){.only = "fc2.*"});
    return loss;
}

static float train_compiled(reel_context *ctx, const char *path)
{
    return train(ctx, REEL_DEFAULT, path);
}

static float train_eagerly(reel_context *ctx, const char *path)
{
    return train(ctx, REEL_EAGER, path);
}

static float load_and_inspect(reel_context *ctx, const char *path)
{
    float bias = 0;
    reel_timing timing;
    reel_load(ctx, path, &(reel_file_options){.only = "fc2.*"});
    reel_step *step = reel_compile(record_line(ctx, 1), NULL);
    reel_feed(step, "c", &bias, sizeof bias);
    reel_time(step, 1, &timing);
    const char *page = reel_explain(step, REEL_AS_HTML);
    reel_read(ctx, "fc2.bias", &bias, sizeof bias);
    return bias + (page ? (float)strlen(page) : 0);
}

static float train_from_a_file(reel_context *ctx, const char *path)
{
    reel_step *step = reel_load_step(ctx, path);
    float loss = 0;
    run_batch(step, 0);
    reel_fetch(step, "loss", &loss, sizeof loss);
    reel_save_step(step, path);
    return loss;
}

/* A run may get by without an allocation, but must then give the same result. */
static void fail_each_allocation(scenario *play, const char *path)
{
    const reel_options options = {.device = "cpu"};
    doomed = 0;
    reel_context *ctx = reel_open(&options);
    float expected = play(ctx, path);
    assert_ok(ctx);
    reel_close(ctx);
    for (long turn = 1;; turn++) {
        allocations = live = 0;
        doomed = turn;
        ctx = reel_open(&options);
        float result = play(ctx, path);
        if (reel_error(ctx) && reel_error_status(ctx) != REEL_OUT_OF_MEMORY)
            fail_msg("allocation %ld: %s", turn, reel_error(ctx));
        if (!reel_error(ctx) && result != expected)
            fail_msg("allocation %ld: no error, but %g instead of %g", turn, result, expected);
        reel_close(ctx);
        if (live != 0)
            fail_msg("allocation %ld: %ld blocks were not freed", turn, (long)live);
        if (allocations < turn)
            break;
    }
    print_message("%ld allocations\n", (long)allocations);
    assert_true(allocations > 20);
}

static void every_failure_is_an_error_and_leaks_nothing(void **state)
{
    (void)state;
    char *folder = test_folder_new();
    char path[4096];
    snprintf(path, sizeof path, "%s/model.safetensors", folder);
    json_set_alloc_funcs(__wrap_malloc, __wrap_free);
    fail_each_allocation(train_compiled, path);
    fail_each_allocation(train_eagerly, path);
    fail_each_allocation(load_and_inspect, path);
    doomed = 0;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_save_step(reel_compile(record_perceptron(ctx, 1), NULL), path);
    reel_close(ctx);
    fail_each_allocation(train_from_a_file, path);
    doomed = 0;
    test_folder_remove(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_failure_is_an_error_and_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
