/* Compiling a tape into a step: the variants that its runs will need, and then its start. */
#include "runtime/compile/compile.h"

#include "autograd/tape.h"
#include "core/clock.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/compile/mesh.h"
#include "runtime/compile/passes.h"
#include "runtime/compile/survey.h"
#include "runtime/inspect/check.h"
#include "runtime/inspect/explain.h"

/* Cycles of unequal lengths combine in many ways; those that take longer to come round than this
 * many runs are compiled when they come. */
enum { RUNS_FORESEEN = 64 };

/* The graphs and plans of one call live in `scratch`, and are gone when it returns. */
typedef struct {
    reel_step *step;
    reel_tape *tape;
    const char *split_weights;
    const cycle_place *places;
    arena scratch;
} compiling;

static bool run_guarded(void (*work)(void *data), compiling job)
{
    job.scratch.error = job.step->memory.error;
    bool done = error_guard(job.scratch.error, work, &job);
    arena_release(&job.scratch);
    return done;
}

static bool read_options(reel_step *step, const reel_compile_options *options)
{
    error_slot *error = &step->context->error;
    step->compiled.options = *options;
    if (options->fp8_except)
        step->compiled.options.fp8_except =
            arena_string(&step->compiled.memory, options->fp8_except);
    step->compiled.options.target = step->compiled.options.split_weights = NULL;
    step->compiled.target = step->context->device->target;
    step->planned_only = options->target != NULL;
    if (!CHECK_RESERVED(error, "reel_compile", options) ||
        !add_checks_from_environment(&step->compiled.options.checks, error))
        return false;
    if (step->context->options.without_compiler && !step->planned_only)
        return error_set(error, REEL_INVALID,
                         "reel_compile: the context was opened with without_compiler, so it only "
                         "runs saved steps");
    if (step->context->options.planned_ranks > 1 && !step->planned_only)
        return error_set(error, REEL_INVALID,
                         "reel_compile: the context was opened with planned_ranks, so it can only "
                         "plan for a target");
    if ((unsigned)options->shard_weights > REEL_SHARD_IN_MACHINE)
        return error_set(error, REEL_INVALID, "reel_compile: %d is not a reel_sharding",
                         options->shard_weights);
    if ((unsigned)options->mode > REEL_MAX_AUTOTUNE)
        return error_set(error, REEL_INVALID, "reel_compile: there is no mode %d", options->mode);
    if (options->precision != REEL_F32 && options->precision != REEL_BF16 &&
        options->precision != REEL_F16 && options->precision != REEL_FP8)
        return error_set(
            error, REEL_INVALID,
            "reel_compile: the precision must be REEL_F32, REEL_BF16, REEL_F16 or REEL_FP8");
    if (options->fp8_least_size < 0)
        return error_set(error, REEL_INVALID, "reel_compile: fp8_least_size is negative");
    if (options->target && !target_named(options->target, &step->compiled.target))
        return error_set(
            error, REEL_INVALID,
            "reel_compile: there is no target \"%s\"; try cpu, x86-64-v3, sm_80 or sm_90",
            options->target);
    if (options->precision == REEL_FP8 && step->compiled.target.cuda &&
        !step->compiled.target.has_fp8)
        return error_set(error, REEL_UNSUPPORTED,
                         "fp8 needs a GPU of sm_89 or later, and this is sm_%d; use %s",
                         step->compiled.target.sm, step->compiled.target.has_bf16 ? "bf16" : "f16");
    if (options->precision == REEL_BF16 && step->compiled.target.cuda &&
        !step->compiled.target.has_bf16)
        return error_set(error, REEL_UNSUPPORTED,
                         "bf16 needs a GPU of sm_80 or later, and this is sm_%d; use f16",
                         step->compiled.target.sm);
    return true;
}

static void add_variant(compiling *job, const cycle_place *places)
{
    compiled_step *compiled = &job->step->compiled;
    if (compiled_find_variant(compiled, places) >= 0)
        return;
    compiled_variant *made = compile_variant(job->step, places, &job->scratch);
    LIST_PUSH(&compiled->memory, compiled->variants, made);
    arena_release(&job->scratch);
}

static void update_refresh(compiling *job)
{
    compiled_step *compiled = &job->step->compiled;
    int refreshed = compiled->refresh ? compiled->refresh->effects[PHASE_FORWARD].writes.count : 0;
    if (compiled->copies.count > refreshed)
        compiled->refresh = compile_refresh(job->step, &job->scratch);
}

/* Run -1 is the one that ends every cycle. */
static void add_run(compiling *job, int run)
{
    reel_step *step = job->step;
    for (int i = 0; i < step->compiled.cycles.count; i++) {
        int length = step->compiled.cycles.items[i].length;
        int position = run < 0 ? length - 1 : run % length;
        step->places[i] = (cycle_place){.first = position == 0, .last = position == length - 1};
    }
    add_variant(job, step->places);
}

/* A part's first values come from its whole, which no rank would have. */
static void refuse_sharded_blocks(reel_step *step, const graph *recorded)
{
    const reel_compile_options *options = &step->compiled.options;
    const reel_context *ctx = step->context;
    bool divides_weights = options->shard_weights || ctx->options.tensor_ranks > 1;
    FOR_EACH (each, recorded->nodes) {
        const variable *read = (*each)->op == OP_VARIABLE ? (*each)->is.variable : NULL;
        if (ctx->rank_count > 1 && read && read->codes &&
            (divides_weights || (options->shard_optimizer && read->kind == VARIABLE_STATE)))
            error_escape(step->memory.error, REEL_UNSUPPORTED,
                         "reel_compile: \"%s\" is stored in blocks of 8 or 4 bits, which ranks "
                         "cannot divide; store it in bf16",
                         read->name);
    }
}

static void survey_weights(reel_step *step, const graph *recorded)
{
    reel_context *ctx = step->context;
    recipe *kept = step->recipe;
    kept->hosted.memory = &step->compiled.memory;
    kept->weights =
        (weight_facts){&ctx->variables, {.memory = &step->compiled.memory}, ctx->options.seed};
    FOR_EACH (output, recorded->outputs) {
        variable *written = output->variable;
        if (written && written->kind == VARIABLE_PARAMETER)
            map_set(&kept->weights.trained, (const void *)&written, sizeof written, written);
    }
    const reel_compile_options *options = &step->compiled.options;
    if (kept->updates_early && (options->precision == REEL_F16 || options->separate_phases))
        error_escape(&ctx->error, REEL_INVALID, "reel_compile: update_early cannot go with %s",
                     options->separate_phases
                         ? "separate_phases"
                         : "f16, which must see all gradients before it applies any");
}

static void read_tape(compiling *job)
{
    reel_step *step = job->step;
    compiled_step *compiled = &step->compiled;
    arena *memory = &compiled->memory;
    const graph *recorded = tape_finish(job->tape, &job->scratch);
    if (!recorded) {
        error_unwind(memory->error);
        return;
    }
    compiled->sizes = size_table_retain(recorded->sizes);
    compiled->dim_count = size_dim_count(compiled->sizes);
    step->recipe = NEW(memory, recipe);
    plan_ranks(step, recorded, job->split_weights);
    step->recipe->updates_early = tape_updates_early(job->tape);
    refuse_sharded_blocks(step, recorded);
    survey_weights(step, recorded);
    step->recipe->recorded = packed_graph_keep(graph_pack(recorded, memory), memory);
    FOR_EACH (cycle, recorded->cycles)
        LIST_PUSH(memory, compiled->cycles,
                  (graph_cycle){cycle->position->name, cycle->length, cycle->position});
    survey_ports(compiled, recorded);
    step_declare(step);
    arena_release(&job->scratch);
}

static void compile_foreseen(void *data)
{
    compiling *job = data;
    read_tape(job);
    for (int run = -1; run < RUNS_FORESEEN; run++)
        add_run(job, run);
    if (job->step->compiled.options.precision == REEL_FP8)
        job->step->compiled.calibration = compile_calibration(job->step, &job->scratch);
    update_refresh(job);
}

static void compile_late(void *data)
{
    compiling *job = data;
    add_variant(job, job->places);
    update_refresh(job);
}

bool compile_for_places(reel_step *step, const cycle_place *places)
{
    if (!step->recipe)
        return compiled_find_variant(&step->compiled, places) >= 0 ||
               error_set(step->memory.error, REEL_INVALID,
                         "the saved step has no variant for this run, since optimizers that "
                         "accumulate alike are at different micro-steps; load a checkpoint that "
                         "was saved between updates");
    return run_guarded(compile_late, (compiling){step, .places = places});
}

static bool build_step(reel_step *step, reel_tape *tape, const reel_compile_options *options)
{
    double began = clock_seconds();
    if (!read_options(step, options) ||
        !run_guarded(compile_foreseen,
                     (compiling){step, .tape = tape, .split_weights = options->split_weights}))
        return false;
    dump_if_asked(step);
    if (!step->planned_only && (!keep_load_promises(step) || !step_start(step)))
        return false;
    step->compile_seconds = clock_seconds() - began;
    return step_ok(step);
}

reel_step *reel_compile(reel_tape *tape, const reel_compile_options *options)
{
    ENTER_OR_RETURN(tape ? tape_context(tape) : NULL, NULL);
    reel_context *ctx = tape ? tape_context(tape) : NULL;
    reel_step *step = context_ok(ctx) ? step_new(ctx) : NULL;
    if (!step)
        return NULL;
    bool built = build_step(step, tape, options ? options : &(const reel_compile_options){0});
    if (settle_with_ranks(step) && built && context_adopt(ctx, OWNED_STEP, step))
        return step;
    reel_step_free(step);
    return NULL;
}
