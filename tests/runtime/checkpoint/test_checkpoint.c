/* Saving and loading: exact resumption, subsets, and files that are wrong. */
#include "core/random.h"
#include "tests/runtime/models.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_NAME "model.safetensors"

static const reel_compile_options exactly = {.deterministic = true};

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

static float train(reel_step *step, int first, int end)
{
    for (int batch = first; batch < end; batch++)
        run_batch(step, batch);
    return fetch_float(step, "loss");
}

/* The save falls in the middle of an accumulation. */
static void resuming_repeats_the_run_bit_for_bit(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_step *step = reel_compile(record_perceptron(ctx, 3), &exactly);
    train(step, 0, 5);
    reel_save(ctx, FILE_NAME, NULL);
    float expected = train(step, 5, 12);
    reel_load(ctx, FILE_NAME, NULL);
    assert_close(train(step, 5, 12), expected, 0);
    reel_close(ctx);

    ctx = test_open(1);
    reel_load(ctx, FILE_NAME, NULL);
    assert_close(train(reel_compile(record_perceptron(ctx, 3), &exactly), 5, 12), expected, 0);
    reel_close(ctx);
}

static void gradient_sums_are_saved_only_inside_a_cycle(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    reel_step *step = reel_compile(record_line(ctx, 2), NULL);
    feed_c(step, 1);
    for (int run = 1; run <= 2; run++) {
        reel_run(step);
        reel_save(ctx, FILE_NAME, NULL);
        reel_file *file = reel_file_open(ctx, FILE_NAME);
        assert_ok(ctx);
        assert_int_equal(reel_file_has_tensor(file, "optimizer.w.grad_sum"), run == 1);
    }
    reel_close(ctx);
}

/* Parameters a = 1 and b = 2, state = 3, and a transient. */
static reel_context *open_with_variables(void)
{
    reel_context *ctx = test_open(1);
    reel_tape *tape = reel_tape_new(ctx);
    reel_param(tape, "a", REEL_F32, REEL_SHAPE(1), reel_init_constant(1));
    reel_param(tape, "b", REEL_F32, REEL_SHAPE(1), reel_init_constant(2));
    reel_state(tape, "state", REEL_F32, REEL_SHAPE(1), reel_init_constant(3));
    reel_transient(tape, "cache", REEL_F32, REEL_SHAPE(1), reel_init_constant(4));
    return ctx;
}

static int saved_count(reel_context *ctx, const reel_file_options *options)
{
    reel_save(ctx, FILE_NAME, options);
    reel_file *file = reel_file_open(ctx, FILE_NAME);
    assert_ok(ctx);
    return reel_file_tensor_count(file);
}

static void options_choose_what_is_saved_and_loaded(void **state)
{
    (void)state;
    reel_context *ctx = open_with_variables();
    assert_int_equal(saved_count(ctx, &(reel_file_options){.parameters_only = true}), 2);
    assert_int_equal(saved_count(ctx, &(reel_file_options){.only = "a|st*"}), 2);
    assert_int_equal(saved_count(ctx, NULL), 3);
    reel_save(ctx, FILE_NAME, &(reel_file_options){.only = "c*"});
    assert_fails_with(ctx, "\"c*\" matches no variable");
    reel_close(ctx);

    ctx = test_open(1);
    reel_load(ctx, FILE_NAME, &(reel_file_options){.only = "b"});
    assert_int_equal(reel_variable_count(ctx), 1);
    reel_load(ctx, FILE_NAME, &(reel_file_options){.parameters_only = true});
    assert_int_equal(reel_variable_count(ctx), 2);
    assert_close(read_float(ctx, "b"), 2, 0);
    reel_close(ctx);
}

static void metadata_and_tensors_can_be_read_with_no_tape(void **state)
{
    (void)state;
    reel_context *ctx = open_with_variables();
    reel_file_options options = {.metadata = &(reel_metadata){"reel.version", "7"},
                                 .metadata_count = 1};
    reel_save(ctx, FILE_NAME, &options);
    assert_fails_with(ctx, "is reserved");
    options.metadata = &(reel_metadata){"note", "\xff"};
    reel_save(ctx, FILE_NAME, &options);
    assert_fails_with(ctx, "UTF-8");
    options.metadata = &(reel_metadata){"note", "\"größe\"\n"};
    reel_save(ctx, FILE_NAME, &options);
    reel_close(ctx);

    ctx = test_open(1);
    reel_file *file = reel_file_open(ctx, FILE_NAME);
    assert_string_equal(reel_file_metadata(file, "note"), "\"größe\"\n");
    assert_null(reel_file_metadata(file, "other"));
    float value = 0;
    reel_file_read(file, "state", &value, sizeof value);
    assert_close(value, 3, 0);
    reel_file_read(file, "cache", &value, sizeof value);
    assert_fails_with(ctx, "has no tensor \"cache\"");
    assert_int_equal(reel_variable_count(ctx), 0);
    reel_close(ctx);
}

static void a_missing_parameter_is_an_error_unless_allowed(void **state)
{
    (void)state;
    reel_context *ctx = open_with_variables();
    reel_save(ctx, FILE_NAME, &(reel_file_options){.only = "a"});
    reel_write(ctx, "a", &(float){9}, sizeof(float));
    reel_load(ctx, FILE_NAME, NULL);
    assert_fails_with(ctx, "lacks the parameter \"b\"");
    assert_close(read_float(ctx, "a"), 9, 0);
    reel_load(ctx, FILE_NAME, &(reel_file_options){.allow_missing = true});
    assert_close(read_float(ctx, "a"), 1, 0);
    reel_close(ctx);

    ctx = test_open(1);
    reel_load(ctx, FILE_NAME, NULL);
    assert_null(reel_compile(record_line(ctx, 1), NULL));
    assert_fails_with(ctx, FILE_NAME " lacks the parameter \"w\"");
    reel_param(reel_tape_new(ctx), "a", REEL_F32, REEL_SHAPE(2), reel_init_constant(0));
    assert_fails_with(ctx, "was loaded as f32[1]");
    reel_close(ctx);
}

static void write_file(const char *header, uint64_t claimed_bytes, size_t data_bytes)
{
    FILE *file = fopen(FILE_NAME, "wb");
    fwrite(&claimed_bytes, sizeof claimed_bytes, 1, file);
    fputs(header, file);
    for (size_t i = 0; i < data_bytes; i++)
        fputc(0, file);
    assert_int_equal(fclose(file), 0);
}

#define ENTRY(name, dtype, shape, offsets)                                                         \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"
#define A_THEN(rest) "{" ENTRY("a", "F32", "1", "0,4") "," rest "}"

static void wrong_files_are_named_and_change_nothing(void **state)
{
    (void)state;
    static const struct {
        const char *header;
        size_t data_bytes;
        const char *message;
    } cases[] = {
        {A_THEN(ENTRY("b", "F32", "2", "4,12")), 12, "\"b\" is f32[1], but f32[2]"},
        {A_THEN(ENTRY("b", "I32", "1", "4,8")), 8, "\"b\" is f32[1], but i32[1]"},
        {A_THEN(ENTRY("b", "U16", "1", "4,6")), 6, "\"b\" is f32[1], but U16"},
        {A_THEN(ENTRY("b", "F32", "1", "4,8")), 7, "7 bytes of data"},
        {A_THEN(ENTRY("b", "F32", "1", "0,4")), 4, "does not start where"},
        {A_THEN(ENTRY("b", "F32", "1", "8,4")), 8, "lacks a proper"},
        {A_THEN(ENTRY("b", "F32", "-1", "4,8")), 8, "does not fit"},
        {A_THEN(ENTRY("b", "F32", "4611686018427387905", "4,8")), 8, "does not fit"},
        {A_THEN(ENTRY("a", "F32", "1", "4,8")), 8, "duplicate"},
        {A_THEN("\"__metadata__\":{\"reel.version\":\"2\"}"), 4, "of version 2"},
        {"[]", 0, "not a JSON object"},
        {"", 0, "not JSON"},
    };
    reel_context *ctx = open_with_variables();
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_file(cases[i].header, strlen(cases[i].header), cases[i].data_bytes);
        reel_load(ctx, FILE_NAME, NULL);
        assert_contains(reel_error(ctx), FILE_NAME);
        assert_fails_with(ctx, cases[i].message);
        assert_close(read_float(ctx, "a"), 1, 0);
    }
    write_file("{}", UINT64_MAX, 0);
    reel_load(ctx, FILE_NAME, NULL);
    assert_fails_with(ctx, "the most is 100000000");
    assert_int_equal(reel_load(ctx, "absent", NULL), REEL_FILE_ERROR);
    assert_fails_with(ctx, "cannot read absent");
    reel_load(ctx, ".", NULL);
    assert_fails_with(ctx, "directory");
    reel_close(ctx);
}

static void every_truncation_and_random_damage_is_survived(void **state)
{
    (void)state;
    reel_context *ctx = open_with_variables();
    reel_save(ctx, FILE_NAME, NULL);
    char whole[1024];
    FILE *file = fopen(FILE_NAME, "rb");
    size_t bytes = fread(whole, 1, sizeof whole, file);
    fclose(file);
    for (size_t length = bytes; length-- > 0;) {
        assert_int_equal(truncate(FILE_NAME, (off_t)length), 0);
        assert_int_equal(reel_load(ctx, FILE_NAME, NULL), REEL_FILE_ERROR);
        reel_clear_error(ctx);
    }
    static const char alphabet[] = "0123456789-,:[]{}\"e.\\ \xff";
    for (uint64_t trial = 0; bytes > 0 && trial < 2000; trial++) {
        char damaged[sizeof whole];
        memcpy(damaged, whole, bytes);
        for (uint64_t change = 0; change <= trial % 3; change++)
            damaged[random_bits(trial, change) % bytes] =
                alphabet[random_bits(trial, change + 3) % sizeof alphabet];
        file = fopen(FILE_NAME, "r+b");
        fwrite(damaged, 1, bytes, file);
        fclose(file);
        assert_true(reel_load(ctx, FILE_NAME, NULL) != REEL_INTERNAL);
        reel_clear_error(ctx);
    }
    reel_close(ctx);
}

static void a_failed_save_leaves_the_last_file_whole(void **state)
{
    (void)state;
    reel_context *ctx = open_with_variables();
    assert_int_equal(mkdir("alone", 0700), 0);
    reel_save(ctx, "alone/file", NULL);
    reel_write(ctx, "a", &(float){9}, sizeof(float));

    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, usual.rlim_max});
    reel_status status = reel_save(ctx, "alone/file", NULL);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(status, REEL_FILE_ERROR);
    assert_fails_with(ctx, "cannot write alone/file");

    reel_load(ctx, "alone/file", NULL);
    assert_close(read_float(ctx, "a"), 1, 0);
    assert_true(unlink("alone/file") == 0 && rmdir("alone") == 0);
    reel_save(ctx, "alone/file", NULL);
    assert_fails_with(ctx, "cannot write alone/file");
    reel_close(ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resuming_repeats_the_run_bit_for_bit),
        cmocka_unit_test(gradient_sums_are_saved_only_inside_a_cycle),
        cmocka_unit_test(options_choose_what_is_saved_and_loaded),
        cmocka_unit_test(metadata_and_tensors_can_be_read_with_no_tape),
        cmocka_unit_test(a_missing_parameter_is_an_error_unless_allowed),
        cmocka_unit_test(wrong_files_are_named_and_change_nothing),
        cmocka_unit_test(every_truncation_and_random_damage_is_survived),
        cmocka_unit_test(a_failed_save_leaves_the_last_file_whole),
    };
    return cmocka_run_group_tests(tests, enter_new_folder, remove_folder);
}
