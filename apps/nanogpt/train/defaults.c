/* Defaults for fine-tuning and resuming, and the iterations that `epochs` comes to. A GPT without
 * adapters keeps nanoGPT's defaults. */
#include "apps/nanogpt/train/defaults.h"

#include "apps/nanogpt/train/processes.h"

#include <math.h>

enum {
    EPOCHS = 3,
    MICRO_STEPS = 8,
    LEAST_ITERS = 100, /* for which a small data set gets fewer micro-steps, and then more epochs */
    WANTED_ROWS = 32,  /* for which it gets shorter rows */
    LONGEST_ROW = 2048,
    ROW_STEP = 64,
};

static bool has_own_defaults(const settings *given, const training_plan *plan)
{
    const model_config *model = plan->origin ? &plan->origin->facts.config : NULL;
    return model && (!model_is_gpt(model) || model->lora.rank || given->lora_rank);
}

static bool inherit_settings(pool *memory, settings *given, const saved_model *saved)
{
    static const char *const of_this_start[] = {"init_from",     "out_dir",         "eval_only",
                                                "device",        "dtype",           "gpus",
                                                "mode",          "compile",         "tokenizer",
                                                "memory_budget", "shard_optimizer", "shard_weights",
                                                "tensor_ranks",  "split_weights",   "fp8_except",
                                                "host_budget"};
    json_t *kept = pool_own_json(memory, json_copy(saved->facts.settings));
    for (int i = 0; i < COUNT_OF(of_this_start); i++)
        json_object_del(kept, of_this_start[i]);
    return settings_adopt(given, kept) || refuse_within(memory->error, "%s", saved->path);
}

static bool adopt(pool *memory, settings *given, json_t *defaults)
{
    return settings_adopt(given, pool_own_json(memory, defaults));
}

/* 2e-4 is usual for models of 7B parameters. Narrower ones need more, to learn as fast. */
static double adapter_rate(int64_t width)
{
    return round(20 * sqrt(4096 / fmax((double)width, 256))) / 1e5;
}

bool defaults_for_model(pool *memory, settings *given, const training_plan *plan)
{
    if (!has_own_defaults(given, plan))
        return true;
    if (plan->resumes)
        return inherit_settings(memory, given, plan->origin);
    const model_config *model = &plan->origin->facts.config;
    bool adapts = given->lora_rank || model->lora.rank;
    json_int_t micro_steps = (MICRO_STEPS + given->gpus - 1) / given->gpus * given->gpus;
    return adopt(memory, given,
                 json_pack("{sf sf sf sb si sI si}",                                     //
                           "learning_rate", adapts ? adapter_rate(model->n_embd) : 2e-5, //
                           "weight_decay", 0.0,                                          //
                           "dropout", model->dropout,                                    //
                           "crop_positions", 0,                                          //
                           "batch_size", 1,                                              //
                           "gradient_accumulation_steps", micro_steps,                   //
                           "epochs", settings_given(given, "max_iters") ? 0 : EPOCHS)) &&
           adopt(memory, given, json_pack("{sf}", "min_lr", given->learning_rate / 10));
}

/* Sets one key's default, in the plan's settings too. */
static void choose(pool *memory, settings *given, training_plan *plan, const char *key,
                   double count)
{
    json_t *chosen = pool_own_json(memory, json_pack("{sI}", key, (json_int_t)fmin(count, 1e12)));
    if (!settings_given(given, key) && settings_adopt(given, chosen))
        json_object_update(plan->facts.settings, chosen);
}

static double clamped(double value, double least, double most)
{
    return fmin(fmax(value, least), most);
}

bool defaults_for_examples(pool *memory, settings *given, training_plan *plan)
{
    if (!plan->examples.count || !has_own_defaults(given, plan) || plan->resumes)
        return true;
    double longest = 0;
    double tokens = 0;
    FOR_EACH (each, plan->examples) {
        longest = fmax(longest, (double)each->count - 1);
        tokens += (double)each->count - 1;
    }
    FOR_EACH (each, plan->val_examples)
        longest = fmax(longest, (double)each->count - 1);
    double wanted = fmax(longest, fmin(tokens / WANTED_ROWS, (double)given->block_size));
    double most = fmin(LONGEST_ROW, (double)plan->origin->facts.config.block_size);
    choose(memory, given, plan, "block_size", fmin(ceil(wanted / ROW_STEP) * ROW_STEP, most));
    return error_ok(memory->error);
}

bool defaults_for_data(pool *memory, settings *given, training_plan *plan)
{
    bool fine_tunes = has_own_defaults(given, plan) && !plan->resumes && !given->eval_only;
    bool counts_epochs = given->epochs > 0 && !settings_given(given, "max_iters") &&
                         (!plan->resumes || settings_given(given, "epochs"));
    double batches = given->epochs * (double)split_epoch_rows(&plan->data.train, plan->length) /
                     (double)given->batch_size;
    /* Ranks that a launcher started do not know their number yet, and it must divide this one. */
    if (fine_tunes && counts_epochs && given->gpus == 1 && !is_one_of_several_ranks())
        choose(memory, given, plan, "gradient_accumulation_steps",
               clamped(batches / LEAST_ITERS, 1, MICRO_STEPS));
    double micro_steps = (double)given->gradient_accumulation_steps;
    if (counts_epochs)
        choose(
            memory, given, plan, "max_iters",
            fmax(ceil(batches / micro_steps), settings_given(given, "epochs") ? 1 : LEAST_ITERS));
    double iters = (double)given->max_iters;
    if (counts_epochs || fine_tunes)
        choose(memory, given, plan, "lr_decay_iters", iters);
    if (fine_tunes) {
        choose(memory, given, plan, "warmup_iters", iters / 20);
        choose(memory, given, plan, "eval_interval", clamped(iters / 4, 10, 500));
        choose(memory, given, plan, "eval_iters", clamped(iters * micro_steps / 50, 8, 50));
    }
    return error_ok(memory->error);
}
