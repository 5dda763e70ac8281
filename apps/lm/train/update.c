/* Records the schedule and the optimizers. */
#include "apps/lm/train/update.h"

#include <math.h>

static reel_tensor *steady_rate(const update_options *options, reel_tensor *updates)
{
    reel_tensor *count = reel_cast(updates, REEL_F32);
    double total = (double)options->decay_iters;
    double floor = options->least_learning_rate;
    reel_tensor *warming = reel_mul_scalar(
        reel_add_scalar(count, 1), options->learning_rate / (double)(options->warmup_iters + 1));
    reel_tensor *left =
        reel_div_scalar(reel_sub_scalar(count, total), -fmax(1, options->cooldown * total));
    reel_tensor *cooling = reel_add_scalar(
        reel_mul_scalar(reel_clamp(left, 0, 1), options->learning_rate - floor), floor);
    return reel_minimum(warming, cooling);
}

static reel_tensor *learning_rate(const update_options *options, reel_tape *tape)
{
    if (options->schedule == SCHEDULE_CONSTANT)
        return reel_scalar(tape, options->learning_rate);
    reel_tensor *updates = reel_update_count(tape, NULL);
    if (options->schedule == SCHEDULE_STEADY)
        return steady_rate(options, updates);
    return reel_schedule_cosine(updates, options->learning_rate, options->decay_iters,
                                &(reel_schedule_options){.warmup = options->warmup_iters,
                                                         .floor = options->least_learning_rate});
}

static reel_optimizer *adamw(const update_options *options, reel_tensor *rate, const char *params)
{
    return reel_adamw(rate, &(reel_adamw_options){.params = params,
                                                  .beta1 = REEL_EXACTLY(options->beta1),
                                                  .beta2 = REEL_EXACTLY(options->beta2),
                                                  .weight_decay = options->weight_decay,
                                                  .decay_matrices_only = true});
}

static reel_optimizer *muon(const update_options *options, reel_tensor *rate, const char *params)
{
    return reel_muon(reel_mul_scalar(rate, options->muon_ratio),
                     &(reel_muon_options){.params = params, .weight_decay = options->weight_decay});
}

/* Muon takes the matrices inside the blocks, and leaves the tables and the vectors to AdamW. */
static reel_optimizer *optimizer(const update_options *options, const model_config *model,
                                 reel_tensor *rate)
{
    if (model->lora.rank)
        return (options->muon_ratio > 0 ? muon : adamw)(options, rate, LORA_PARAMETERS);
    if (options->muon_ratio == 0)
        return adamw(options, rate, NULL);
    reel_optimizer *blocks = muon(options, rate, model->family->design->block_matrices);
    return reel_optimizer_join(blocks, adamw(options, rate, NULL));
}

void record_update(const update_options *options, const model_config *model, reel_tensor *loss,
                   int64_t micro_steps)
{
    reel_tensor *rate = learning_rate(options, reel_tape_of(loss));
    reel_output(reel_cast(rate, REEL_F32), "lr");
    reel_minimize(loss, optimizer(options, model, rate),
                  &(reel_minimize_options){.accumulate = (int)micro_steps,
                                           .clip_norm = options->clip_norm,
                                           .moments = options->moments,
                                           .update_early = options->early});
}
