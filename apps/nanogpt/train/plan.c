/* Decides a run's model and data, and refuses those that do not fit each other. */
#include "apps/nanogpt/train/plan.h"

#include "apps/lm/hub/hub.h"
#include "apps/lm/models/llama_files.h"
#include "apps/nanogpt/device.h"
#include "apps/nanogpt/sources.h"
#include "apps/nanogpt/train/data.h"
#include "apps/nanogpt/train/defaults.h"
#include "apps/nanogpt/train/resume.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

enum { LLAMA_VOCABULARY = 128256 };

bool plan_check_settings(const settings *given, error_slot *error)
{
    const struct {
        const char *name;
        double value;
    } fractions[] = {{"dropout", given->dropout},
                     {"beta1", given->beta1},
                     {"beta2", given->beta2},
                     {"val_fraction", given->val_fraction}};
    for (int i = 0; i < COUNT_OF(fractions); i++)
        if (fractions[i].value >= 1)
            return refuse(error, "%s is 1, but must be less than 1", fractions[i].name);
    if (!check_token_bits(given->token_bits, error))
        return false;
    if (strcasecmp(given->optimizer, "adamw") != 0 && strcasecmp(given->optimizer, "muon") != 0)
        return refuse(error, "optimizer is '%s', but must be adamw or muon", given->optimizer);
    if (strcasecmp(given->lr_schedule, "cosine") != 0 && strcasecmp(given->lr_schedule, "wsd") != 0)
        return refuse(error, "lr_schedule is '%s', but must be cosine or wsd", given->lr_schedule);
    if (given->muon_lr > 0 && given->learning_rate == 0)
        return refuse(error, "learning_rate is 0, but muon_lr follows its schedule");
    if (given->moment_bits != 32 && !storage_of_bits(given->moment_bits))
        return refuse(error, "moment_bits is %" PRId64 ", but must be 32, 16 or 8",
                      given->moment_bits);
    return device_check_settings(given, error);
}

void plan_remark(pool *memory, training_plan *plan, const char *line)
{
    plan->remarks = pool_format(memory, "%s%s\n", plan->remarks, line);
}

static bool open_origin(pool *memory, const settings *given, training_plan *plan)
{
    if (strcmp(given->init_from, "scratch") == 0) {
        plan_remark(memory, plan, "Initializing a new model from scratch");
        return true;
    }
    plan->resumes = strcmp(given->init_from, "resume") == 0;
    plan->origin = plan->resumes ? open_checkpoint(memory, given->out_dir, true)
                                 : open_pretrained(memory, given->init_from);
    if (!plan->origin)
        return false;
    if (plan->resumes)
        plan_remark(memory, plan, pool_format(memory, "Resuming training from %s", given->out_dir));
    else
        plan_remark(
            memory, plan,
            pool_format(memory, "Initializing from %s: %s",
                        hub_is_openai(given->init_from) ? "OpenAI GPT-2 weights" : "saved weights",
                        given->init_from));
    return true;
}

static bool choose_family(pool *memory, const settings *given, model_config *config)
{
    config->family = family_named(memory, "family", given->family);
    if (!config->family || !gpt_config_check(config, memory->error))
        return false;
    bool has_experts = strcmp(given->family, "qwen3_moe") == 0;
    if (!has_experts &&
        (settings_given(given, "n_expert") || settings_given(given, "n_active_expert")))
        return refuse(memory->error, "n_expert and n_active_expert need the family qwen3_moe");
    if (model_is_gpt(config))
        return (!given->n_kv_head && !given->n_inner) ||
               refuse(memory->error, "n_kv_head and n_inner need another family than gpt2");
    if (given->bias)
        return refuse(memory->error, "bias is True, but only a gpt2 has that choice");
    /* Three matrices of 8/3 the width hold as much as a GPT's two. */
    int64_t usual_width = (8 * given->n_embd / 3 + 63) / 64 * 64;
    config->llama =
        (llama_config){.hidden_width = given->n_inner ? given->n_inner : usual_width,
                       .key_heads = given->n_kv_head ? given->n_kv_head : given->n_head,
                       .experts = {.count = given->n_expert, .chosen = given->n_active_expert}};
    return llama_new(memory, config) || refuse_within(memory->error, "the new %s", given->family);
}

static bool choose_new_model(pool *memory, const settings *given, training_plan *plan)
{
    int64_t vocab_size = plan->data.meta.vocab_size;
    if (!vocab_size && plan->data.train.shards[0].is_llama) {
        vocab_size = LLAMA_VOCABULARY;
        plan_remark(memory, plan,
                    "defaulting to vocab_size of Llama 3, 128256, as the shards' header says");
    } else if (!vocab_size) {
        vocab_size = PADDED_GPT2_VOCABULARY;
        plan_remark(memory, plan,
                    "defaulting to vocab_size of GPT-2 to 50304 (50257 rounded up for efficiency)");
    }
    plan->facts.config = (model_config){given->block_size, vocab_size,    given->n_layer,
                                        given->n_head,     given->n_embd, .bias = given->bias};
    plan->length = given->block_size;
    return choose_family(memory, given, &plan->facts.config);
}

/* A resumed run keeps its seed and its optimizer's numbers unless it is given others. */
static void adopt_saved_run(pool *memory, const settings *given, training_plan *plan)
{
    const model_facts *saved = &plan->origin->facts;
    plan->facts.iter_num = saved->iter_num;
    plan->facts.best_val_loss = saved->best_val_loss;
    json_t *seed = json_object_get(saved->settings, "seed");
    if (json_is_integer(seed) && !settings_given(given, "seed")) {
        plan->seed = (uint64_t)json_integer_value(seed);
        json_object_set(plan->facts.settings, "seed", seed);
    }
    const struct {
        const char *key;
        double *value;
    } numbers[] = {
        {"beta1", &plan->beta1}, {"beta2", &plan->beta2}, {"weight_decay", &plan->weight_decay}};
    for (int i = 0; i < COUNT_OF(numbers); i++) {
        json_t *kept = json_object_get(saved->settings, numbers[i].key);
        bool is_given = settings_given(given, numbers[i].key);
        if (!json_is_number(kept) || (is_given && !plan->origin->fixes_optimizer))
            continue;
        if (is_given && json_number_value(kept) != *numbers[i].value)
            WARN(memory, plan, "%s is %g, but as in nanoGPT the optimizer of %s keeps its own, %g",
                 numbers[i].key, *numbers[i].value, plan->origin->path, json_number_value(kept));
        *numbers[i].value = json_number_value(kept);
        json_object_set(plan->facts.settings, numbers[i].key, kept);
    }
}

static void warn_of_changes(pool *memory, const settings *given, training_plan *plan)
{
    const char *changes =
        changed_settings(memory, plan->origin->facts.settings, plan->facts.settings);
    if (changes && !given->eval_only)
        WARN(memory, plan, "these settings differ from the checkpoint's: %s", changes);
}

static void warn_of_other_shape(pool *memory, const settings *given, training_plan *plan)
{
    static const char *const keys[] = {"n_layer", "n_head",   "n_embd",
                                       "bias",    "family",   "n_kv_head",
                                       "n_inner", "n_expert", "n_active_expert"};
    const model_config *config = &plan->facts.config;
    bool is_gpt = model_is_gpt(config);
    json_t *shape = pool_own_json(memory, gpt_arguments(config));
    const experts_config *experts = &config->llama.experts;
    int64_t inner = is_gpt           ? 4 * config->n_embd
                    : experts->count ? experts->hidden_width
                                     : config->llama.hidden_width;
    json_object_update_new(
        shape,
        json_pack("{ss sI sI sI sI}", "family", config->family->name,                           //
                  "n_kv_head", (json_int_t)(is_gpt ? config->n_head : config->llama.key_heads), //
                  "n_inner", (json_int_t)inner,                                                 //
                  "n_expert", (json_int_t)experts->count,                                       //
                  "n_active_expert", (json_int_t)experts->chosen));
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const json_t *asked = json_object_get(plan->facts.settings, keys[i]);
        const json_t *saved = json_object_get(shape, keys[i]);
        if (settings_given(given, keys[i]) && !json_equal(asked, saved))
            WARN(memory, plan, "%s is %s, but the model in %s keeps its own, %s", keys[i],
                 setting_text(memory, asked), plan->origin->path, setting_text(memory, saved));
    }
}

/* As in nanoGPT the saved model's shape wins over the settings', and a shorter block crops it. */
static bool adopt_saved_model(pool *memory, const settings *given, training_plan *plan)
{
    const model_facts *saved = &plan->origin->facts;
    int64_t positions = saved->config.block_size;
    if (!check_vocabulary(plan->origin, &plan->data.meta, plan->facts.tokenizer, given->dataset,
                          memory->error))
        return false;
    plan->length = settings_given(given, "block_size") || given->block_size < positions
                       ? given->block_size
                       : positions;
    if (plan->length > positions)
        return refuse(memory->error,
                      "block_size is %" PRId64 ", but the model in %s takes at most %" PRId64,
                      plan->length, plan->origin->path, positions);
    plan->facts.config = saved->config;
    plan->facts.tokenizer_home = saved->tokenizer_home;
    plan->facts.generation = saved->generation;
    plan->facts.base = saved->base.name ? saved->base : (base_model){.name = given->init_from};
    if (saved->tokenizer && !plan->examples.count) /* those were read with the one that is there */
        plan->facts.tokenizer = saved->tokenizer;
    warn_of_other_shape(memory, given, plan);
    if (plan->resumes) {
        adopt_saved_run(memory, given, plan);
    } else if (model_is_gpt(&saved->config) && given->crop_positions && plan->length < positions) {
        plan->facts.config.block_size = plan->length;
        if (!given->eval_only)
            WARN(memory, plan,
                 "block_size crops the model's context from %" PRId64 " to %" PRId64
                 " tokens, in every checkpoint of this run; --crop_positions=False keeps all of it",
                 positions, plan->length);
    }
    return true;
}

/* Adapters that a model has already are part of its shape, and go on training. */
static bool choose_adapters(pool *memory, const settings *given, training_plan *plan)
{
    model_config *config = &plan->facts.config;
    const lora_config saved = config->lora;
    bool names_targets = settings_given(given, "lora_targets");
    lora_config asked = {settings_given(given, "lora_rank") ? given->lora_rank : saved.rank,
                         given->lora_alpha > 0 ? given->lora_alpha : saved.alpha,
                         names_targets || !saved.rank ? given->lora_targets : saved.targets};
    if (!asked.rank && !saved.rank) {
        if (!given->eval_only)
            config->dtype = REEL_F32;
        if (names_targets || given->lora_alpha > 0)
            WARN(memory, plan, "lora_alpha and lora_targets have no effect without a lora_rank");
        return true;
    }
    if (!plan->origin || (plan->resumes && !saved.rank))
        return refuse(memory->error, "lora_rank needs a pretrained model, or the folder of a "
                                     "run, as init_from");
    if (asked.alpha == 0)
        asked.alpha = 2 * (double)asked.rank;
    if (!model_add_lora(memory, config, asked))
        return false;
    if (saved.rank && (asked.rank != saved.rank || asked.alpha != saved.alpha ||
                       strcmp(config->lora.targets, saved.targets) != 0))
        return refuse(memory->error,
                      "%s has adapters with lora_rank=%" PRId64 ", lora_alpha=%g and "
                      "lora_targets=%s; to train in another way, start from its export",
                      plan->origin->path, saved.rank, saved.alpha, saved.targets);
    return true;
}

/* Quantised weights cannot be trained, and an export needs the originals. */
static bool check_lean_options(const settings *given, const training_plan *plan, error_slot *error)
{
    bool quantises = given->weight_bits == 4 || given->weight_bits == 8;
    if (given->eval_only)
        return true;
    if (quantises && !plan->facts.config.lora.rank)
        return refuse(error,
                      "weight_bits is %" PRId64
                      ", which freezes the weights, and so needs a lora_rank",
                      given->weight_bits);
    if (quantises && !plan->facts.base.folder)
        return refuse(error,
                      "weight_bits is %" PRId64
                      ", which needs a model of transformers; `nanogpt export` makes one of %s",
                      given->weight_bits, plan->origin->path);
    return !given->update_early || given->grad_clip == 0 ||
           refuse(error,
                  "update_early needs grad_clip=0, as no norm is known before all gradients are");
}

static void warn_of_earlier_run(pool *memory, const settings *given, training_plan *plan)
{
    const char *path = path_join(memory, given->out_dir, CHECKPOINT_NAME);
    if (path_exists(path))
        WARN(memory, plan,
             "%s is an earlier run's, and this run's first checkpoint will replace it; "
             "--init_from=resume goes on with it instead",
             path);
}

bool plan_training(pool *memory, settings *given, training_plan *plan)
{
    *plan = (training_plan){.facts.best_val_loss = INFINITY, .remarks = ""};
    if (!open_origin(memory, given, plan) || !defaults_for_model(memory, given, plan))
        return false;
    if (given->gradient_accumulation_steps % given->gpus)
        return refuse(memory->error,
                      "gradient_accumulation_steps is %" PRId64
                      ", but must be a multiple of gpus, %" PRId64,
                      given->gradient_accumulation_steps, given->gpus);
    plan->seed = (uint64_t)given->seed;
    plan->beta1 = given->beta1;
    plan->beta2 = given->beta2;
    plan->weight_decay = given->weight_decay;
    plan->facts.settings = pool_own_json(memory, settings_json(given));
    if (!data_open(memory, given, plan) || !defaults_for_examples(memory, given, plan))
        return false;
    if (!plan->resumes && !given->eval_only)
        warn_of_earlier_run(memory, given, plan);
    if (!(plan->origin ? adopt_saved_model : choose_new_model)(memory, given, plan) ||
        !choose_adapters(memory, given, plan) || !check_lean_options(given, plan, memory->error))
        return false;
    model_config *config = &plan->facts.config;
    config->dropout = given->dropout;
    if (!data_fit(memory, plan) || !defaults_for_data(memory, given, plan))
        return false;
    if (plan->resumes)
        warn_of_changes(memory, given, plan);
    return true;
}
