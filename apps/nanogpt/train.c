/* nanogpt train: plans a run, starts its ranks, says what it is about to do, and enters the loop.
 */
#include "apps/nanogpt/commands.h"

#include "apps/common/files.h"
#include "apps/common/options.h"
#include "apps/nanogpt/device.h"
#include "apps/nanogpt/train/loop.h"
#include "apps/nanogpt/train/out_dir.h"
#include "apps/nanogpt/train/processes.h"
#include "apps/nanogpt/train/summary.h"
#include "core/clock.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

static report *open_report(pool *memory, const settings *given, const training_plan *plan,
                           const trainer *run, reel_dtype precision, double compile_seconds)
{
    reel_device_info device;
    reel_describe_device(run->ctx, &device);
    summary_print_parameters(memory, run);
    printf("compiled in %.1f s for %d x %s, in %s\n", compile_seconds, reel_rank_count(run->ctx),
           device.name, precision_name(precision));
    summary_print_memory(run);
    if (given->wandb_log && !given->eval_only)
        printf("wandb_log: the figures go to log.jsonl and loss.svg in %s instead\n",
               given->out_dir);
    double tokens = (double)given->gradient_accumulation_steps *
                    (double)(given->batch_size * run->options.length);
    return report_open(
        memory, &(report_options){given->eval_only ? NULL : given->out_dir, plan->facts.iter_num,
                                  given->max_iters, given->eval_interval, tokens,
                                  summary_ideal_seconds(run, &device, precision, tokens)});
}

static update_options update_for(const settings *given, const training_plan *plan)
{
    schedule_kind decay =
        strcasecmp(given->lr_schedule, "wsd") == 0 ? SCHEDULE_STEADY : SCHEDULE_COSINE;
    double muon_ratio = given->muon_lr > 0 ? given->muon_lr / given->learning_rate : 10;
    return (update_options){.learning_rate = given->learning_rate,
                            .least_learning_rate = given->min_lr,
                            .schedule = given->decay_lr ? decay : SCHEDULE_CONSTANT,
                            .warmup_iters = given->warmup_iters,
                            .decay_iters = given->lr_decay_iters,
                            .cooldown = given->cooldown,
                            .muon_ratio =
                                strcasecmp(given->optimizer, "muon") == 0 ? muon_ratio : 0,
                            .beta1 = plan->beta1,
                            .beta2 = plan->beta2,
                            .weight_decay = plan->weight_decay,
                            .clip_norm = given->grad_clip,
                            .moments = storage_of_bits(given->moment_bits),
                            .early = given->update_early};
}

static trainer_options options_for(const settings *given, const training_plan *plan, int ranks)
{
    return (trainer_options){.batch_size = given->batch_size,
                             .length = plan->length,
                             .micro_steps = given->gradient_accumulation_steps / ranks,
                             .seed = plan->seed,
                             .update = update_for(given, plan),
                             .divides_weights = strcmp(given->shard_weights, "none") != 0 ||
                                                given->tensor_ranks > 1,
                             .only_evaluates = given->eval_only,
                             .is_interrupted = is_interrupted};
}

static bool load_origin(const training_plan *plan, const trainer *run)
{
    const saved_model *origin = plan->origin;
    if (!origin)
        return true;
    return plan->resumes && run->train ? origin->resume(origin, run->ctx)
                                       : saved_load_weights(origin, run->ctx);
}

static const char *weights_to_split(pool *memory, const settings *given, const model_config *model)
{
    const model_design *design = model->family->design;
    if (given->tensor_ranks == 1)
        return NULL;
    if (given->split_weights[0])
        return given->split_weights;
    return pool_format(memory, "%s%s", design->split_weights,
                       model->vocab_size % given->tensor_ranks ? "" : design->split_vocabulary);
}

/* Rank 0 holds the folder for all. Every rank gives a reason when it fails, here and below, since a
 * launcher kills the others as soon as the first has ended. */
static bool claim_as_rank(pool *memory, const settings *given, reel_context *ctx)
{
    double failed = reel_rank(ctx) == 0 && !out_dir_claim(memory, given->out_dir, true);
    reel_all_reduce_host(ctx, &failed, 1, REEL_MAX);
    if (failed && reel_rank(ctx) != 0)
        return refuse(memory->error, "rank 0 cannot write to %s, or another run is using it",
                      given->out_dir);
    return context_is_well(ctx, memory->error) && failed == 0;
}

static bool train_as_rank(pool *memory, const settings *given, const training_plan *plan,
                          bool must_claim)
{
    reel_compile_options options;
    reel_context *ctx = device_open(memory, given, &plan->facts.config, plan->seed, &options);
    if (!ctx || (must_claim && !claim_as_rank(memory, given, ctx)))
        return false;
    int ranks = reel_data_rank_count(ctx);
    bool speaks = reel_rank(ctx) == 0;
    if (speaks && given->gpus > reel_rank_count(ctx))
        notice(memory, "gpus is %" PRId64 ", but a launcher started %d ranks, and only those run",
               given->gpus, reel_rank_count(ctx));
    if (speaks && given->split_weights[0] && given->tensor_ranks == 1)
        notice(memory, "split_weights splits nothing, since tensor_ranks is 1");
    if (!given->eval_only)
        catch_closed_pipe();
    if (given->gradient_accumulation_steps % ranks)
        return refuse(memory->error,
                      "gradient_accumulation_steps is %" PRId64
                      ", but must be a multiple of the %d ranks%s",
                      given->gradient_accumulation_steps, ranks,
                      given->tensor_ranks > 1 ? " that take different batches" : "");
    if (given->update_early && given->gradient_accumulation_steps > ranks)
        return refuse(memory->error,
                      "update_early needs one micro-step a rank: gradient_accumulation_steps=%d",
                      ranks);
    double tokens =
        (double)given->gradient_accumulation_steps * (double)(given->batch_size * plan->length);
    if (speaks)
        printf("%stokens per iteration will be: %s\n%scompiling the model...\n", given->overrides,
               pool_grouped(memory, (int64_t)fmin(tokens, 1e18)), plan->remarks);
    trainer run = {ctx, &plan->facts.config, &plan->data,
                   .options = options_for(given, plan, ranks)};
    options.split_weights = weights_to_split(memory, given, run.model);
    double started = clock_seconds();
    if (!trainer_start(memory, &run, &options) || !load_origin(plan, &run))
        return false;
    double seconds = clock_seconds() - started;
    for (int i = 0; speaks && i < plan->warnings.count; i++)
        notice(memory, "%s", plan->warnings.items[i]);
    if (!given->eval_only)
        catch_interrupts();
    return training_loop(memory, given, plan, &run,
                         speaks ? open_report(memory, given, plan, &run, options.precision, seconds)
                                : NULL);
}

static void free_pool(void *memory)
{
    pool_free(memory);
}

bool command_train(pool *memory, const settings *given)
{
    if (!plan_check_settings(given, memory->error))
        return false;
    /* Planning may write token files, so the folder is claimed first. One of several ranks does not
     * know its number yet, and only looks. */
    bool launched = is_one_of_several_ranks();
    bool writes = !given->eval_only &&
                  (strcmp(given->init_from, "resume") != 0 || path_is_folder(given->out_dir));
    pool *claim = POOL_NEW(memory, pool, 1);
    *claim = pool_beside(memory);
    pool_defer(memory, free_pool, claim);
    settings chosen = *given; /* with the defaults that suit the model and the data */
    training_plan plan;
    if ((writes && !out_dir_claim(claim, given->out_dir, !launched)) ||
        !plan_training(memory, &chosen, &plan))
        return false;
    if (given->gpus == 1 || launched)
        return train_as_rank(memory, &chosen, &plan, writes && launched);
    pool_free(claim);
    return launch_ranks(memory, given->command_line, (int)given->gpus);
}
