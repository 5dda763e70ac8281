/* The passes that follow the partitioner, in order. */
#include "runtime/compile/generate.h"

#include "core/scan.h"
#include "inductor/rewrite/rewrite.h"
#include "runtime/compile/budget.h"

inductor_options code_options(const reel_step *step, bool frugal)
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
        shaped = after(self, "split-step-products", split_step_products(shaped, &options));
    shaped = after(self, "expand-outer-products", expand_outer_products(shaped));
    if (!options.eager)
        shaped = after(self, "split-gated-products", split_gated_products(shaped, &options.target));
    if (!options.eager && !options.frugal)
        shaped = after(self, "join-summed-products", join_summed_products(shaped, &options.target));
    /* Between phases, a caller may write any variable that the cut leaves out of backward. */
    if (!options.eager && !options.separate_phases)
        shaped = after(self, "recompute-beside", recompute_beside_operands(shaped));
    if (options.target.cuda && !options.eager)
        shaped = after(self, "start-sums-early", start_sums_early(shaped));
    shaped = after(self, "choose-layouts", choose_layouts(shaped, &options));
    if (options.target.cuda && !options.eager)
        shaped = after(self, "refit-operands", refit_operands(shaped, &options));
    if (options.fp8)
        shaped = after(self, "transpose-operands", transpose_scaled_operands(shaped, &options));
    if (!options.eager)
        shaped = after(self, "fold-addends", fold_addends(shaped));
    shaped = after(self, "shape-reductions", shape_reductions(shaped, &options.target));
    return shaped;
}

static const graph *prepare_body(const graph *body, const inductor_options *options)
{
    return prepare(NULL, body, *options);
}

void generate_program(passage *self, const graph *cut, bool frugal, double haste)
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
