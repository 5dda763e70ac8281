/* Settling how a step is divided among the ranks, and that they all mean the same. */
#include "runtime/compile/mesh.h"

#include "runtime/compile/compile.h"
#include "runtime/context/ranks.h"
#include "runtime/variables/storage.h"

typedef struct {
    bool has_parameters, has_shards;
    uint64_t filled; /* tells which parameters have values already */
} variable_use;

/* State that only `shard_optimizer` has divided stays out of other steps' reach. */
static void note_use(reel_step *step, const variable *used, variable_use *use)
{
    variable *shard = used && used->storage ? used->storage->shard : NULL;
    if (shard && (step->context->shard_weights || shard->placement.run)) {
        dist_adopt_shard(&step->recipe->dist, shard);
        use->has_shards = true;
    }
    if (used && used->kind == VARIABLE_PARAMETER) {
        use->has_parameters = true;
        use->filled = hash_bytes(use->filled, &(bool){variable_has_values(used)}, sizeof(bool));
    }
}

static variable_use survey_variables(reel_step *step, const graph *recorded)
{
    variable_use use = {0};
    FOR_EACH (each, recorded->nodes)
        if ((*each)->op == OP_VARIABLE)
            note_use(step, (*each)->is.variable, &use);
    FOR_EACH (output, recorded->outputs)
        note_use(step, output->variable, &use);
    return use;
}

static rank_group choose_sharers(reel_step *step)
{
    reel_context *ctx = step->context;
    const reel_compile_options *options = &step->compiled.options;
    rank_group data = mesh_data_group(context_mesh(ctx));
    if (options->shard_weights != REEL_SHARD_IN_MACHINE)
        return options->shard_weights || options->shard_optimizer ? data
                                                                  : (rank_group){data.stride, 1};
    if (!ctx->machine_ranks || ctx->machine_ranks % data.stride != 0)
        error_escape(&ctx->error, REEL_INVALID,
                     "reel_compile: to shard within machines, each must have the same number of "
                     "neighbouring ranks, and a multiple of tensor_ranks");
    return (rank_group){data.stride, ctx->machine_ranks / data.stride};
}

static bool form_groups(reel_step *step, const graph *recorded)
{
    const dist_plan *plan = &step->recipe->dist;
    communicator *ranks = step->context->ranks;
    bool swaps = false;
    FOR_EACH (each, recorded->nodes)
        swaps |= (*each)->op == OP_ALL_TO_ALL;
    return communicator_form(ranks, mesh_data_group(plan->mesh), swaps) &&
           communicator_form(ranks, mesh_tensor_group(plan->mesh), false) &&
           communicator_form(ranks, plan->sharers, false) &&
           communicator_form(ranks, mesh_replica_group(plan->mesh, plan->sharers), false);
}

void plan_ranks(reel_step *step, const graph *recorded, const char *split_weights)
{
    reel_context *ctx = step->context;
    reel_compile_options *options = &step->compiled.options;
    recipe *kept = step->recipe;
    dist_plan *plan = &kept->dist;
    *plan = (dist_plan){.mesh = context_mesh(ctx),
                        .bucket_bytes = options->bucket_bytes,
                        .reduce_in_bf16 = options->reduce_in_bf16,
                        .keep_phases = options->separate_phases,
                        .inspected = options->checks != 0,
                        .variables = &ctx->variables,
                        .memory = &step->compiled.memory,
                        .shard_for.memory = &step->compiled.memory};
    variable_use use = survey_variables(step, recorded);
    if (use.has_shards && !options->shard_weights)
        options->shard_weights = ctx->shard_weights;
    bool divides = ctx->rank_count > 1 && use.has_parameters &&
                   (options->shard_weights || (split_weights && plan->mesh.tensor_ranks > 1));
    kept->has_collectives = divides || use.has_shards || dist_has_collectives(recorded);
    step->with_ranks = ctx->ranks && !step->planned_only && kept->has_collectives;
    plan->sharers = choose_sharers(step);
    plan->shard_weights = options->shard_weights && plan->sharers.count > 1;
    dist_read_splits(plan, split_weights);
    if (!step->with_ranks)
        return;
    /* Each rank takes its part from its own values, so none may count on getting rank 0's. */
    const char *filled = "reel_compile of divided weights, which all ranks or none must have set";
    if (!ranks_agree_on(ctx, "reel_compile", dist_fingerprint(recorded, plan), NULL) ||
        (divides && !ranks_agree_on(ctx, filled, use.filled, NULL)) || !form_groups(step, recorded))
        error_escape(&ctx->error, REEL_RANK_ERROR, "the ranks could not compare their models");
}

/* Sharding leaves ranks with different programs, and one exchange out of order would mix up data.
 */
static uint64_t order_of_collectives(const reel_step *step)
{
    uint64_t hash = 0;
    FOR_EACH (each, step->compiled.variants) {
        const program *code = (*each)->program;
        for (int i = 0; i < (code ? code->launches.count : (*each)->graph->nodes.count); i++) {
            const node *op = code ? code->launches.items[i]->call : (*each)->graph->nodes.items[i];
            if (op && node_class(op) == CLASS_COLLECTIVE)
                hash = dist_mix_node(hash, op);
        }
    }
    return hash;
}

bool settle_with_ranks(reel_step *step)
{
    reel_context *ctx = step->context;
    if (!step->with_ranks || !ranks_agree_on(ctx, "reel_compile", order_of_collectives(step), NULL))
        return context_ok(ctx);
    if (step->recipe->dist.shard_weights)
        ctx->shard_weights = step->compiled.options.shard_weights;
    return ranks_share_parameters(ctx, step->compiled.variables.items,
                                  step->compiled.variables.count);
}
