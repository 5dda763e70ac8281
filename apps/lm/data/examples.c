/* Reads a corpus's examples on all cores, shares them out, and fits them to a length. */
#include "apps/lm/data/examples.h"

#include "apps/lm/data/records.h"
#include "apps/lm/data/workers.h"

typedef struct {
    pool *memory;
    example_rules rules;
    example_set *result;
} reading;

static void *start_reader(void *user, pool *memory)
{
    return record_reader_new(memory, ((const reading *)user)->rules);
}

static bool take_text(void *state, const passage *piece)
{
    return record_reader_add_text(state, piece->bytes, piece->offset == 0, piece->ends_file);
}

static bool take_record(void *state, json_t *record, pool *scratch)
{
    return record_reader_add(state, record, scratch);
}

static bool collect(void *user, void *state)
{
    const reading *job = user;
    example_set *made = &((record_reader *)state)->made;
    FOR_EACH (each, made->examples)
        LIST_PUSH(&job->memory->arena, job->result->examples, *each);
    FOR_EACH (each, made->choices)
        LIST_PUSH(&job->memory->arena, job->result->choices, *each);
    made->examples.count = made->choices.count = 0;
    return true;
}

bool examples_read(pool *memory, const corpus *files, example_rules rules, example_set *result)
{
    *result = (example_set){0};
    reading job = {memory, rules, result};
    if (!corpus_check(files, memory->error) ||
        !corpus_process(memory, files,
                        &(corpus_job){start_reader, take_text, take_record, collect, &job,
                                      .tokenizer = rules.tokenizer}))
        return false;
    if (result->choices.count && result->choices.count < result->examples.count)
        return refuse(memory->error, "%s mixes multiple-choice questions with other records",
                      files->name);
    return result->examples.count || refuse(memory->error, "%s holds no examples", files->name);
}

example_list examples_hold_out(pool *memory, example_list *from, int count)
{
    example_list held = {0};
    int kept = 0;
    for (int i = 0; i < from->count; i++) {
        if (shuffled(0, from->count, i) < count)
            LIST_PUSH(&memory->arena, held, from->items[i]);
        else
            from->items[kept++] = from->items[i];
    }
    from->count = kept;
    return held;
}

example_list examples_fit(pool *memory, example_list from, int64_t length, fit_counts *counts)
{
    example_list fitted = {0};
    FOR_EACH (whole, from) {
        bool is_document = whole->labels == whole->ids;
        int before = fitted.count;
        for (int64_t at = 0; at < whole->count - 1 && (at == 0 || is_document); at += length) {
            int64_t left = whole->count - at;
            example part = {whole->ids + at, whole->labels + at,
                            left <= length ? left : length + 1};
            while (part.count > 1 && part.labels[part.count - 1] == NO_TARGET)
                part.count--; /* no target depends on what follows the last */
            if (part.count == 1)
                continue;
            LIST_PUSH(&memory->arena, fitted, part);
            int64_t targets = example_targets(&part);
            counts->tokens += part.count - 1;
            counts->targets += targets;
            counts->cut += !is_document && targets < example_targets(whole);
        }
        counts->left_out += fitted.count == before;
    }
    return fitted;
}

const char *fit_losses(pool *memory, const fit_counts *counts, int64_t length)
{
    text words = {.memory = &memory->arena};
    if (counts->cut)
        text_printf(&words, "%s %s cut to fit block_size, %lld", pool_grouped(memory, counts->cut),
                    counts->cut == 1 ? "example is" : "examples are", (long long)length);
    if (counts->left_out)
        text_printf(&words, "%s%s %s left out, having no token to learn among the first %lld",
                    counts->cut ? ", and " : "", pool_grouped(memory, counts->left_out),
                    counts->left_out == 1 ? "example is" : "examples are", (long long)length + 1);
    return words.data;
}
