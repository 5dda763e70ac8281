/* The files of saved steps: those that are refused, and damaged ones. Nothing here runs a step. */
#include "formats/file_range.h"
#include "runtime/saved/format.h"
#include "runtime/saved/load.h"
#include "tests/formats/samples.h"
#include "tests/runtime/saved/sequence.h"
#include "tests/support/programs.h"

#include <string.h>
#include <unistd.h>

enum { VERSION_AT = sizeof SAVED_STEP_MAGIC - 1, DAMAGES = 600 };

static reel_context *open_cpu(void)
{
    return reel_open(&(reel_options){.device = "cpu"});
}

static sample read_sample(const char *path, arena *memory)
{
    file_range file;
    assert_true(range_open(&file, path, memory->error));
    sample whole = {path, range_load(file, memory), file.bytes};
    range_close(&file);
    return whole;
}

static void reseal(sample contents)
{
    if (contents.bytes < CHECKSUM_BYTES)
        return;
    uint64_t checksum = hash_stably(contents.data, contents.bytes - CHECKSUM_BYTES);
    memcpy((char *)contents.data + contents.bytes - CHECKSUM_BYTES, &checksum, CHECKSUM_BYTES);
}

static void assert_refused(const char *path, reel_status status, const char *part)
{
    reel_context *ctx = open_cpu();
    assert_null(reel_load_step(ctx, path));
    assert_int_equal(reel_error_status(ctx), status);
    assert_contains(reel_error(ctx), path);
    assert_fails_with(ctx, part);
    assert_int_equal(reel_variable_count(ctx), 0);
    reel_close(ctx);
}

static void other_files_releases_and_levels_are_refused_by_name(void **state)
{
    const files *in = *state;
    assert_refused(in->step, REEL_FILE_ERROR, "No such file");
    reel_context *ctx = open_cpu();
    reel_save_step(reel_compile(record_line(ctx, 1), NULL), in->step);
    reel_save(ctx, in->checkpoint, NULL);
    assert_ok(ctx);
    assert_refused(in->checkpoint, REEL_FILE_ERROR, "is not a saved step");

    arena memory = {.error = &ctx->error};
    sample good = read_sample(in->step, &memory);
    char *bytes = (char *)good.data;
    bytes[VERSION_AT] += 2;
    reseal(good);
    sample_write(good, in->step);
    assert_refused(in->step, REEL_FILE_ERROR, "of version 2, from reel " REEL_VERSION);

    bytes[VERSION_AT] -= 2;
    char *level = memmem(bytes, good.bytes, REEL_VERSION, strlen(REEL_VERSION));
    level += strlen(REEL_VERSION) + 3;
    *level = 'z';
    reseal(good);
    sample_write(good, in->step);
    assert_refused(in->step, REEL_UNSUPPORTED, "the CPU level \"z");
    arena_release(&memory);
    reel_close(ctx);
}

/* Reads a file as a context on that target would, and saves it again. */
static void assert_written_alike(const files *in, const char *target_name)
{
    reel_context *ctx = open_cpu();
    target own = ctx->device->target;
    assert_true(target_named(target_name, &ctx->device->target));
    reel_step *step = step_new(ctx);
    step_read_file(step, in->step);
    ctx->device->target = own;
    reel_save_step(step, in->checkpoint);
    assert_ok(ctx);
    sample first = read_sample(in->step, &step->memory);
    sample second = read_sample(in->checkpoint, &step->memory);
    assert_int_equal(second.bytes, first.bytes);
    assert_memory_equal(second.data, first.data, first.bytes);
    reel_step_free(step);
    reel_close(ctx);
}

static void a_gpus_file_is_made_without_one_and_keeps_to_its_generation(void **state)
{
    skip_without_nvrtc();
    const files *in = *state;
    reel_context *ctx = open_cpu();
    reel_save_step(reel_compile(record_line(ctx, 1), &(reel_compile_options){.target = "sm_86"}),
                   in->step);
    assert_ok(ctx);
    assert_refused(in->step, REEL_UNSUPPORTED, "was saved for sm_86, and this context runs on cpu");
    assert_written_alike(in, "sm_89");
    static const char *const unfit[] = {"sm_75", "sm_80", "sm_87", "sm_90", "sm_120"};
    target own = ctx->device->target;
    for (int i = 0; i < COUNT_OF(unfit); i++) {
        target_named(unfit[i], &ctx->device->target);
        assert_null(reel_load_step(ctx, in->step));
        assert_fails_with(ctx, unfit[i]);
    }
    ctx->device->target = own;
    reel_close(ctx);
}

static void what_cannot_be_saved_or_loaded_says_why(void **state)
{
    const files *in = *state;
    reel_context *ctx = open_cpu();
    reel_tape *tape = record_line(ctx, 1);
    reel_save_step(reel_compile(tape, &(reel_compile_options){.mode = REEL_EAGER}), in->step);
    assert_fails_with(ctx, "this step is interpreted");
    assert_int_not_equal(access(in->step, F_OK), 0);
    reel_step *step = reel_compile(tape, NULL);
    reel_save_step(step, NULL);
    assert_fails_with(ctx, "no name");
    assert_int_equal(reel_save_step(step, "/nonexistent/model.step"), REEL_FILE_ERROR);
    assert_fails_with(ctx, "/nonexistent");
    reel_save_step(step, in->step);
    assert_null(reel_load_step(ctx, NULL));
    assert_fails_with(ctx, "NULL");
    ctx->rank_count = 2;
    assert_null(reel_load_step(ctx, in->step));
    assert_fails_with(ctx, "one of 2 ranks");
    reel_save_step(step, in->step);
    assert_fails_with(ctx, "several ranks");
    ctx->rank_count = 1;
    reel_close(ctx);

    ctx = open_cpu();
    reel_param(reel_tape_new(ctx), "w", REEL_F32, REEL_SHAPE(3), reel_init_constant(0));
    assert_null(reel_load_step(ctx, in->step));
    assert_fails_with(ctx, "variable \"w\" is f32[3]");
    reel_close(ctx);
}

/* The machine code is most of a file, and damage there would not reach the reader. */
static sample without_machine_code(const files *in, arena *memory)
{
    reel_context *ctx = open_cpu();
    reel_step *step = step_new(ctx);
    assert_true(step_read_file(step, in->step));
    FOR_EACH (each, step->compiled.code->binaries)
        each->bytes = 1;
    assert_int_equal(reel_save_step(step, in->checkpoint), REEL_OK);
    reel_step_free(step);
    reel_close(ctx);
    return read_sample(in->checkpoint, memory);
}

static void any_damage_is_a_clear_error(void **state)
{
    const files *in = *state;
    reel_context *ctx = open_cpu();
    reel_compile_options options = {.precision = REEL_BF16, .deterministic = true};
    reel_save_step(reel_compile(record_sequence_model(ctx), &options), in->step);
    assert_ok(ctx);
    assert_written_alike(in, "cpu");
    arena memory = {.error = &ctx->error}, scratch = memory;
    sample good = without_machine_code(in, &memory);
    uint64_t random = 1;
    int refused = 0;
    for (int i = 0; i < DAMAGES; i++) {
        sample bad = sample_damaged(&scratch, good, &random);
        bool same = bad.bytes == good.bytes && memcmp(bad.data, good.data, bad.bytes) == 0;
        if (i % 10 == 0 && !same) {
            sample_write(bad, in->step);
            assert_refused(in->step, REEL_FILE_ERROR, " is ");
        }
        /* Even with a checksum that fits, the reader must stay within its bounds. */
        reseal(bad);
        sample_write(bad, in->step);
        reel_context *reader = open_cpu();
        reel_step *step = step_new(reader);
        refused += !step_read_file(step, in->step);
        assert_int_not_equal(reel_error_status(reader), REEL_OUT_OF_MEMORY);
        reel_step_free(step);
        reel_close(reader);
        arena_release(&scratch);
    }
    assert_in_range(refused, DAMAGES / 2, DAMAGES - 1);
    arena_release(&memory);
    reel_close(ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        files_test(other_files_releases_and_levels_are_refused_by_name),
        files_test(a_gpus_file_is_made_without_one_and_keeps_to_its_generation),
        files_test(what_cannot_be_saved_or_loaded_says_why),
        files_test(any_damage_is_a_clear_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
