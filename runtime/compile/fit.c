/* Fits a step into its memory budget. */
#include "inductor/rewrite/rewrite.h"
#include "runtime/compile/budget.h"
#include "runtime/compile/generate.h"

#include <math.h>

/* Weights are gathered about a large layer ahead of their use, if that is little of the memory. */
enum { MOST_AHEAD_BYTES = 1 << 30, AHEADS_IN_WEIGHTS = 8, AHEADS_IN_BUDGET = 16 };

static memory_use measure(const graph *candidate, double haste, void *step)
{
    passage *trial = passage_start(step, false, candidate->memory);
    generate_program(trial, candidate, true, haste);
    return program_memory_use(trial->program);
}

gather_allowance gathers_with_room_to_spare(const graph *cut)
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
        generate_program(self, passage_rewind(self, cut_stages), true, haste);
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

/* The optimizer's state leaves the device only as far as nothing else will do. */
bool fit_budget(passage *self, int joint_stages, const compiled_variant *made, size_t *budget_bytes)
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
    generate_program(self, cut, true, found.haste);
    if (ranks->shard_weights)
        keep_gathered_weights(self, cut_stages, found.haste, *budget_bytes);
    return true;
}
