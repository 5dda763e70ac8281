/* Loading a saved step. The file is checked whole, and found to suit the device, before any of its
 * variables is declared or any of its code is loaded. */
#include "runtime/saved/load.h"

#include "core/clock.h"
#include "device/cpu/levels.h"
#include "formats/file_range.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/saved/format.h"

#include <inttypes.h>
#include <string.h>

enum { MAGIC_BYTES = sizeof SAVED_STEP_MAGIC - 1, JETSON_ORIN = 87 };

static const unsigned char *read_if_saved_step(file_range file, arena *memory)
{
    char start[MAGIC_BYTES] = "";
    if (file.bytes >= MAGIC_BYTES && !range_read(file, 0, start, MAGIC_BYTES, memory->error))
        return NULL;
    if (memcmp(start, SAVED_STEP_MAGIC, MAGIC_BYTES) == 0)
        return range_load(file, memory);
    error_set(
        memory->error, REEL_FILE_ERROR,
        "%s is not a saved step; reel_save_step writes those, and reel_load reads checkpoints",
        file.path);
    return NULL;
}

static bool open_envelope(codec *bytes, arena *scratch)
{
    file_range file;
    const unsigned char *start =
        range_open(&file, bytes->path, scratch->error) ? read_if_saved_step(file, scratch) : NULL;
    uint64_t length = file.bytes;
    range_close(&file);
    if (!start)
        return false;
    if (length < MAGIC_BYTES + CHECKSUM_BYTES ||
        hash_stably(start, length - CHECKSUM_BYTES) !=
            little_endian(start + length - CHECKSUM_BYTES, CHECKSUM_BYTES))
        return error_set(scratch->error, REEL_FILE_ERROR,
                         "%s is damaged or cut short: its checksum does not match", bytes->path);
    bytes->next = start + MAGIC_BYTES;
    bytes->end = start + length - CHECKSUM_BYTES;
    return true;
}

static void check_version(codec *bytes)
{
    int64_t version = code_integer(bytes, 0, 1, INT32_MAX);
    const char *release = code_string(bytes, NULL);
    if (version != SAVED_STEP_VERSION)
        error_escape(bytes->memory->error, REEL_FILE_ERROR,
                     "%s is a saved step of version %d, from reel %.20s, and reel " REEL_VERSION
                     " reads only version %d; use a newer reel, or save the step again",
                     bytes->path, (int)version, release, SAVED_STEP_VERSION);
}

/* A GPU's machine code runs on the later cards of its generation, but not between a Jetson and a
 * desktop card. */
static bool runs_on(const target *built, const target *here)
{
    if (!built->cuda || !here->cuda)
        return built->cuda == here->cuda && cpu_level_runs_here(built->level);
    return built->sm / 10 == here->sm / 10 && built->sm <= here->sm &&
           (built->sm == JETSON_ORIN) == (here->sm == JETSON_ORIN);
}

static short_text name_of(const target *which)
{
    short_text name;
    if (which->cuda)
        snprintf(name.text, sizeof name.text, "sm_%d", which->sm);
    else
        snprintf(name.text, sizeof name.text, "%s",
                 (which->level ? which->level : cpu_level_here())->name);
    return name;
}

static void check_device(const step_file *file)
{
    const device *on = file->step->context->device;
    if (!runs_on(&file->built_for, &on->target))
        error_escape(on->error, REEL_UNSUPPORTED,
                     "%s was saved for %s, and this context runs on %s, which is %s; open another "
                     "device, or save the step for that target",
                     file->bytes.path, name_of(&file->built_for).text, on->name,
                     name_of(&on->target).text);
}

/* The blocks of some kernels wait for each other, and each takes a whole multiprocessor. */
static void check_grid(const step_file *file, const launch *task)
{
    const device *on = file->step->context->device;
    for (int i = 0; task->loop && i < task->loop->launches.count; i++)
        check_grid(file, task->loop->launches.items[i]);
    if (task->kernel && task->kernel->cluster == WHOLE_GRID &&
        size_most(task->blocks) > on->target.processors)
        error_escape(on->error, REEL_UNSUPPORTED,
                     "%s has a kernel that needs %" PRId64 " multiprocessors at once, and %s has "
                     "%d; save the step on this card, without a target",
                     file->bytes.path, size_most(task->blocks), on->name, on->target.processors);
}

static void decode(void *data)
{
    step_file *file = data;
    compiled_step *compiled = &file->step->compiled;
    check_version(&file->bytes);
    code_target(file);
    check_device(file);
    compiled->target = file->built_for;
    compiled->code = file->code = NEW(&compiled->memory, machine_code);
    compiled->code->by_kernel.memory = &compiled->memory;
    code_step(file);
    codec_require(&file->bytes, file->bytes.next == file->bytes.end, "bytes after its last part");
    FOR_EACH (each, compiled->variants)
        FOR_EACH (task, (*each)->program->launches)
            check_grid(file, *task);
    step_declare(file->step);
}

bool step_read_file(reel_step *step, const char *path)
{
    arena scratch = {.error = step->memory.error};
    step_file file = {
        {.reads = true, .path = path, .memory = &step->compiled.memory}, step, .scratch = &scratch};
    bool read = open_envelope(&file.bytes, &scratch) && error_guard(scratch.error, decode, &file);
    arena_release(&scratch);
    return read;
}

static bool can_load(reel_context *ctx, const char *path)
{
    if (!path)
        return error_set(&ctx->error, REEL_INVALID, "reel_load_step: the path is NULL");
    return ctx->rank_count == 1 ||
           error_set(&ctx->error, REEL_UNSUPPORTED,
                     "reel_load_step: a saved step exchanges no gradients, and this is one of %d "
                     "ranks; open the context with `alone`",
                     ctx->rank_count);
}

reel_step *reel_load_step(reel_context *ctx, const char *path)
{
    ENTER_OR_RETURN(ctx, NULL);
    double began = clock_seconds();
    reel_step *step = context_ok(ctx) && can_load(ctx, path) ? step_new(ctx) : NULL;
    if (step && step_read_file(step, path) && keep_load_promises(step) && step_start(step) &&
        context_adopt(ctx, OWNED_STEP, step)) {
        step->compile_seconds = clock_seconds() - began;
        return step;
    }
    reel_step_free(step);
    return NULL;
}
