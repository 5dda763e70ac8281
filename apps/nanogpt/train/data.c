/* Opens what the key dataset names, and fits it to the model. */
#include "apps/nanogpt/train/data.h"

#include "apps/lm/data/passages.h"
#include "apps/lm/data/prepare.h"
#include "apps/lm/data/records.h"
#include "apps/nanogpt/sources.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

enum { LEAST_TO_SHARE = 100 }; /* of fewer examples, none is held out unless that is asked for */

static bool open_token_files(pool *memory, const char *folder, int token_bits, training_plan *plan)
{
    if (!dataset_open(memory, folder, token_bits, &plan->data))
        return false;
    const dataset_meta *meta = &plan->data.meta;
    if (meta->tokenizer)
        plan->facts.tokenizer = meta->tokenizer;
    if (meta->path && !meta->tokenizer && !plan->origin && !is_gpt2_size(meta->vocab_size))
        WARN(memory, plan,
             "%s lists no tokens, so the checkpoint will have no tokenizer of its own", meta->path);
    if (meta->path)
        plan_remark(memory, plan,
                    pool_format(memory, "found vocab_size = %" PRId64 " (inside %s)",
                                meta->vocab_size, meta->path));
    return true;
}

/* That of the model which will read the data, unless another is named. */
static bool settle_tokenizer(pool *memory, const settings *given, training_plan *plan,
                             bool is_needed)
{
    if (!plan->origin || settings_given(given, "tokenizer"))
        return choose_tokenizer(memory, given->tokenizer, &plan->facts.tokenizer);
    plan->facts.tokenizer =
        is_needed ? saved_tokenizer(memory, plan->origin) : plan->origin->facts.tokenizer;
    return error_ok(memory->error);
}

static bool prepare_on_the_way(pool *memory, const settings *given, training_plan *plan,
                               const corpus *train, const corpus *val)
{
    const char *folder = path_join(memory, given->out_dir, "data");
    struct stat status;
    if (stat(train->name, &status) == 0 && S_ISFIFO(status.st_mode)) /* it cannot be read again */
        json_object_set_new(plan->facts.settings, "dataset", json_string(folder));
    if (settings_given(given, "val_fraction"))
        WARN(memory, plan, "val_fraction has no effect, as %s becomes token files", train->name);
    prepared result;
    return prepare_corpus(memory, train, val, plan->facts.tokenizer, folder, &result) &&
           open_token_files(memory, folder, needs_wide_ids(result.tokenizer) ? 32 : 16, plan);
}

static int64_t vocabulary_of(example_list examples, int64_t size)
{
    FOR_EACH (each, examples)
        for (int64_t i = 0; i < each->count; i++) {
            int32_t id = each->ids[i] > each->labels[i] ? each->ids[i] : each->labels[i];
            size = id < size ? size : id + 1;
        }
    return size;
}

/* The checkpoint's, if the run resumes on the same data. Otherwise NULL. */
static const json_t *earlier_settings(const settings *given, const training_plan *plan)
{
    const json_t *before = plan->origin && plan->resumes ? plan->origin->facts.settings : NULL;
    return strcmp(json_string_at(before, "dataset", ""), given->dataset) == 0 ? before : NULL;
}

/* The checkpoints keep the part that was chosen, so that a resumed run holds out the same. */
static void hold_out(pool *memory, const settings *given, training_plan *plan)
{
    const json_t *kept = json_object_get(earlier_settings(given, plan), "val_fraction");
    int count = plan->examples.count;
    double part = given->val_fraction;
    if (!settings_given(given, "val_fraction") && (kept || count < LEAST_TO_SHARE))
        part = fmax(json_number_value(kept), 0);
    json_object_set_new(plan->facts.settings, "val_fraction", json_real(part));
    plan->val_examples =
        examples_hold_out(memory, &plan->examples, (int)fmin(round(count * part), count - 1));
}

static bool read_examples(pool *memory, const settings *given, training_plan *plan,
                          const corpus *train, const corpus *val)
{
    const tokenizer *with = plan->facts.tokenizer;
    example_rules rules = {with, .vocab_size = with ? with->count : MAX_VOCABULARY};
    if (plan->origin)
        rules.vocab_size = plan->origin->facts.config.vocab_size;
    example_set sets[2] = {0};
    if (!examples_read(memory, train, rules, &sets[0]) ||
        (val->paths.count && !examples_read(memory, val, rules, &sets[1])))
        return false;
    plan->examples = sets[0].examples;
    plan->val_examples = sets[1].examples;
    if (!val->paths.count)
        hold_out(memory, given, plan);
    plan->data.meta.vocab_size =
        plan->origin || with ? rules.vocab_size
                             : vocabulary_of(plan->examples, vocabulary_of(plan->val_examples, 1));
    return true;
}

/* Release 1.0.0 read any file as a text, and its runs go on doing so. What marks them, in their
 * later checkpoints too, is that they have no val_dataset. */
static void keep_early_run_plain(pool *memory, const settings *given, training_plan *plan,
                                 corpus *train)
{
    const json_t *before = earlier_settings(given, plan);
    if (!before || json_object_get(before, "val_dataset") || train->paths.count > 1 ||
        !corpus_has_records(train))
        return;
    train->is_plain = true;
    json_object_del(plan->facts.settings, "val_dataset");
    WARN(memory, plan, "%s is read as plain text, as when this run began", train->name);
}

/* Preparing makes the table of characters, and so a run that has one goes on preparing. */
static bool reads_documents_by_character(const tokenizer *with)
{
    return !with || (!with->rules && with->end_of_text >= 0);
}

static bool open_corpus(pool *memory, const settings *given, training_plan *plan, corpus *train,
                        corpus *val)
{
    const char *val_path =
        given->val_dataset[0] ? dataset_path(memory, "val_dataset", given->val_dataset) : NULL;
    if (!error_ok(memory->error) || (val_path && !(corpus_open(memory, &val_path, 1, val, NULL) &&
                                                   corpus_check(val, memory->error))))
        return false;
    bool is_gpt = plan->origin ? model_is_gpt(&plan->origin->facts.config)
                               : strcmp(given->family, gpt2_family.name) == 0;
    const char *warning = corpus_settle_form(memory, train, is_gpt && !given->lora_rank);
    if (warning)
        WARN(memory, plan, "%s", warning);
    keep_early_run_plain(memory, given, plan, train);
    record_form form = corpus_file_has_records(train, 0)
                           ? record_form_of(corpus_first_record(memory, train))
                           : RECORD_TEXT;
    if (!settle_tokenizer(memory, given, plan, form != RECORD_IDS))
        return false;
    bool prepares = !corpus_has_records(train) ||
                    (form == RECORD_TEXT && reads_documents_by_character(plan->facts.tokenizer));
    return (prepares ? prepare_on_the_way : read_examples)(memory, given, plan, train, val);
}

static bool open_prepared(pool *memory, const settings *given, training_plan *plan,
                          const char *folder)
{
    static const char *const idle_keys[] = {"tokenizer", "val_dataset", "val_fraction"};
    for (int i = 0; i < COUNT_OF(idle_keys); i++)
        if (settings_given(given, idle_keys[i]))
            WARN(memory, plan, "%s has no effect, as %s holds token files already", idle_keys[i],
                 folder);
    if (open_token_files(memory, folder, (int)given->token_bits, plan))
        return true;
    if (!plan->data.train.absent && !plan->data.val.absent)
        return false;
    const char *cause = arena_string(&memory->arena, memory->error->message);
    error_clear(memory->error);
    return refuse(memory->error, "%s; `nanogpt prepare TEXT_FILE --out_dir=%s` writes it", cause,
                  folder);
}

bool data_open(pool *memory, const settings *given, training_plan *plan)
{
    const char *path = dataset_path(memory, "dataset", given->dataset);
    corpus train = {0};
    corpus val;
    if (!path || (!holds_token_files(memory, path) && !corpus_open(memory, &path, 1, &train, &val)))
        return false;
    return train.paths.count ? open_corpus(memory, given, plan, &train, &val)
                             : open_prepared(memory, given, plan, path);
}

static bool pack(pool *memory, training_plan *plan, example_list examples, const char *name,
                 split *packed)
{
    fit_counts counts = {0};
    example_list fitted = examples_fit(memory, examples, plan->length, &counts);
    if (!fitted.count)
        return refuse(memory->error,
                      "no example of %s has a token to learn within block_size, %" PRId64, name,
                      plan->length);
    packed->packed = packing_new(memory, fitted.items, fitted.count, plan->length);
    int64_t rows = packed->packed->row_count;
    plan_remark(
        memory, plan,
        pool_format(
            memory,
            "%s has %s examples: %s tokens, %s of them learnt, in %s rows that are %.0f%% full",
            name, pool_grouped(memory, examples.count), pool_grouped(memory, counts.tokens),
            pool_grouped(memory, counts.targets), pool_grouped(memory, rows),
            100 * (double)counts.tokens / (double)(rows * plan->length)));
    const char *losses = fit_losses(memory, &counts, plan->length);
    if (losses)
        WARN(memory, plan, "in %s, %s", name, losses);
    return true;
}

bool data_fit(pool *memory, training_plan *plan)
{
    dataset *data = &plan->data;
    int64_t vocab_size = plan->facts.config.vocab_size;
    if (!plan->examples.count)
        return split_check(&data->train, plan->length, vocab_size, memory->error) &&
               split_check(&data->val, plan->length, vocab_size, memory->error);
    if (!pack(memory, plan, plan->examples, "train", &data->train))
        return false;
    if (plan->val_examples.count)
        return pack(memory, plan, plan->val_examples, "val", &data->val);
    data->val = data->train;
    plan_remark(memory, plan, "no example is held out, so val is the same as train");
    return true;
}
