/* Saving a step: every variant that a run can ask for is compiled, their kernels are built for the
 * target, and the whole is written at once. */
#include "formats/atomic_file.h"
#include "runtime/compile/compile.h"
#include "runtime/saved/format.h"

#include <string.h>

enum { MOST_VARIANTS = 128 };

typedef struct {
    reel_step *step;
    arena scratch;
    step_file file;
    LIST(kernel_source) sources; /* no two alike */
} saving;

static bool can_be_saved(const reel_step *step, const char *path)
{
    error_slot *error = step->memory.error;
    if (!path || !*path)
        return error_set(error, REEL_INVALID, "reel_save_step: the file has no name");
    if (step->recipe && (step->recipe->has_collectives || step->context->rank_count > 1))
        return error_set(
            error, REEL_UNSUPPORTED,
            "reel_save_step: a step of several ranks cannot be saved; open the context "
            "with `alone`");
    if (step->recipe && (step->compiled.options.host_budget || step->recipe->hosted.count))
        return error_set(error, REEL_UNSUPPORTED,
                         "reel_save_step: a step that may offload to host memory cannot be saved; "
                         "compile it without a host_budget");
    if (!step->compiled.variants.items[0]->program)
        return error_set(
            error, REEL_UNSUPPORTED,
            "reel_save_step: this step is interpreted, so it has no code to save; that "
            "takes a C compiler, and another mode than REEL_EAGER");
    return true;
}

/* An earlier cycle of the same length, or -1. Such cycles go round together. */
static int twin_of(const compiled_step *compiled, int cycle)
{
    for (int i = 0; i < cycle; i++)
        if (compiled->cycles.items[i].length == compiled->cycles.items[cycle].length)
            return i;
    return -1;
}

/* Tries each place for the cycles from this one on. A flush ends them all, wherever they are. */
static bool compile_places(reel_step *step, cycle_place *places, int cycle, bool flush)
{
    const compiled_step *compiled = &step->compiled;
    if (compiled->variants.count > MOST_VARIANTS)
        return error_set(step->memory.error, REEL_UNSUPPORTED,
                         "reel_save_step: the optimizers' counts of micro-steps combine in more "
                         "than %d ways; let more of them have the same count",
                         MOST_VARIANTS);
    if (cycle == compiled->cycles.count)
        return compile_for_places(step, places);
    int length = compiled->cycles.items[cycle].length, twin = twin_of(compiled, cycle);
    const int positions[] = {0, length - 1, 1};
    for (int i = 0; i < (twin >= 0 ? 1 : COUNT_OF(positions)) && i < length; i++) {
        cycle_place own = {positions[i] == 0, flush || positions[i] == length - 1};
        places[cycle] = twin >= 0 ? places[twin] : own;
        if (!compile_places(step, places, cycle + 1, flush))
            return false;
    }
    return true;
}

static bool compile_all_variants(saving *job)
{
    reel_step *step = job->step;
    int before = step->compiled.variants.count;
    cycle_place *places = NEW_ARRAY(&job->scratch, cycle_place, step->compiled.cycles.count);
    bool compiled =
        places && compile_places(step, places, 0, false) && compile_places(step, places, 0, true);
    /* The next run starts them, and may have to move the temporaries for it. */
    if (step->compiled.variants.count > before || !compiled)
        step->runnable = false;
    return compiled;
}

static void list_kernels(saving *job, const compiled_variant *each, map *seen)
{
    FOR_EACH (listed, each->program->kernels) {
        const kernel *code = *listed;
        if (map_find(seen, code->name, strlen(code->name)))
            continue;
        map_set(seen, code->name, strlen(code->name), *listed);
        LIST_PUSH(&job->scratch, job->sources, kernel_source_of(code));
    }
}

static bool export_with(saving *job, device *builder)
{
    machine_code *code = job->file.code;
    int *numbers = NEW_ARRAY(&job->scratch, int, job->sources.count);
    if (!numbers || !kernels_export(builder, job->sources.items, job->sources.count, &job->scratch,
                                    &code->binaries, numbers))
        return false;
    for (int i = 0; i < job->sources.count; i++) {
        const char *name = job->sources.items[i].name;
        map_set(&code->by_kernel, name, strlen(name), &code->binaries.items[numbers[i]]);
    }
    return step_ok(job->step);
}

/* A GPU that the step runs on builds for its generation anyway. A CPU builds for itself alone. */
static bool build_machine_code(saving *job)
{
    reel_step *step = job->step;
    const compiled_step *compiled = &step->compiled;
    map seen = {.memory = &job->scratch};
    FOR_EACH (each, compiled->variants)
        list_kernels(job, *each, &seen);
    if (compiled->refresh)
        list_kernels(job, compiled->refresh, &seen);
    if (compiled->calibration)
        list_kernels(job, compiled->calibration, &seen);
    job->file.code = NEW(&job->scratch, machine_code);
    if (!job->file.code || !step_ok(step))
        return false;
    job->file.code->by_kernel.memory = &job->scratch;
    if (compiled->target.cuda && !step->planned_only)
        return export_with(job, step->context->device);
    device *builder = device_open_compiler(&compiled->target, step->memory.error);
    if (!builder)
        return false;
    builder->log = step->context->device->log;
    job->file.built_for.level = builder->target.level;
    if (builder->target.sm != compiled->target.sm)
        error_set(step->memory.error, REEL_UNSUPPORTED,
                  "reel_save_step: this NVRTC does not know sm_%d; name a newer one in REEL_NVRTC",
                  compiled->target.sm);
    else
        export_with(job, builder);
    device_close(builder);
    return step_ok(step);
}

static void warn_of_cudnn_attention(const reel_step *step)
{
    FOR_EACH (each, step->compiled.variants.items[0]->program->launches) {
        if ((*each)->call && (*each)->call->op == OP_ATTENTION) {
            context_log(step->context, REEL_LOG_WARNING,
                        "the saved step calls cuDNN's attention, which needs NVRTC where it runs; "
                        "to do without, ask for generated kernels in reel_attention_options");
            return;
        }
    }
}

static void encode(void *data)
{
    step_file *file = data;
    codec *bytes = &file->bytes;
    code_bytes(bytes, SAVED_STEP_MAGIC, strlen(SAVED_STEP_MAGIC));
    code_integer(bytes, SAVED_STEP_VERSION, 1, INT64_MAX);
    code_string(bytes, REEL_VERSION);
    code_target(file);
    code_step(file);
    uint64_t checksum = hash_stably(bytes->out.data, bytes->out.length);
    code_bytes(bytes, &checksum, CHECKSUM_BYTES);
}

reel_status reel_save_step(reel_step *step, const char *path)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    if (!step_ok(step) || !can_be_saved(step, path))
        return step_status(step);
    saving job = {step, .scratch = {.error = step->memory.error}};
    job.file = (step_file){{.path = path, .memory = &job.scratch, .out.memory = &job.scratch},
                           step,
                           &job.scratch,
                           step->compiled.code,
                           .built_for = step->compiled.target};
    const text *out = &job.file.bytes.out;
    if ((!step->recipe || (compile_all_variants(&job) && build_machine_code(&job))) &&
        error_guard(job.scratch.error, encode, &job.file) &&
        atomic_file_replace(path, out->data, out->length, &job.scratch))
        warn_of_cudnn_attention(step);
    arena_release(&job.scratch);
    return step_status(step);
}
