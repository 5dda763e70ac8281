/* Files that are too new, use unknown operators, hold code or are damaged. */
#include "core/text.h"
#include "formats/zip.h"

#include "tests/import/fixture.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

static const char program_name[] = "models/model.json";
static const char samples_name[] = "data/sample_inputs/model.pt";

typedef struct {
    error_slot error;
    arena memory;
    LIST(sample) entries; /* of the fixture */
    char *folder, *path;
} scene;

static int begin(void **state)
{
    scene *at = *state = test_calloc(1, sizeof(scene));
    at->memory.error = &at->error;
    at->folder = test_folder_new();
    at->path = arena_printf(&at->memory, "%s/changed.pt2", at->folder);
    file_range file;
    zip_archive archive;
    assert_true(range_open(&file, fixture_path(), &at->error));
    assert_true(zip_open(&archive, file, &at->memory));
    for (size_t i = 0; i < archive.count; i++) {
        file_range entry;
        assert_true(zip_contents(&archive, archive.entries[i].name, &entry, &at->error));
        LIST_PUSH(&at->memory, at->entries,
                  (sample){archive.entries[i].name, range_load(entry, &at->memory), entry.bytes});
    }
    range_close(&file);
    return 0;
}

static int end(void **state)
{
    scene *at = *state;
    test_folder_remove(at->folder);
    arena_release(&at->memory);
    test_free(at);
    return 0;
}

static sample *entry_named(const scene *at, const char *name)
{
    FOR_EACH (entry, at->entries)
        if (strcmp(entry->name, name) == 0)
            return entry;
    fail_msg("the fixture lacks %s", name);
    return NULL;
}

static void write_archive(const scene *at)
{
    arena scratch = {.error = at->memory.error};
    sample *entries = arena_copy(&scratch, at->entries.items, at->entries.count * sizeof(sample));
    for (int i = 0; i < at->entries.count; i++)
        entries[i].name = arena_printf(&scratch, "folder/%s", entries[i].name);
    sample_write(sample_zip(&scratch, entries, at->entries.count), at->path);
    arena_release(&scratch);
}

static void replace(scene *at, const char *name, const char *old, const char *new)
{
    sample *entry = entry_named(at, name);
    const char *found = memmem(entry->data, entry->bytes, old, strlen(old));
    assert_non_null(found);
    text changed = {.memory = &at->memory};
    size_t before = found - (const char *)entry->data;
    text_append(&changed, entry->data, before);
    text_append(&changed, new, strlen(new));
    text_append(&changed, found + strlen(old), entry->bytes - before - strlen(old));
    *entry = (sample){entry->name, changed.data, changed.length};
}

static void assert_refused(const scene *at, reel_status status, const char *message)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    assert_null(reel_module_open(ctx, at->path));
    assert_int_equal(reel_error_status(ctx), status);
    assert_fails_with(ctx, message);
    reel_close(ctx);
}

static void assert_change_refused(scene *at, const char *name, const char *old, const char *new,
                                  const char *message)
{
    sample whole = *entry_named(at, name);
    replace(at, name, old, new);
    write_archive(at);
    assert_refused(at, REEL_FILE_ERROR, message);
    *entry_named(at, name) = whole;
}

static void each_refusal_names_its_cause(void **state)
{
    scene *at = *state;
    assert_refused(at, REEL_FILE_ERROR, "changed.pt2");
    sample_write(SAMPLE_OF("", "not an archive"), at->path);
    assert_refused(at, REEL_FILE_ERROR, "write one with torch.export.save");
    assert_change_refused(at, program_name, "\"major\": 8", "\"major\": 9", "schema version 9");
    assert_change_refused(at, program_name, "\"aten\": 10", "\"aten\": 11", "use a newer reel");
    assert_change_refused(at, "archive_version", "0", "1", "archive of a newer version");
    assert_change_refused(at, program_name, "\"nodes\":", "\"nodes\"", "is damaged");
    assert_change_refused(at, "data/weights/model_weights_config.json", "\"use_pickle\": false",
                          "\"use_pickle\": true", "is a pickled object");
    assert_change_refused(at, samples_name, "torch._utils\n_rebuild_tensor_v2",
                          "builtins\nexec_something_harmful", "pickled builtins.exec_something");
    entry_named(at, "data/weights/weight_0")->bytes -= 4;
    write_archive(at);
    assert_refused(at, REEL_FILE_ERROR, "cut short");
}

static void unknown_operators_are_listed_together(void **state)
{
    scene *at = *state;
    replace(at, program_name, "aten.conv1d.default", "aten.fft_fft.default");
    replace(at, program_name, "aten.sin.default", "mine.wave.default");
    replace(at, program_name, "aten.linear.default", "aten.fft_fft.default");
    write_archive(at);
    assert_refused(at, REEL_UNSUPPORTED,
                   "uses 2 operators that reel lacks:\n  mine.wave.default, in the top module\n"
                   "  aten.fft_fft.default, in frozen (2 uses in all)");
}

static void writing_over_an_open_file_is_noticed(void **state)
{
    scene *at = *state;
    write_archive(at);
    assert_int_equal(utimes(at->path, (struct timeval[2]){{.tv_sec = 1}, {.tv_sec = 1}}), 0);
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tensor *outputs[OUTPUT_COUNT];
    record_fixture(reel_tape_new(ctx), reel_module_open(ctx, at->path), "",
                   REEL_SHAPE(BATCH, LENGTH), outputs);
    assert_ok(ctx);
    write_archive(at);
    float bias[WIDTH];
    reel_read(ctx, "frozen.bias", bias, sizeof bias);
    assert_fails_with(ctx, "was overwritten");
    reel_close(ctx);
}

/* Whatever the file, the outcome is a tape or an error that is not reel's own fault. */
static bool opens_and_records(const char *path)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tensor *outputs[OUTPUT_COUNT];
    record_fixture(reel_tape_new(ctx), reel_module_open(ctx, path), "", REEL_SHAPE(BATCH, LENGTH),
                   outputs);
    reel_status status = reel_error_status(ctx);
    assert_int_not_equal(status, REEL_INTERNAL);
    assert_true((status == REEL_OK) == (outputs[LOSS] != NULL));
    reel_close(ctx);
    return status == REEL_OK;
}

static void damaged_bytes_give_an_error_or_a_model(void **state)
{
    enum { TRIALS = 300 };
    scene *at = *state;
    sample whole = fixture_bytes(&at->memory);
    sample *samples = entry_named(at, samples_name);
    sample good_samples = *samples;
    uint64_t random = 16;
    int refused = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        *samples = sample_damaged(&at->memory, good_samples, &random);
        if (trial % 2)
            write_archive(at);
        else
            sample_write(sample_damaged(&at->memory, whole, &random), at->path);
        refused += !opens_and_records(at->path);
    }
    assert_in_range(refused, TRIALS / 4, TRIALS - 1);
}

typedef LIST(json_t *) json_list;

static void collect_leaves(json_t *value, const char *key, json_list *numbers, json_list *targets,
                           arena *memory)
{
    if (json_is_integer(value))
        LIST_PUSH(memory, *numbers, value);
    if (strcmp(key, "target") == 0)
        LIST_PUSH(memory, *targets, value);
    for (size_t i = 0; i < json_array_size(value); i++)
        collect_leaves(json_array_get(value, i), "", numbers, targets, memory);
    for (void *each = json_object_iter(value); each; each = json_object_iter_next(value, each))
        collect_leaves(json_object_iter_value(each), json_object_iter_key(each), numbers, targets,
                       memory);
}

/* Every operator in turn meets another's arguments, and one number somewhere becomes extreme. */
static void a_changed_graph_gives_an_error_or_a_model(void **state)
{
    static const char *const names[] = {
#define OPERATOR(target, ...) target,
#include "import/operators.def"
#undef OPERATOR
    };
    static const json_int_t extremes[] = {0, -1, 1, 9, -9, INT32_MAX, INT64_MAX, INT64_MIN};
    scene *at = *state;
    sample *entry = entry_named(at, program_name);
    json_t *program = json_loadb(entry->data, entry->bytes, 0, NULL);
    json_list numbers = {0};
    json_list targets = {0};
    collect_leaves(program, "", &numbers, &targets, &at->memory);
    unsigned short random[3] = {1, 6, 0};
    int refused = 0;
    assert_true(targets.count > 0 && numbers.count > 0);
    for (int trial = 0; targets.count > 0 && trial < COUNT_OF(names); trial++) {
        json_t *target = targets.items[nrand48(random) % targets.count];
        json_t *number = numbers.items[nrand48(random) % numbers.count];
        const char *old_target = arena_string(&at->memory, json_string_value(target));
        json_int_t old_number = json_integer_value(number);
        json_string_set(target, arena_printf(&at->memory, "%s.default", names[trial]));
        json_integer_set(number, extremes[nrand48(random) % COUNT_OF(extremes)]);
        char *changed = json_dumps(program, JSON_COMPACT);
        *entry = (sample){entry->name, changed, strlen(changed)};
        write_archive(at);
        free(changed);
        refused += !opens_and_records(at->path);
        json_string_set(target, old_target);
        json_integer_set(number, old_number);
    }
    json_decref(program);
    assert_in_range(refused, COUNT_OF(names) / 2, COUNT_OF(names) - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(each_refusal_names_its_cause, begin, end),
        cmocka_unit_test_setup_teardown(unknown_operators_are_listed_together, begin, end),
        cmocka_unit_test_setup_teardown(writing_over_an_open_file_is_noticed, begin, end),
        cmocka_unit_test_setup_teardown(damaged_bytes_give_an_error_or_a_model, begin, end),
        cmocka_unit_test_setup_teardown(a_changed_graph_gives_an_error_or_a_model, begin, end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
