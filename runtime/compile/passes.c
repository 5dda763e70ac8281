/* The compiler's passes, in order. */
#include "runtime/compile/passes.h"

#include "aot/fp8.h"
#include "core/build.h"
#include "core/clock.h"
#include "core/scan.h"
#include "device/cpu/compiler.h"
#include "device/kernels.h"
#include "device/shared.h"
#include "inductor/rewrite/rewrite.h"
#include "partition/partition.h"
#include "runtime/compile/budget.h"
#include "runtime/compile/compile.h"
#include "runtime/compile/stages.h"
#include "runtime/compile/survey.h"
#include "runtime/tune/autotune.h"

#include <math.h>

enum { DEFAULT_TUNE_SECONDS = 120 };

/* Weights are gathered about a large layer ahead of their use, if that is a small part of memory.
 */
enum { MOST_AHEAD_BYTES = 1 << 30, AHEADS_IN_WEIGHTS = 8, AHEADS_IN_BUDGET = 16 };

static bool is_interpreted(const reel_step *step, const graph *whole)
{
    if (step->compiled.target.cuda || step->planned_only)
        return false;
    const device *on = step->context->device;
    return (!on->toolchain[0] && !on->any_toolchain[0]) ||
           (step->compiled.options.mode == REEL_EAGER && !graph_has_op(whole, OP_KERNEL));
}

static inductor_options code_options(const reel_step *step, bool frugal)
{
    return (inductor_options){
        .target = step->compiled.target,
        .eager = step->compiled.options.mode == REEL_EAGER,
        .separate_phases = step->compiled.options.separate_phases,
        .deterministic = step->compiled.options.deterministic,
        .tf32 = step->compiled.options.tf32,
        .fp8 = step->compiled.options.precision == REEL_FP8,
        .inspected = step->compiled.options.checks != 0,
        .check_bounds = step->compiled.options.checks & REEL_CHECK_BOUNDS,
        .frugal = frugal,
        .shares_processors = step->recipe->has_collectives,
        .sharded = step->recipe->dist.shard_weights,
    };
}

/* The code generator's own passes. `self` is NULL for a scan's body. */
static const graph *prepare(passage *self, const graph *shaped, const inductor_options options)
{
    if (options.fp8)
        shaped = after(self, "widen-products", widen_scaled_products(shaped, &options.target));
    if (self && options.sharded)
        shaped =
            after(self, "gather-weights", dist_schedule_gathers(shaped, &self->step->recipe->dist));
    shaped = after(self, "expand-convolutions", expand_convolutions(shaped, &options.target));
    if (!options.target.cuda && !options.frugal)
        shaped = after(self, "split-deep-products", split_deep_products(shaped));
    if (!options.eager && graph_has_op(shaped, OP_SCAN))
        shaped = after(self, "split-step-products", split_step_products(shaped, &options.target));
    shaped = after(self, "expand-outer-products", expand_outer_products(shaped));
    if (!options.eager)
        shaped = after(self, "split-gated-products", split_gated_products(shaped, &options.target));
    if (!options.eager && !options.frugal)
        shaped = after(self, "join-summed-products", join_summed_products(shaped, &options.target));
    shaped = after(self, "choose-layouts", choose_layouts(shaped, &options));
    if (options.fp8)
        shaped =
            after(self, "transpose-operands", transpose_scaled_operands(shaped, &options.target));
    if (!options.eager)
        shaped = after(self, "fold-addends", fold_addends(shaped));
    shaped = after(self, "shape-reductions", shape_reductions(shaped, &options.target));
    return shaped;
}

static const graph *prepare_body(const graph *body, void *options)
{
    return prepare(NULL, body, *(const inductor_options *)options);
}

/* The passes from a partitioned graph to self->program. */
static void generate(passage *self, const graph *cut, bool frugal, double haste)
{
    inductor_options options = code_options(self->step, frugal);
    const recipe *kept = self->step->recipe;
    if (kept->updates_early)
        cut = after(self, "update-early", hoist_updates(cut));
    const graph *shaped = prepare(self, cut, options);
    if (graph_has_op(shaped, OP_SCAN))
        shaped =
            after(self, "shape-scan-bodies", shape_scan_bodies(shaped, prepare_body, &options));
    offloading to_host = {&kept->hosted, host_room(self->step), haste};
    if (haste > 0 || kept->hosted.count > 0)
        shaped = after(self, "offload", offload(shaped, &to_host));
    self->program = inductor_compile(shaped, &options);
}

static memory_use measure(const graph *candidate, double haste, void *step)
{
    passage *trial = passage_start(step, false, candidate->memory);
    generate(trial, candidate, true, haste);
    return program_memory_use(trial->program);
}

static gather_allowance with_room_to_spare(const graph *cut)
{
    double gathered = 0;
    FOR_EACH (each, cut->nodes)
        gathered += gathers_weight(*each) ? node_bytes(*each) : 0;
    return (gather_allowance){(size_t)fmin(gathered / AHEADS_IN_WEIGHTS, MOST_AHEAD_BYTES),
                              SIZE_MAX};
}

/* Spends what the cut has left of the budget on keeping gathered weights for backward. The holes
 * in a plan can swallow some of it. */
static void keep_gathered_weights(passage *self, int cut_stages, double haste, size_t budget_bytes)
{
    size_t *kept = &self->step->recipe->dist.gathers.kept_bytes;
    size_t spare = budget_bytes - self->program->temporary_bytes;
    const size_t tries[] = {spare, spare / 4 * 3, spare / 3, 0};
    for (int i = 0; i < COUNT_OF(tries); i++) {
        *kept = tries[i];
        generate(self, passage_rewind(self, cut_stages), true, haste);
        if (self->program->temporary_bytes <= budget_bytes)
            return;
    }
}

/* Products are joined before such a cut, so that a recomputed sum has the bits of the first. A
 * joined layer cannot run in chunks, so if nothing fits they are left apart. */
static fitted_cut cut_within(const graph *joint, const target *on, const memory_budget *budget)
{
    const graph *joined = join_summed_products(joint, on);
    fitted_cut found = partition_within(joined, budget);
    if (found.graph || joined == joint)
        return found;
    fitted_cut apart = partition_within(joint, budget);
    return apart.graph || apart.least.bytes < found.least.bytes ? apart : found;
}

/* Cuts again, with more recomputed or offloaded, if the temporaries do not fit. Returns whether it
 * had to. The optimizer's state leaves the device only as far as nothing else will do. */
static bool fit(passage *self, int joint_stages, const compiled_variant *made, size_t *budget_bytes)
{
    reel_step *step = self->step;
    if (self->program->temporary_bytes <= *budget_bytes)
        return false;
    dist_plan *ranks = &step->recipe->dist;
    ranks->gathers =
        (gather_allowance){.ahead_bytes = (size_t)fmin((double)ranks->gathers.ahead_bytes,
                                                       (double)*budget_bytes / AHEADS_IN_BUDGET)};
    fitted_cut found;
    for (;; *budget_bytes = temporary_budget(step)) {
        memory_budget budget = {*budget_bytes, measure, step, .may_offload = host_room(step) > 0};
        found = cut_within(passage_rewind(self, joint_stages), &step->compiled.target, &budget);
        if (found.graph)
            break;
        if (!move_state_to_host(step, made, found.least.bytes))
            partition_refuse(&found.least, budget.bytes, step->memory.error);
    }
    const graph *cut = after(self, "partition", found.graph);
    int cut_stages = self->stages.count;
    generate(self, cut, true, found.haste);
    if (ranks->shard_weights)
        keep_gathered_weights(self, cut_stages, found.haste, *budget_bytes);
    return true;
}

static void log_progress(void *context, const char *message)
{
    context_log(context, REEL_LOG_PROGRESS, "%s", message);
}

static bool hold_contests(reel_step *step)
{
    const reel_compile_options *asked = &step->compiled.options;
    double allowed = asked->tune_seconds > 0 ? asked->tune_seconds : DEFAULT_TUNE_SECONDS;
    autotune_options how = {
        .running = {.replay = true, .tf32 = asked->tf32, .deterministic = asked->deterministic},
        .seconds = allowed - step->recipe->tuning_seconds,
        .progress = {log_progress, step->context},
    };
    double start = clock_seconds();
    bool held = autotune(step->context->device, &step->recipe->contests, &how);
    step->recipe->tuning_seconds += clock_seconds() - start;
    return held;
}

/* Planning with the tuner collects the contests, and uses the winners that are known. So it plans
 * again only if a new contest goes against the rules. */
static void tune(passage *self, size_t budget_bytes, bool frugal)
{
    reel_step *step = self->step;
    if (step->compiled.options.mode != REEL_MAX_AUTOTUNE || !step->compiled.target.cuda ||
        step->planned_only)
        return;
    inductor_options options = code_options(step, frugal);
    options.tuner = &step->recipe->contests;
    options.tuner->known.memory = &step->compiled.memory;
    options.untuned = self->program;
    int upsets = tuner_count_upsets(options.tuner);
    arena *planning = arena_child(self->work);
    const program *tuned = inductor_compile(passage_copy(self, planning), &options);
    if (!hold_contests(step))
        error_unwind(step->memory.error);
    if (tuner_count_upsets(options.tuner) > upsets) {
        arena_release(planning);
        tuned = inductor_compile(passage_copy(self, planning), &options);
    }
    if (tuned->temporary_bytes <= budget_bytes)
        self->program = tuned;
    else
        context_log(step->context, REEL_LOG_WARNING,
                    "the tuned kernels do not fit in memory, so the usual ones run");
}

/* Without a compiler, a program can run only if the cache has all its kernels. */
static bool can_run(const passage *self)
{
    device *on = self->step->context->device;
    if (!self->program || on->toolchain[0] || self->step->planned_only)
        return self->program != NULL;
    LIST(kernel_source) sources = {0};
    FOR_EACH (each, self->program->kernels)
        LIST_PUSH(self->work, sources, (kernel_source){.source = (*each)->source});
    return kernels_are_cached(on, sources.items, sources.count);
}

static void warn_of_interpreter(device *on)
{
    device_shared *shared = device_share(on);
    if (!shared || shared->warned_of_interpreter)
        return;
    shared->warned_of_interpreter = true;
    error_slot reason = {0};
    c_compiler_absent(&reason);
    device_warn(on, "the step runs slowly, through the interpreter: %s", reason.message);
}

/* Keeps the program, or else the graph of the first `cut_stages` for the interpreter. A program
 * that `lasts` as long as the step needs no copy. */
static void keep_result(passage *self, int cut_stages, bool lasts, compiled_variant *made)
{
    compiled_step *compiled = &self->step->compiled;
    if (can_run(self)) {
        made->program = lasts ? self->program : program_detach(self->program, &compiled->memory);
        return;
    }
    if (compiled->options.mode != REEL_EAGER)
        warn_of_interpreter(self->step->context->device);
    passage_rewind(self, cut_stages);
    made->graph = passage_copy(self, &compiled->memory);
}

static const graph *in_fp8(reel_step *step, const graph *joint, bool copies, bool calibrates)
{
    const reel_compile_options *asked = &step->compiled.options;
    /* Calibrating takes backward's inputs, which a caller of phases has yet to feed. */
    joint = aot_fp8(joint, &(fp8_options){.variables = &step->context->variables,
                                          .except = asked->fp8_except,
                                          .least_size = asked->fp8_least_size,
                                          .may_delay = !asked->separate_phases,
                                          .copies_weights = copies,
                                          .calibrates = calibrates});
    if (step->compiled.variants.count == 0 && !graph_has_op(joint, OP_SCALED_MATMUL))
        context_log(step->context, REEL_LOG_WARNING,
                    "no product of this step gains by fp8, so all of it runs in bf16");
    return joint;
}

/* A step with scans that does not fit starts again with them `stretched`. */
static compiled_variant *compile_run(reel_step *step, const cycle_place *places, bool calibrates,
                                     bool stretched, arena *scratch)
{
    compiled_step *compiled = &step->compiled;
    compiled_variant *made = NEW(&compiled->memory, compiled_variant);
    made->places = arena_copy(&compiled->memory, places, compiled->cycles.count * sizeof *places);
    bool shown = compiled->variants.count == 0;
    passage *self = passage_start(step, shown, scratch);
    /* The checks read the graph behind a program, so for them the last pass's arena has to last. */
    if (compiled->options.checks)
        self->work = arena_child(&compiled->memory);

    const graph *joint = after_packed(self, "tape", step->recipe->recorded);
    bool optimise = compiled->options.mode != REEL_EAGER && !is_interpreted(step, joint);
    joint = after(self, "micro-step", aot_fold_micro_steps(joint, places));
    const bool fp8 = compiled->options.precision == REEL_FP8;
    joint =
        after(self, "autocast", aot_autocast(joint, fp8 ? REEL_BF16 : compiled->options.precision));
    if (optimise) {
        joint = after(self, "scale-thin-operands", aot_scale_thin_operands(joint));
        joint = after(self, "share-heads", aot_share_heads(joint));
    }

    const bool scans = graph_has_op(joint, OP_SCAN);
    if (stretched)
        joint = after(self, "stretch-scans", aot_stretch_scans(joint));
    joint = after(self, "differentiate", aot_differentiate(joint));
    joint = after(self, "simplify", aot_simplify(joint));
    if (optimise && scans)
        joint = after(self, "move-scan-work", aot_move_scan_work(joint));
    if (optimise)
        joint = after(self, "route", aot_route(joint));
    joint = after(self, "store-narrow", aot_store_narrow(joint, &step->recipe->weights));
    /* Sharded weights are rounded in each run, before they are gathered, and so travel in 8 bits.
     */
    const bool rounds_shards =
        fp8 && step->recipe->has_collectives && step->recipe->dist.shard_weights;
    if (step->recipe->has_collectives) {
        joint = after(self, "split", dist_split(joint, &step->recipe->dist));
        if (rounds_shards)
            joint = after(self, "fp8", in_fp8(step, joint, false, calibrates));
        joint = after(self, "reduce-early", dist_reduce_early(joint, &step->recipe->dist));
        joint = after(self, "shard-elements", dist_shard_elements(joint, &step->recipe->dist));
        joint = after(self, "shard-tensors", dist_shard_tensors(joint, &step->recipe->dist));
        joint = after(self, "bucket", dist_bucket(joint, &step->recipe->dist));
        joint = after(self, "own-share", dist_keep_own_share(joint, &step->recipe->dist));
    }
    if (optimise && !compiled->options.separate_phases)
        joint = after(self, "accumulate", aot_accumulate_early(joint));
    if (fp8 && !rounds_shards)
        joint = after(self, "fp8", in_fp8(step, joint, optimise, calibrates));
    if (calibrates && joint->outputs.count == 0)
        return NULL;
    if (optimise && !calibrates)
        joint = after(self, "copy-weights", aot_copy_weights(joint, &step->recipe->weights));
    int joint_stages = self->stages.count;
    const graph *cut = optimise ? after(self, "partition", partition_graph(joint)) : joint;
    int cut_stages = self->stages.count;
    survey_effects(step, cut, made);
    step->recipe->dist.gathers = with_room_to_spare(cut);
    if (!is_interpreted(step, cut))
        generate(self, cut, false, 0);
    if (optimise) {
        if (move_state_to_host(step, made, 0))
            generate(self, passage_rewind(self, cut_stages), false, 0);
        size_t budget_bytes = temporary_budget(step);
        if (scans && !stretched && self->program->temporary_bytes > budget_bytes)
            return compile_run(step, places, calibrates, true, scratch);
        bool frugal = fit(self, joint_stages, made, &budget_bytes);
        if (!calibrates)
            tune(self, budget_bytes, frugal);
    }
    keep_result(self, cut_stages, compiled->options.checks != 0, made);
    if (shown) {
        compiled->stages = self->stages;
        compiled->partition_stage = cut_stages - 1;
    }
    return made;
}

compiled_variant *compile_variant(reel_step *step, const cycle_place *places, arena *scratch)
{
    return compile_run(step, places, false, false, scratch);
}

compiled_variant *compile_calibration(reel_step *step, arena *scratch)
{
    return compile_run(step, step->compiled.variants.items[0]->places, true, false, scratch);
}

compiled_variant *compile_refresh(reel_step *step, arena *scratch)
{
    passage *self = passage_start(step, false, scratch);
    graph *casts = graph_new(self->work, step->compiled.sizes);
    FOR_EACH (each, step->compiled.copies) {
        node *original = node_variable(casts, (*each)->original);
        node *narrow = dtype_is_half((*each)->dtype) ? node_cast(original, (*each)->dtype)
                                                     : fp8_copy_value(*each, original);
        LIST_PUSH(self->work, casts->outputs, (graph_output){.value = narrow, .variable = *each});
    }
    compiled_variant *made = NEW(&step->compiled.memory, compiled_variant);
    const graph *cut = after(self, "refresh", aot_simplify(casts));
    survey_effects(step, cut, made);
    generate(self, cut, false, 0);
    keep_result(self, 1, false, made);
    return made;
}
