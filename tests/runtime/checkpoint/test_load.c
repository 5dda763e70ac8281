/* Loading what others wrote: other dtypes, prefixes and shards, in little memory. torch_peer.py has
 * the files that PyTorch writes. */
#include "core/dtype.h"
#include "core/random.h"
#include "device/files.h"
#include "tests/formats/samples.h"
#include "tests/runtime/models.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int enter_new_folder(void **folder)
{
    *folder = test_folder_new();
    return chdir(*folder);
}

static int remove_folder(void **folder)
{
    test_folder_remove(*folder);
    return 0;
}

static void declare(reel_context *ctx, const char *name, reel_dtype dtype, int64_t count,
                    double value)
{
    reel_param(reel_tape_new(ctx), name, dtype, REEL_SHAPE(count), reel_init_constant(value));
}

static void save_one(const char *path, const char *name, reel_dtype dtype, int64_t count,
                     double value)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    declare(ctx, name, dtype, count, value);
    reel_save(ctx, path, NULL);
    assert_ok(ctx);
    reel_close(ctx);
}

static void write_text(const char *path, const char *contents)
{
    sample_write((sample){path, contents, strlen(contents)}, path);
}

typedef enum { LOAD_FIRST, DECLARE_FIRST, USE_FIRST, ORDERS } order;

/* The sizes lie on both sides of a piece, and of what is copied to wait. */
static void floats_convert_whenever_the_variable_is_declared(void **state)
{
    (void)state;
    static const int64_t counts[] = {0, 1, 77, 262145, 1100000};
    for (uint64_t seed = 0; seed < 60; seed++) {
        reel_dtype from = (reel_dtype)(random_bits(seed, 0) % 4),
                   to = (reel_dtype)(random_bits(seed, 1) % 4);
        int64_t count = counts[seed < 6 ? 3 + seed % 2 : seed % 3];
        order when = (order)(seed < 6 ? seed / 2 : random_bits(seed, 2) % ORDERS);
        from = count == counts[4] ? REEL_F64 : from;
        void *stored = malloc(count * 8 + 1), *loaded = malloc(count * 8 + 1);
        reel_context *ctx = test_open(seed);
        reel_param(reel_tape_new(ctx), "w", from, REEL_SHAPE(count), reel_init_uniform(-9, 9));
        reel_read(ctx, "w", stored, count * dtype_bytes(from));
        reel_save(ctx, "file", NULL);
        reel_close(ctx);

        ctx = test_open(0);
        if (when != LOAD_FIRST)
            declare(ctx, "w", to, count, 0);
        if (when == USE_FIRST)
            reel_variable_pointer(ctx, "w");
        reel_load(ctx, "file", NULL);
        declare(ctx, "w", to, count, 0);
        if (seed % 4 < 2)
            reel_variable_pointer(ctx, "w");
        reel_read(ctx, "w", loaded, count * dtype_bytes(to));
        assert_ok(ctx);
        for (int64_t i = 0; i < count; i++)
            assert_close(scalar_load(loaded, to, i).real,
                         scalar_cast(scalar_load(stored, from, i), from, to).real, 0);
        reel_close(ctx);
        free(stored);
        free(loaded);
    }
}

static void only_floats_convert_and_only_once(void **state)
{
    (void)state;
    save_one("file", "w", REEL_BF16, 1, 3);
    reel_context *ctx = test_open(0);
    reel_load(ctx, "file", NULL);
    reel_state(reel_tape_new(ctx), "w", REEL_I32, REEL_SHAPE(1), reel_init_constant(0));
    assert_fails_with(ctx, "was loaded as bf16[1]");
    declare(ctx, "w", REEL_F32, 1, 0);
    assert_close(read_float(ctx, "w"), 3, 0);
    declare(ctx, "w", REEL_F16, 1, 0);
    assert_fails_with(ctx, "is f32[1]");
    reel_close(ctx);
}

static void a_prefix_is_swapped_on_loading_and_saving(void **state)
{
    (void)state;
    save_one("file", "module.w", REEL_F32, 1, 3);
    reel_context *ctx = test_open(0);
    declare(ctx, "encoder.w", REEL_F32, 1, 0);
    declare(ctx, "head", REEL_F32, 1, 7);
    reel_file_options moved = {.file_prefix = "model.", .variable_prefix = "encoder."};
    reel_load(ctx, "file", &moved);
    assert_fails_with(ctx, "no name in file begins with \"model.\"");
    moved.file_prefix = "module.";
    reel_load(ctx, "file", &moved);
    assert_close(read_float(ctx, "encoder.w"), 3, 0);
    assert_int_equal(reel_variable_count(ctx), 2);

    reel_save(ctx, "file", &(reel_file_options){.variable_prefix = "encoder."});
    reel_file *saved = reel_file_open(ctx, "file");
    assert_int_equal(reel_file_tensor_count(saved), 1);
    assert_string_equal(reel_file_tensor_name(saved, 0), "w");
    reel_load(ctx, "file", NULL);
    assert_fails_with(ctx, "but has \"w\"; load with the variable_prefix \"encoder.\"");
    reel_save(ctx, "file", &(reel_file_options){.variable_prefix = "decoder."});
    assert_fails_with(ctx, "no variable to save begins with \"decoder.\"");
    reel_close(ctx);
}

static void compiling_holds_a_load_to_its_prefix(void **state)
{
    (void)state;
    save_one("file", "_orig_mod.w", REEL_F32, 1, 3);
    reel_context *ctx = test_open(0);
    reel_load(ctx, "file", NULL);
    assert_null(reel_compile(record_line(ctx, 1), NULL));
    assert_fails_with(ctx, "load with the file_prefix \"_orig_mod.\"");
    reel_close(ctx);

    ctx = test_open(0);
    reel_load(ctx, "file", &(reel_file_options){.variable_prefix = "teacher."});
    assert_non_null(reel_compile(record_line(ctx, 1), NULL));
    reel_close(ctx);
}

#define INDEX(place_of_b) "{\"weight_map\": {\"a\": \"one\", \"b\": " place_of_b "}}"

static reel_context *open_with_shards(void)
{
    mkdir("model", 0700);
    save_one("model/one", "a", REEL_F16, 1, 5);
    save_one("model/two", "b", REEL_F32, 1, 6);
    reel_context *ctx = test_open(0);
    declare(ctx, "a", REEL_F32, 1, 1);
    declare(ctx, "b", REEL_F32, 1, 2);
    reel_variable_pointer(ctx, "a");
    return ctx;
}

static void a_bad_index_or_shard_changes_nothing(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {INDEX("\"three\""), "cannot read model/three"},
        {INDEX("\"one\""), "places \"b\" in one, which lacks it"},
        {INDEX("\"../model/two\""), "no file in its folder"},
        {INDEX("\"/two\""), "no file in its folder"},
        {INDEX("7"), "no file in its folder"},
        {INDEX("\"wide\""), "\"b\" is f32[1], but f32[2]"},
        {INDEX("\"pointer\""), "Git LFS"},
        {INDEX("\"model.safetensors.index.json\""), "is text, and holds no tensors"},
        {"<!DOCTYPE html>\n<html>", "it begins \"<!DOCTYPE html>\""},
        {INDEX("two"), "line 1"},
        {"{\"model_type\": \"gpt2\"}", "it has no weight_map"},
    };
    reel_context *ctx = open_with_shards();
    save_one("model/wide", "b", REEL_F32, 2, 6);
    write_text("model/pointer", "version https://git-lfs.github.com/spec/v1\noid sha256:00\n");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_text("model/model.safetensors.index.json", cases[i][0]);
        reel_load(ctx, "model", NULL);
        assert_fails_with(ctx, cases[i][1]);
        assert_close(read_float(ctx, "a"), 1, 0);
    }
    write_text("model/model.safetensors.index.json", "\xef\xbb\xbf\r\n" INDEX("\"two\"") "\r\n");
    reel_load(ctx, "model/", NULL);
    assert_close(read_float(ctx, "a") * read_float(ctx, "b"), 30, 0);
    reel_close(ctx);
}

static void a_damaged_index_loads_all_or_nothing(void **state)
{
    (void)state;
    reel_context *ctx = open_with_shards();
    uint64_t random = 1;
    for (int trial = 0; trial < 1000; trial++) {
        arena memory = {.error = &(error_slot){0}};
        sample_write(sample_damaged(&memory, SAMPLE_OF("", INDEX("\"two\"")), &random),
                     "model/index");
        reel_write(ctx, "a", &(float){1}, sizeof(float));
        reel_write(ctx, "b", &(float){2}, sizeof(float));
        bool loaded = reel_load(ctx, "model/index", NULL) == REEL_OK;
        reel_clear_error(ctx);
        assert_close(read_float(ctx, "a") * read_float(ctx, "b"), loaded ? 30 : 2, 0);
        arena_release(&memory);
    }
    reel_close(ctx);
}

enum { LARGE = 3 << 20, LARGE_COUNT = 6 };

static float last_of_large(reel_context *ctx, const char *name)
{
    float *values = calloc(LARGE, sizeof *values);
    reel_read(ctx, name, values, LARGE * sizeof *values);
    float last = values[LARGE - 1];
    free(values);
    return last;
}

static void waiting_values_outlast_their_files_name_but_not_its_contents(void **state)
{
    (void)state;
    save_one("file", "w", REEL_F32, LARGE, 3);
    reel_context *early = test_open(0), *declared = test_open(0), *replaced = test_open(0);
    reel_load(replaced, "file", NULL);
    reel_save(replaced, "file", NULL);
    declare(declared, "w", REEL_F32, LARGE, 0);
    reel_load(declared, "file", NULL);
    reel_load(early, "file", NULL);

    write_text("file", "something else");
    assert_int_equal(utimensat(AT_FDCWD, "file", (struct timespec[2]){{0}}, 0), 0);
    assert_close(last_of_large(replaced, "w"), 3, 0);
    assert_close(last_of_large(declared, "w"), 3, 0);
    last_of_large(early, "w");
    assert_fails_with(early, "file was overwritten");
    reel_close(early);
    reel_close(declared);
    reel_close(replaced);
}

/* The most that the process has held since the last call, beyond what it held then. */
static int64_t take_peak_growth(int64_t *resident)
{
    arena memory = {.error = &(error_slot){0}};
    text status = {.memory = &memory};
    assert_true(file_read(AT_FDCWD, "/proc/self/status", &status));
    int64_t growth =
        1024 * strtoll(strstr(text_string(&status), "VmHWM:") + 6, NULL, 10) - *resident;
    *resident = 1024 * strtoll(strstr(text_string(&status), "VmRSS:") + 6, NULL, 10);
    arena_release(&memory);
    write_text("/proc/self/clear_refs", "5");
    return growth;
}

static void loading_takes_less_host_memory_than_one_tensor(void **state)
{
    (void)state;
    reel_context *ctx = test_open(0), *empty = test_open(0);
    for (int i = 0; i < LARGE_COUNT; i++)
        declare(ctx, (char[]){(char)('a' + i), 0}, REEL_F32, LARGE, i);
    reel_save(ctx, "file", NULL);
    int64_t resident = 0;
    take_peak_growth(&resident);
    reel_load(ctx, "file", NULL);
    reel_load(empty, "file", NULL);
    assert_true(take_peak_growth(&resident) < (int64_t)(LARGE * sizeof(float)));
    assert_close(last_of_large(ctx, "f"), 5, 0);
    assert_close(last_of_large(empty, "f"), 5, 0);
    reel_close(ctx);
    reel_close(empty);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loading_takes_less_host_memory_than_one_tensor),
        cmocka_unit_test(floats_convert_whenever_the_variable_is_declared),
        cmocka_unit_test(only_floats_convert_and_only_once),
        cmocka_unit_test(a_prefix_is_swapped_on_loading_and_saving),
        cmocka_unit_test(compiling_holds_a_load_to_its_prefix),
        cmocka_unit_test(a_bad_index_or_shard_changes_nothing),
        cmocka_unit_test(a_damaged_index_loads_all_or_nothing),
        cmocka_unit_test(waiting_values_outlast_their_files_name_but_not_its_contents),
    };
    return cmocka_run_group_tests(tests, enter_new_folder, remove_folder);
}
