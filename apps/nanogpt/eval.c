/* nanogpt eval: a model's loss on every token of a data set, or its accuracy on questions. */
#include "apps/nanogpt/commands.h"

#include "apps/lm/data/dataset.h"
#include "apps/lm/data/passages.h"
#include "apps/lm/data/records.h"
#include "apps/lm/generate/scorer.h"
#include "apps/nanogpt/device.h"
#include "apps/nanogpt/sources.h"

#include <inttypes.h>
#include <math.h>

enum { LENGTH_STEP = 64 }; /* so that small data sets share compiled kernels */

static bool read_token_files(pool *memory, const settings *given, const saved_model *saved,
                             const char *folder, example_set *read)
{
    dataset data;
    return dataset_open(memory, folder, (int)given->token_bits, &data) &&
           check_vocabulary(saved, &data.meta, data.meta.tokenizer, given->dataset,
                            memory->error) &&
           split_check(&data.val, 1, saved->facts.config.vocab_size, memory->error) &&
           split_examples(memory, &data.val, &read->examples);
}

static bool read_data(pool *memory, const settings *given, const saved_model *saved,
                      const char *path, example_set *read)
{
    if (holds_token_files(memory, path))
        return read_token_files(memory, given, saved, path, read);
    corpus train;
    corpus val;
    if (!corpus_open(memory, &path, 1, &train, &val))
        return false;
    corpus *files = val.paths.count ? &val : &train;
    if (!corpus_check(files, memory->error))
        return false;
    const char *warning = corpus_settle_form(memory, files, false);
    if (warning)
        notice(memory, "%s", warning);
    example_rules rules = {saved->facts.tokenizer, saved->facts.config.vocab_size,
                           .takes_questions = true};
    if (!rules.tokenizer && record_form_of(corpus_first_record(memory, files)) != RECORD_IDS)
        rules.tokenizer = saved_tokenizer(memory, saved);
    return error_ok(memory->error) && examples_read(memory, files, rules, read);
}

/* A choice must be scored whole, so a long question loses its start. */
static bool crop_questions(pool *memory, example_list examples, int64_t length)
{
    int64_t cropped = 0;
    FOR_EACH (each, examples) {
        int64_t extra = each->count - 1 - length;
        if (extra <= 0)
            continue;
        if (each->labels[extra] != NO_TARGET)
            return refuse(memory->error, "a choice has more tokens than block_size, %" PRId64,
                          length);
        *each = (example){each->ids + extra, each->labels + extra, length + 1};
        cropped++;
    }
    if (cropped)
        notice(
            memory,
            "for %s of the choices, the start of the question is cut to fit block_size, %" PRId64,
            pool_grouped(memory, cropped), length);
    return true;
}

static const double *score(pool *memory, const settings *given, const saved_model *saved,
                           example_list examples, int64_t length)
{
    reel_compile_options options;
    reel_context *ctx = device_open(memory, given, &saved->facts.config, 0, &options);
    if (!ctx)
        return NULL;
    const packing *packed = packing_new(memory, examples.items, examples.count, length);
    int64_t rows = given->batch_size < packed->row_count ? given->batch_size : packed->row_count;
    scorer steps = scorer_compile(ctx, &saved->facts.config, rows, length, &options);
    if (!context_is_well(ctx, memory->error) || !saved_load_weights(saved, ctx))
        return NULL;
    const double *losses = score_examples(memory, &steps, packed, examples.items, examples.count);
    return context_is_well(ctx, memory->error) ? losses : NULL;
}

/* The likeliest choice wins: by its whole loss, or by its loss for each character. */
static int count_right(const example_set *read, const double *losses, bool is_normalized)
{
    const choice *choices = read->choices.items;
    int right = 0;
    for (int at = 0; at < read->choices.count;) {
        int best = at;
        while (++at < read->choices.count && !choices[at].is_first)
            if (losses[at] / (is_normalized ? (double)choices[at].characters : 1) <
                losses[best] / (is_normalized ? (double)choices[best].characters : 1))
                best = at;
        right += choices[best].is_right;
    }
    return right;
}

static void print_accuracy(const example_set *read, const double *losses)
{
    int questions = 0;
    FOR_EACH (each, read->choices)
        questions += each->is_first;
    for (int is_normalized = 0; is_normalized < 2; is_normalized++) {
        int right = count_right(read, losses, is_normalized);
        printf("%s %.4f (%d of %d)\n", is_normalized ? "acc_norm" : "acc",
               (double)right / questions, right, questions);
    }
}

static bool evaluate(pool *memory, const settings *given, const saved_model *saved,
                     const example_set *read, int64_t length)
{
    if (read->choices.count && !crop_questions(memory, read->examples, length))
        return false;
    fit_counts counts = {0};
    example_list fitted = examples_fit(memory, read->examples, length, &counts);
    const char *lost = fit_losses(memory, &counts, length);
    if (lost)
        notice(memory, "%s", lost);
    if (!fitted.count)
        return refuse(memory->error, "%s has no token to predict", given->dataset);
    int64_t enough = (counts.tokens + LENGTH_STEP - 1) / LENGTH_STEP * LENGTH_STEP;
    const double *losses = score(memory, given, saved, fitted, enough < length ? enough : length);
    if (!losses)
        return false;
    double sum = 0;
    for (int i = 0; i < fitted.count; i++)
        sum += losses[i];
    if (!isfinite(sum))
        return refuse(memory->error, "the loss is NaN or infinite");
    double mean = sum / (double)counts.targets;
    if (read->choices.count)
        print_accuracy(read, losses);
    else
        printf("loss %.4f, perplexity %.2f, over %s tokens\n", mean, exp(mean),
               pool_grouped(memory, counts.targets));
    return true;
}

bool command_eval(pool *memory, const settings *given)
{
    if (!device_check_settings(given, memory->error) ||
        !check_token_bits(given->token_bits, memory->error))
        return false;
    if (!given->dataset[0])
        return refuse(memory->error, "eval needs data: nanogpt eval --dataset=FILE");
    const char *path = dataset_path(memory, "dataset", given->dataset);
    const saved_model *saved = path ? open_chosen(memory, given->init_from, given->out_dir) : NULL;
    if (!saved)
        return false;
    int64_t positions = saved->facts.config.block_size;
    if (given->block_size > positions && settings_given(given, "block_size"))
        return refuse(memory->error,
                      "block_size is %" PRId64 ", but the model in %s takes at most %" PRId64,
                      given->block_size, saved->path, positions);
    example_set read = {0};
    return read_data(memory, given, saved, path, &read) &&
           evaluate(memory, given, saved, &read,
                    given->block_size < positions ? given->block_size : positions);
}
