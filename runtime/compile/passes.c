/* The compiler's passes, in order. Those after the partitioner are in generate.c. */
#include "runtime/compile/passes.h"

#include "aot/fp8.h"
#include "core/build.h"
#include "core/scan.h"
#include "device/cpu/compiler.h"
#include "device/kernels.h"
#include "device/shared.h"
#include "inductor/rewrite/rewrite.h"
#include "partition/partition.h"
#include "runtime/compile/budget.h"
#include "runtime/compile/compile.h"
#include "runtime/compile/generate.h"
#include "runtime/compile/survey.h"

static bool is_interpreted(const reel_step *step, const graph *whole)
{
    if (step->compiled.target.cuda || step->planned_only)
        return false;
    const device *on = step->context->device;
    return (!on->toolchain[0] && !on->any_toolchain[0]) ||
           (step->compiled.options.mode == REEL_EAGER && !graph_has_op(whole, OP_KERNEL));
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
    joint = aot_fp8(joint, &(fp8_options){.weights = &step->recipe->weights,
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

/* One graph with the backward and the update in it. */
static const graph *differentiated(passage *self, const graph *tape, const cycle_place *places,
                                   bool optimise, bool stretched)
{
    const reel_dtype precision = self->step->compiled.options.precision;
    const graph *joint = after(self, "micro-step", aot_fold_micro_steps(tape, places));
    joint =
        after(self, "autocast", aot_autocast(joint, precision == REEL_FP8 ? REEL_BF16 : precision));
    if (optimise) {
        joint = after(self, "scale-thin-operands", aot_scale_thin_operands(joint));
        /* The rows that are left would seldom suit an fp8 product. */
        if (precision != REEL_FP8)
            joint = after(self, "slice-before-products", aot_slice_before_products(joint));
        /* Tensor ranks could not divide the fused op's dropout. */
        if (self->step->compiled.target.cuda && self->step->recipe->dist.splits.count == 0)
            joint = after(self, "fuse-attention",
                          aot_fuse_attention(joint, self->step->compiled.options.deterministic));
        joint = after(self, "share-heads", aot_share_heads(joint));
    }
    if (self->step->compiled.target.cuda)
        joint = after(self, "write-out-wide-heads", aot_write_out_wide_heads(joint));
    if (stretched)
        joint = after(self, "stretch-scans", aot_stretch_scans(joint));
    joint = after(self, "differentiate", aot_differentiate(joint));
    joint = after(self, "simplify", aot_simplify(joint));
    if (optimise)
        joint = after(self, "share-statistics", aot_share_statistics(joint));
    if (optimise && graph_has_op(joint, OP_SCAN))
        joint = after(self, "move-scan-work", aot_move_scan_work(joint));
    if (optimise)
        joint = after(self, "route", aot_route(joint));
    /* An fp8 product keeps no bf16 operand, and its epilogue has no time to spare. */
    if (optimise && precision != REEL_FP8) {
        const inductor_options options = code_options(self->step, false);
        joint = after(self, "save-slopes", save_slopes(joint, &options));
        joint = after(self, "read-results", read_rectified_results(joint, &options.target));
    }
    return after(self, "store-narrow", aot_store_narrow(joint, &self->step->recipe->weights));
}

/* That graph for this rank, in the dtypes in which it runs. Sharded weights are rounded to fp8 in
 * each run, before they are gathered, and so travel in 8 bits. */
static const graph *for_this_rank(passage *self, const graph *joint, bool optimise, bool calibrates)
{
    reel_step *step = self->step;
    dist_plan *ranks = &step->recipe->dist;
    const bool fp8 = step->compiled.options.precision == REEL_FP8;
    const bool rounds_shards = fp8 && step->recipe->has_collectives && ranks->shard_weights;
    if (step->recipe->has_collectives) {
        joint = after(self, "split", dist_split(joint, ranks));
        if (rounds_shards)
            joint = after(self, "fp8", in_fp8(step, joint, false, calibrates));
        joint = after(self, "reduce-early", dist_reduce_early(joint, ranks));
        joint = after(self, "shard-elements", dist_shard_elements(joint, ranks));
        joint = after(self, "shard-tensors", dist_shard_tensors(joint, ranks));
        joint = after(self, "bucket", dist_bucket(joint, ranks));
        joint = after(self, "own-share", dist_keep_own_share(joint, ranks));
    }
    if (optimise && !step->compiled.options.separate_phases)
        joint = after(self, "accumulate", aot_accumulate_early(joint));
    if (fp8 && !rounds_shards)
        joint = after(self, "fp8", in_fp8(step, joint, optimise, calibrates));
    if (optimise && !calibrates)
        joint = after(self, "copy-weights", aot_copy_weights(joint, &step->recipe->weights));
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
    const bool scans = graph_has_op(joint, OP_SCAN);
    joint = differentiated(self, joint, places, optimise, stretched);
    joint = for_this_rank(self, joint, optimise, calibrates);
    if (calibrates && joint->outputs.count == 0)
        return NULL;
    int joint_stages = self->stages.count;
    /* A budget goes back to all the rows, since chunks of the kept ones would each need kernels of
     * their own. A check would read the rows that nothing writes. */
    if (optimise && !compiled->options.checks) {
        joint = after(self, "skip-ignored-rows", skip_ignored_rows(joint, &compiled->target));
        joint = after(self, "fuse-losses", fuse_head_losses(joint, &compiled->target));
    }
    const graph *cut = optimise ? after(self, "partition", partition_graph(joint)) : joint;
    int cut_stages = self->stages.count;
    survey_effects(step, cut, made);
    step->recipe->dist.gathers = gathers_with_room_to_spare(cut);
    if (!is_interpreted(step, cut))
        generate_program(self, cut, false, 0);
    if (optimise) {
        if (move_state_to_host(step, made, 0))
            generate_program(self, passage_rewind(self, cut_stages), false, 0);
        size_t budget_bytes = temporary_budget(step);
        if (scans && !stretched && self->program->temporary_bytes > budget_bytes)
            return compile_run(step, places, calibrates, true, scratch);
        bool frugal = fit_budget(self, joint_stages, made, &budget_bytes);
        if (!calibrates)
            tune_program(self, budget_bytes, frugal);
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
        node *narrow = dtype_is_half((*each)->dtype)
                           ? node_cast(original, (*each)->dtype)
                           : fp8_copy_value(&step->context->variables, *each, original);
        LIST_PUSH(self->work, casts->outputs, (graph_output){.value = narrow, .variable = *each});
    }
    compiled_variant *made = NEW(&step->compiled.memory, compiled_variant);
    const graph *cut = after(self, "refresh", aot_simplify(casts));
    survey_effects(step, cut, made);
    generate_program(self, cut, false, 0);
    keep_result(self, 1, false, made);
    return made;
}
