/* PyTorch's files: tensors of any strides and dtype, archives inside archives, and damage. */
#include "formats/torch_file.h"
#include "tests/formats/samples.h"
#include "tests/support/support.h"

#include <stdlib.h>

#define TENSOR(storage, layout)                                                                    \
    "ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\n" storage                              \
    "\nU\0010U\3cpuK\15tQ" layout "\x89}tR"

typedef struct {
    error_slot error;
    arena memory;
    char *folder;
    file_range file;
} scene;

static int set_up(void **state)
{
    scene *at = *state = calloc(1, sizeof *at);
    at->memory.error = &at->error;
    at->folder = test_folder_new();
    return 0;
}

static int tear_down(void **state)
{
    scene *at = *state;
    range_close(&at->file);
    arena_release(&at->memory);
    test_folder_remove(at->folder);
    free(at);
    return 0;
}

/* "turned" is a 2 x 3 x 2 view from offset 1, and "hook" is a call that must stay data. */
static sample saved_dictionary(arena *memory)
{
    static const float values[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
    /* clang-format off */
    const sample entries[] = {
        SAMPLE_OF("a/data.pkl",
            "\x80\2}(U\6turned" TENSOR("FloatStorage", "K\1K\2K\3K\2\x87K\1K\2K\6\x87")
            "U\6scalar" TENSOR("FloatStorage", "K\14))")
            "U\7outside" TENSOR("FloatStorage", "K\14K\2\x85K\1\x85")
            "U\5bytes" TENSOR("CharStorage", "K\0K\2\x85K\1\x85")
            "U\4hookcos\nmkdir\nU\3ran\x85Ru."),
        {"a/data/0", values, sizeof values}};
    /* clang-format on */
    return sample_zip(memory, entries, 2);
}

static void open_sample(scene *at, sample contents)
{
    const char *path = arena_printf(&at->memory, "%s/file", at->folder);
    range_close(&at->file);
    sample_write(contents, path);
    assert_true(range_open(&at->file, path, &at->error));
}

static bool describe(scene *at, const torch_file *saved, const char *name, stored_tensor *tensor)
{
    return torch_file_tensor(saved, py_get(saved->root, name), name, tensor, &at->error);
}

static void tensors_are_read_from_an_archive_inside_another(void **state)
{
    scene *at = *state;
    const sample entries[] = {SAMPLE_OF("a/version", "6"), saved_dictionary(&at->memory)};
    open_sample(at, sample_zip(&at->memory, entries, 2));
    zip_archive outer;
    file_range inner;
    torch_file saved = {0};
    assert_true(zip_open(&outer, at->file, &at->memory) &&
                zip_contents(&outer, "inner", &inner, &at->error) &&
                torch_file_open(&saved, inner, &at->memory));

    stored_tensor tensor;
    float values[12];
    assert_true(describe(at, &saved, "turned", &tensor) &&
                stored_tensor_read(&tensor, REEL_F32, values, &at->error));
    assert_floats_close(values, ((float[]){1, 7, 3, 9, 5, 11, 2, 8, 4, 10, 6, 12}), 12, 0);
    int32_t converted[7] = {0};
    tensor = stored_tensor_first(tensor, 1);
    assert_true(stored_tensor_read(&tensor, REEL_I32, converted, &at->error));
    assert_memory_equal(converted, ((int32_t[]){1, 7, 3, 9, 5, 11, 0}), sizeof converted);
    assert_true(describe(at, &saved, "scalar", &tensor) &&
                stored_tensor_read(&tensor, REEL_I32, converted, &at->error));
    assert_int_equal(converted[0], 12);

    assert_true(describe(at, &saved, "bytes", &tensor) && tensor.info.dtype == REEL_I8);
    assert_string_equal(tensor.stored_as, "torch.CharStorage");
    assert_true(py_is(py_get(saved.root, "hook"), PY_CALL));
    assert_false(is_torch_tensor(py_get(saved.root, "hook")));
    assert_false(describe(at, &saved, "outside", &tensor));
    assert_contains(at->error.message, "the values of outside are missing");
}

static void a_damaged_file_is_read_or_refused_with_a_reason(void **state)
{
    enum { ROUNDS = 3000 };
    scene *at = *state;
    sample good = saved_dictionary(&at->memory);
    uint64_t random = 1;
    int refusals = 0;
    for (int round = 0; round < ROUNDS; round++) {
        open_sample(at, sample_damaged(&at->memory, good, &random));
        torch_file saved;
        stored_tensor tensor;
        double values[64];
        bool read = torch_file_open(&saved, at->file, &at->memory) &&
                    describe(at, &saved, "turned", &tensor) &&
                    (!tensor.supported || tensor.info.bytes > 64 ||
                     stored_tensor_read(&tensor, REEL_F64, values, &at->error));
        assert_true(read == error_ok(&at->error));
        refusals += !read;
        at->error = (error_slot){0};
    }
    assert_in_range(refusals, ROUNDS / 10, ROUNDS * 9 / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(tensors_are_read_from_an_archive_inside_another, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_damaged_file_is_read_or_refused_with_a_reason, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
