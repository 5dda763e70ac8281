/* The compiler's passes, in order. */
#include "runtime/compile/passes.h"

#include "core/build.h"
#include "core/clock.h"
#include "inductor/rewrite/rewrite.h"
#include "partition/partition.h"
#include "runtime/compile/budget.h"
#include "runtime/compile/variant.h"
#include "runtime/tune/autotune.h"

enum { DEFAULT_TUNE_SECONDS = 120 };

/* Keeps what a pass made, for reel_explain, once it is known to be sound. */
static const graph *after(variant *self, const char *pass, const graph *made)
{
    error_slot *error = self->step->memory.error;
    if (!made || !error_ok(error) || !graph_verify(made))
        error_escape(error, REEL_INTERNAL, "the pass \"%s\" failed", pass);
    LIST_PUSH(&self->step->memory, self->stages, (stage){pass, made});
    return made;
}

static bool has_user_kernel(const graph *whole)
{
    FOR_EACH (each, whole->nodes)
        if ((*each)->op == OP_KERNEL)
            return true;
    return false;
}

static bool is_interpreted(const reel_step *step, const graph *whole)
{
    if (step->target.cuda || step->planned_only)
        return false;
    return !step->context->device->toolchain[0] ||
           (step->options.mode == REEL_EAGER && !has_user_kernel(whole));
}

static inductor_options code_options(const reel_step *step, bool frugal)
{
    return (inductor_options){
        .target = step->target,
        .eager = step->options.mode == REEL_EAGER,
        .separate_phases = step->options.separate_phases,
        .deterministic = step->options.deterministic,
        .tf32 = step->options.tf32,
        .inspected = step->options.checks != 0,
        .check_bounds = step->options.checks & REEL_CHECK_BOUNDS,
        .frugal = frugal,
    };
}

/* The passes from self->graph to self->program. */
static void generate(variant *self, bool frugal)
{
    const inductor_options options = code_options(self->step, frugal);
    const graph *shaped = self->graph;
    shaped = after(self, "expand-convolutions", expand_convolutions(shaped, &options.target));
    if (!options.target.cuda && !frugal)
        shaped = after(self, "split-deep-products", split_deep_products(shaped));
    shaped = after(self, "expand-outer-products", expand_outer_products(shaped));
    shaped = after(self, "choose-layouts", choose_layouts(shaped, &options));
    if (!options.eager)
        shaped = after(self, "fold-addends", fold_addends(shaped));
    shaped = after(self, "shape-reductions", shape_reductions(shaped, &options.target));
    self->program = inductor_compile(shaped, &options);
}

static size_t measure(const graph *candidate, text *largest, void *step)
{
    variant trial = {.step = step, .graph = candidate};
    generate(&trial, true);
    if (largest)
        list_largest_temporaries(trial.program, largest);
    return trial.program->temporary_bytes;
}

/* Cuts again, with more recomputed, if the temporaries do not fit. Returns whether it had to. */
static bool fit(variant *self, int joint_stages, size_t budget_bytes)
{
    memory_budget budget = {budget_bytes, measure, self->step};
    if (self->program->temporary_bytes <= budget.bytes)
        return false;
    self->stages.count = joint_stages;
    self->graph = after(self, "partition",
                        partition_within(self->stages.items[joint_stages - 1].after, &budget));
    generate(self, true);
    return true;
}

static void log_progress(void *context, const char *message)
{
    context_log(context, REEL_LOG_PROGRESS, "%s", message);
}

/* Generates once to collect the contests, and again with their winners. */
static void tune(variant *self, size_t budget_bytes, bool frugal)
{
    reel_step *step = self->step;
    if (step->options.mode != REEL_MAX_AUTOTUNE || !step->target.cuda || step->planned_only)
        return;
    step->contests.known.memory = &step->memory;
    const graph *shaped = self->stages.items[self->stages.count - 1].after;
    inductor_options options = code_options(step, frugal);
    options.tuner = &step->contests;
    options.untuned = self->program;
    inductor_compile(shaped, &options);
    double allowed =
        step->options.tune_seconds > 0 ? step->options.tune_seconds : DEFAULT_TUNE_SECONDS;
    autotune_options how = {
        .running = {.replay = true,
                    .tf32 = step->options.tf32,
                    .deterministic = step->options.deterministic},
        .seconds = allowed - step->tuning_seconds,
        .progress = {log_progress, step->context},
    };
    double start = clock_seconds();
    bool held = autotune(step->context->device, &step->contests, &how);
    step->tuning_seconds += clock_seconds() - start;
    if (!held)
        error_unwind(step->memory.error);
    program *tuned = inductor_compile(shaped, &options);
    if (tuned->temporary_bytes <= budget_bytes)
        self->program = tuned;
    else
        context_log(step->context, REEL_LOG_WARNING,
                    "the tuned kernels do not fit in memory, so the usual ones run");
}

variant *compile_variant(reel_step *step, const cycle_place *places)
{
    variant *self = NEW(&step->memory, variant);
    self->step = step;
    self->places = arena_copy(&step->memory, places, step->recorded->cycles.count * sizeof *places);
    bool optimise = step->options.mode != REEL_EAGER && !is_interpreted(step, step->recorded);

    const graph *joint = after(self, "tape", step->recorded);
    joint = after(self, "micro-step", aot_fold_micro_steps(joint, places));
    joint = after(self, "autocast", aot_autocast(joint, step->options.precision));
    joint = after(self, "differentiate", aot_differentiate(joint));
    joint = after(self, "simplify", aot_simplify(joint));
    if (dist_has_collectives(step->recorded)) {
        joint = after(self, "shard-elements", dist_shard_elements(joint, &step->dist));
        joint = after(self, "shard-tensors", dist_shard_tensors(joint, &step->dist));
        joint = after(self, "bucket", dist_bucket(joint, &step->dist));
        joint = after(self, "own-share", dist_keep_own_share(joint, &step->dist));
    }
    if (optimise && !step->options.separate_phases)
        joint = after(self, "accumulate", aot_accumulate_early(joint));
    if (optimise)
        joint = after(self, "copy-weights", aot_copy_weights(joint, &step->context->variables));
    int joint_stages = self->stages.count;
    self->graph = optimise ? after(self, "partition", partition_graph(joint)) : joint;
    variant_survey(self);
    if (!is_interpreted(step, self->graph))
        generate(self, false);
    if (optimise) {
        size_t budget_bytes = temporary_budget(step);
        tune(self, budget_bytes, fit(self, joint_stages, budget_bytes));
    }
    return self;
}

variant *compile_refresh(reel_step *step)
{
    graph *casts = graph_new(&step->memory, step->sizes);
    FOR_EACH (each, step->copies) {
        node *narrow = node_cast(node_variable(casts, (*each)->original), (*each)->dtype);
        LIST_PUSH(&step->memory, casts->outputs,
                  (graph_output){.value = narrow, .variable = *each});
    }
    variant *self = NEW(&step->memory, variant);
    self->step = step;
    self->graph = after(self, "refresh", casts);
    generate(self, false);
    return self;
}
