/* Making and freeing a step: its variants are compiled, then started, then given memory. */
#include "autograd/tape.h"
#include "core/clock.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/compile/budget.h"
#include "runtime/compile/passes.h"
#include "runtime/compile/variant.h"
#include "runtime/context/ranks.h"
#include "runtime/inspect/check.h"
#include "runtime/inspect/explain.h"
#include "runtime/step/ports.h"
#include "runtime/variables/storage.h"

#include <stdlib.h>
#include <string.h>

/* Cycles of unequal lengths combine in many ways; those that take longer to come round than this
 * many runs are compiled when they come. */
enum { RUNS_FORESEEN = 64 };

static bool read_options(reel_step *step, const reel_compile_options *options)
{
    error_slot *error = &step->context->error;
    step->options = *options;
    step->options.target = NULL;
    step->target = step->context->device->target;
    step->planned_only = options->target != NULL;
    if (!CHECK_RESERVED(error, "reel_compile", options) ||
        !add_checks_from_environment(&step->options.checks, error))
        return false;
    if ((unsigned)options->mode > REEL_MAX_AUTOTUNE)
        return error_set(error, REEL_INVALID, "reel_compile: there is no mode %d", options->mode);
    if (options->precision != REEL_F32 && options->precision != REEL_BF16 &&
        options->precision != REEL_F16)
        return error_set(error, REEL_INVALID,
                         "reel_compile: the precision must be REEL_F32, REEL_BF16 or REEL_F16");
    if (options->target && !target_named(options->target, &step->target))
        return error_set(error, REEL_INVALID,
                         "reel_compile: there is no target \"%s\"; try cpu, sm_80 or sm_90",
                         options->target);
    if (options->precision == REEL_BF16 && step->target.cuda && !step->target.has_bf16)
        return error_set(error, REEL_UNSUPPORTED,
                         "bf16 needs a GPU of sm_80 or later, and this is sm_%d; use f16",
                         step->target.sm);
    return true;
}

static variant *find_variant(const reel_step *step, const cycle_place *places)
{
    FOR_EACH (each, step->variants)
        if (memcmp((*each)->places, places, step->recorded->cycles.count * sizeof *places) == 0)
            return *each;
    return NULL;
}

static void plan_variant(reel_step *step, const cycle_place *places)
{
    if (find_variant(step, places))
        return;
    variant *made = compile_variant(step, places);
    LIST_PUSH(&step->memory, step->variants, made);
}

static void plan_refresh(reel_step *step)
{
    if (step->copies.count > (step->refresh ? step->refresh->graph->outputs.count : 0)) {
        variant *made = compile_refresh(step);
        variant_stop(step->refresh);
        step->refresh = made;
    }
}

/* Run -1 is the one that ends every cycle. */
static void plan_run(reel_step *step, int run)
{
    for (int i = 0; i < step->recorded->cycles.count; i++) {
        int length = step->recorded->cycles.items[i].length;
        int position = run < 0 ? length - 1 : run % length;
        step->places[i] = (cycle_place){.first = position == 0, .last = position == length - 1};
    }
    plan_variant(step, step->places);
}

static void plan_ranks(reel_step *step)
{
    reel_context *ctx = step->context;
    step->dist = (dist_plan){.rank = ctx->rank,
                             .rank_count = ctx->rank_count,
                             .bucket_bytes = step->options.bucket_bytes,
                             .reduce_in_bf16 = step->options.reduce_in_bf16,
                             .shard_optimizer = step->options.shard_optimizer,
                             .keep_phases = step->options.separate_phases,
                             .variables = &ctx->variables};
    step->with_ranks = ctx->ranks && !step->planned_only && dist_has_collectives(step->recorded);
    if (step->with_ranks &&
        !ranks_agree_on(ctx, "reel_compile", dist_fingerprint(step->recorded, &step->dist), NULL))
        error_escape(&ctx->error, REEL_RANK_ERROR, "the ranks could not compare their models");
}

static void plan_step(void *data)
{
    reel_step *step = data;
    plan_ranks(step);
    ports_declare(step);
    step->places = NEW_ARRAY(&step->memory, cycle_place, step->recorded->cycles.count);
    step->output_dims = NEW_ARRAY(&step->memory, int64_t, step->dim_count);
    for (int run = -1; run < RUNS_FORESEEN; run++)
        plan_run(step, run);
    plan_refresh(step);
}

static bool provide_temporaries(reel_step *step)
{
    device *on = step->context->device;
    size_t bytes = step_footprint(step).temporaries;
    if (step->temporaries.memory && bytes <= step->temporaries.bytes)
        return true;
    device_release(on, MEMORY_DEVICE, step->temporaries.memory, step->temporaries.bytes);
    void *memory = device_allocate(on, MEMORY_DEVICE, bytes);
    step->temporaries = (device_block){memory, memory ? bytes : 0};
    return memory != NULL;
}

static bool start(variant *planned)
{
    return !planned || planned->executor || planned->interpreter || variant_start(planned);
}

/* Does what is not done yet, so it can follow a late variant, or a failure. */
static bool make_runnable(reel_step *step)
{
    reel_context *ctx = step->context;
    step->runnable = false;
    FOR_EACH (each, step->variants)
        if (!start(*each))
            return false;
    if (!start(step->refresh) ||
        !storage_provide(ctx, step->variables.items, step->variables.count) ||
        !ports_allocate(step) || !provide_temporaries(step))
        return false;
    step_bind(step);
    step->runnable = true;
    return true;
}

static void plan_late_variant(void *data)
{
    reel_step *step = data;
    plan_variant(step, step->places);
    plan_refresh(step);
}

variant *step_next_variant(reel_step *step)
{
    variant *found = find_variant(step, step->places);
    if (found && step->runnable)
        return found;
    step->runnable = false;
    if (!error_guard(step->memory.error, plan_late_variant, step) || !make_runnable(step))
        return NULL;
    return find_variant(step, step->places);
}

void step_bind(reel_step *step)
{
    FOR_EACH (each, step->variants)
        variant_bind(*each);
    variant_bind(step->refresh);
}

/* A random counter stays a step's own after its tape is freed. */
static void hold_variables(const graph *recorded, int change)
{
    FOR_EACH (each, recorded->nodes)
        if ((*each)->op == OP_VARIABLE)
            (*each)->is.variable->holders += change;
}

static bool build_step(reel_step *step, reel_tape *tape, const reel_compile_options *options)
{
    double began = clock_seconds();
    if (!read_options(step, options))
        return false;
    step->recorded = tape_finish(tape, &step->memory);
    if (!step->recorded)
        return false;
    step->sizes = size_table_retain(step->recorded->sizes);
    hold_variables(step->recorded, 1);
    step->dim_count = size_dim_count(step->sizes);
    if (!step_dims(step) || !error_guard(step->memory.error, plan_step, step))
        return false;
    dump_if_asked(step);
    if (!step->planned_only && (!keep_load_promises(step) || !make_runnable(step)))
        return false;
    step->compile_seconds = clock_seconds() - began;
    return step_ok(step);
}

/* Sharding leaves ranks with different programs, and one exchange out of order would mix up data.
 */
static uint64_t order_of_collectives(const reel_step *step)
{
    uint64_t hash = 0;
    FOR_EACH (each, step->variants) {
        const program *code = (*each)->program;
        for (int i = 0; i < (code ? code->launches.count : (*each)->graph->nodes.count); i++) {
            const node *op = code ? code->launches.items[i]->call : (*each)->graph->nodes.items[i];
            if (op && node_class(op) == CLASS_COLLECTIVE)
                hash = dist_mix_node(hash, op);
        }
    }
    return hash;
}

/* Ranks succeed or fail together, and then start from the same parameters. */
static bool settle_with_ranks(reel_step *step)
{
    reel_context *ctx = step->context;
    if (!step->with_ranks || !ranks_agree_on(ctx, "reel_compile", order_of_collectives(step), NULL))
        return context_ok(ctx);
    return ranks_share_parameters(ctx, step->variables.items, step->variables.count);
}

reel_step *reel_compile(reel_tape *tape, const reel_compile_options *options)
{
    reel_context *ctx = tape ? tape_context(tape) : NULL;
    if (!context_ok(ctx))
        return NULL;
    reel_step *step = calloc(1, sizeof *step);
    if (!step) {
        error_out_of_memory(&ctx->error);
        return NULL;
    }
    step->context = ctx;
    step->memory = step->explanation = (arena){.error = &ctx->error};
    step->known_variables = step->inputs.by_name = step->outputs.by_name =
        (map){.memory = &step->memory};
    bool built = build_step(step, tape, options ? options : &(const reel_compile_options){0});
    if (settle_with_ranks(step) && built && context_adopt(ctx, OWNED_STEP, step))
        return step;
    reel_step_free(step);
    return NULL;
}

void reel_step_free(reel_step *step)
{
    if (!step)
        return;
    /* A fault that its last runs met must not vanish with it. */
    if (step->runnable)
        context_wait(step->context);
    context_disown(step->context, step);
    FOR_EACH (each, step->variants)
        variant_stop(*each);
    variant_stop(step->refresh);
    ports_release(step);
    device_release(step->context->device, MEMORY_DEVICE, step->temporaries.memory,
                   step->temporaries.bytes);
    if (step->sizes) {
        hold_variables(step->recorded, -1);
        size_table_release(step->sizes);
    }
    free(step->profile);
    arena_release(&step->explanation);
    arena_release(&step->memory);
    free(step);
}
