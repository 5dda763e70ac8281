/* Tokenizes records, and says which of their tokens are learnt. */
#include "apps/lm/data/records.h"

#include "apps/lm/data/conversations.h"
#include "apps/lm/data/documents.h"
#include "apps/lm/data/passages.h"
#include "apps/lm/data/questions.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

enum { IGNORED_LABEL = -100 }; /* PyTorch's ignore_index */

static bool has(const json_t *record, const char *key)
{
    const json_t *found = json_object_get(record, key);
    return found && !json_is_null(found);
}

record_form record_form_of(const json_t *record)
{
    if (has(record, "input_ids"))
        return RECORD_IDS;
    if (record_is_conversation(record))
        return RECORD_CONVERSATION;
    if (has(record, "prompt") && has(record, "completion"))
        return RECORD_COMPLETION;
    if (has(record, "text"))
        return RECORD_TEXT;
    return record_is_question(record) ? RECORD_QUESTION : RECORD_UNKNOWN;
}

const char *corpus_settle_form(pool *memory, corpus *files, bool takes_any_json)
{
    if (files->paths.count != 1)
        return NULL;
    bool is_known = record_form_of(corpus_first_record(memory, files)) != RECORD_UNKNOWN;
    if (is_known == corpus_has_records(files) || (!is_known && !takes_any_json))
        return NULL;
    files->is_plain = true;
    return pool_format(memory, "%s is read as plain text%s", files->paths.items[0],
                       is_known ? "; name it .jsonl to have its records read"
                                : ", since it starts with no record of a known form");
}

record_reader *record_reader_new(pool *memory, example_rules rules)
{
    record_reader *reader = POOL_NEW(memory, record_reader, 1);
    *reader = (record_reader){rules, {rules.tokenizer, .memory = memory}, .tokens.memory = memory};
    return reader;
}

/* Copies the tokens into a new example. Its labels are to be filled in, unless it is a document. */
static bool add_example(record_reader *reader, const token_list *tokens, int32_t **labels)
{
    pool *memory = reader->encoder.memory;
    for (size_t i = 0; i < tokens->count; i++)
        if (tokens->ids[i] >= reader->rules.vocab_size)
            return refuse(memory->error,
                          "token %zu has the id %d, but the vocabulary has %" PRId64 " tokens",
                          i + 1, tokens->ids[i], reader->rules.vocab_size);
    const int32_t *ids = arena_copy(&memory->arena, tokens->ids, tokens->count * sizeof *ids);
    if (labels)
        *labels = POOL_NEW(memory, int32_t, tokens->count);
    return LIST_PUSH(&memory->arena, reader->made.examples,
                     (example){ids, labels ? *labels : ids, (int64_t)tokens->count});
}

static bool check_tokenizer(const record_reader *reader)
{
    return reader->rules.tokenizer ||
           refuse(reader->encoder.memory->error,
                  "this record needs a model's tokenizer; name one, as in --tokenizer=gpt2");
}

bool record_reader_add_text(record_reader *reader, span source, bool starts, bool ends)
{
    reader->tokens.count = 0;
    reader->encoder.continues = !starts;
    bool encoded =
        check_tokenizer(reader) &&
        document_encode(&reader->encoder, source, starts,
                        ends && reader->rules.tokenizer->end_of_text >= 0, &reader->tokens);
    reader->encoder.continues = false;
    return encoded && add_example(reader, &reader->tokens, NULL);
}

static bool read_string(pool *scratch, const json_t *record, const char *key, span *bytes)
{
    const json_t *found = json_object_get(record, key);
    if (!json_is_string(found))
        return refuse(scratch->error, "\"%s\" is %.60s, but must be a string", key,
                      json_shown(scratch, found));
    *bytes = json_bytes(scratch, json_string_value(found), json_string_length(found));
    return true;
}

/* The two are encoded as one text, so a token that has some of each belongs to the completion. */
static bool add_completion(record_reader *reader, span prompt, span completion, bool ends,
                           pool *scratch)
{
    text joined = {.memory = &scratch->arena};
    text_append(&joined, (const char *)prompt.bytes, prompt.size);
    text_append(&joined, (const char *)completion.bytes, completion.size);
    token_list start = {.memory = scratch};
    token_list whole = {.memory = scratch};
    int32_t *labels;
    if (!document_encode(&reader->encoder, prompt, true, false, &start) ||
        !document_encode(&reader->encoder,
                         (span){(const unsigned char *)text_string(&joined), joined.length}, true,
                         ends, &whole) ||
        !add_example(reader, &whole, &labels))
        return false;
    bool is_prompt = true;
    for (size_t i = 0; i < whole.count; i++) {
        is_prompt &= i < start.count && start.ids[i] == whole.ids[i];
        labels[i] = is_prompt ? NO_TARGET : whole.ids[i];
    }
    return true;
}

/* As in lm-evaluation-harness, a choice follows its question after a space. */
static bool add_question(record_reader *reader, const json_t *record, pool *scratch)
{
    question asked;
    if (!reader->rules.takes_questions)
        return refuse(scratch->error,
                      "this is a multiple-choice question, which only `nanogpt eval` reads");
    if (!question_read(scratch, record, &asked))
        return false;
    size_t length = strlen(asked.text);
    size_t kept = length;
    while (kept && isspace((unsigned char)asked.text[kept - 1]))
        kept--;
    for (int i = 0; i < asked.choice_count; i++) {
        const char *gap = kept < length || asked.choices[i][0] == ' ' ? asked.text + kept : " ";
        const char *rest = pool_format(scratch, "%s%s", gap, asked.choices[i]);
        if (!add_completion(reader, json_bytes(scratch, asked.text, kept),
                            json_bytes(scratch, rest, strlen(rest)), false, scratch))
            return false;
        if (!example_targets(&reader->made.examples.items[reader->made.examples.count - 1]))
            return refuse(scratch->error, "choice %d adds no token to the question", i + 1);
        choice noted = {.is_first = i == 0, .is_right = i == asked.answer};
        for (const char *at = asked.choices[i]; *at; at++)
            noted.characters += (*at & 0xc0) != 0x80;
        LIST_PUSH(&reader->encoder.memory->arena, reader->made.choices, noted);
    }
    return true;
}

static bool add_conversation(record_reader *reader, json_t *record, pool *scratch)
{
    dialogue read;
    if (!conversation_read(scratch, record, &read))
        return false;
    if (!reader->chat)
        reader->chat = chat_format_new(reader->encoder.memory, reader->rules.tokenizer);
    token_list tokens = {.memory = scratch};
    const bool *is_answer =
        reader->chat ? chat_encode_example(reader->chat, read.chat, read.is_learnt, &tokens) : NULL;
    int32_t *labels;
    if (!is_answer || !add_example(reader, &tokens, &labels))
        return false;
    for (size_t i = 0; i < tokens.count; i++)
        labels[i] = is_answer[i] ? tokens.ids[i] : NO_TARGET;
    return true;
}

/* The numbers of a list that must be as long as input_ids, but for those of padding. A record that
 * lacks the list leaves `out` empty. */
static bool read_numbers(const json_t *record, const char *key, int64_t limit, token_list *out)
{
    const json_t *list = json_object_get(record, key);
    const json_t *attended = json_object_get(record, "attention_mask");
    size_t count = json_array_size(json_object_get(record, "input_ids"));
    if (has(record, key) && (!json_is_array(list) || json_array_size(list) != count))
        return refuse(out->memory->error, "\"%s\" must be a list with a number for each token",
                      key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        int64_t number;
        bool is_integer = json_read_integer(item, &number);
        bool is_ignored = number == IGNORED_LABEL && strcmp(key, "labels") == 0;
        if (!is_integer || ((number < 0 || number >= limit) && !is_ignored))
            return refuse(
                out->memory->error,
                "number %zu of \"%s\" is %.30s, but must be an integer from 0 to %" PRId64, i + 1,
                key, json_shown(out->memory, item), limit - 1);
        if (!json_is_array(attended) || json_is_truthy(json_array_get(attended, i)))
            token_list_add(out, is_ignored ? NO_TARGET : (int32_t)number);
    }
    return true;
}

static bool add_ids(record_reader *reader, const json_t *record, pool *scratch)
{
    enum { IDS, LABELS, ATTENDED, COMPLETION, ASSISTANT, LIST_COUNT };
    static const char *const keys[] = {"input_ids", "labels", "attention_mask", "completion_mask",
                                       "assistant_masks"};
    token_list lists[LIST_COUNT];
    for (int i = 0; i < LIST_COUNT; i++) {
        lists[i] = (token_list){.memory = scratch};
        if (!read_numbers(record, keys[i], i <= LABELS ? reader->rules.vocab_size : 2, &lists[i]))
            return false;
    }
    if (!lists[LABELS].count && !lists[COMPLETION].count && !lists[ASSISTANT].count)
        return add_example(reader, &lists[IDS], NULL);
    int32_t *labels;
    if (!add_example(reader, &lists[IDS], &labels))
        return false;
    for (size_t at = 0; at < lists[IDS].count; at++) {
        labels[at] = lists[lists[LABELS].count ? LABELS : IDS].ids[at];
        for (int mask = COMPLETION; mask <= ASSISTANT; mask++)
            labels[at] = lists[mask].count && !lists[mask].ids[at] ? NO_TARGET : labels[at];
    }
    return true;
}

static bool refuse_form(pool *scratch, json_t *record)
{
    text keys = {.memory = &scratch->arena};
    const char *key;
    const json_t *item;
    json_object_foreach (record, key, item)
        text_printf(&keys, "%s\"%s\"%s", keys.length ? ", " : "", key,
                    json_is_null(item) ? " (null)" : "");
    return refuse(
        scratch->error,
        "the record has %.300s, but needs \"messages\", \"conversations\", \"instruction\" "
        "and \"output\", \"prompt\" and \"completion\", \"text\", or \"input_ids\"",
        keys.length ? keys.data : "no keys");
}

bool record_reader_add(record_reader *reader, json_t *record, pool *scratch)
{
    record_form form = record_form_of(record);
    if (form == RECORD_UNKNOWN)
        return refuse_form(scratch, record);
    if (form == RECORD_IDS)
        return add_ids(reader, record, scratch);
    if (!check_tokenizer(reader))
        return false;
    if (form == RECORD_QUESTION)
        return add_question(reader, record, scratch);
    if (form == RECORD_CONVERSATION)
        return add_conversation(reader, record, scratch);
    span first;
    span second;
    if (form == RECORD_TEXT)
        return read_string(scratch, record, "text", &first) &&
               record_reader_add_text(reader, first, true, true);
    return read_string(scratch, record, "prompt", &first) &&
           read_string(scratch, record, "completion", &second) &&
           add_completion(reader, first, second, true, scratch);
}
