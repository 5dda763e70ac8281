/* Reads a question, its choices, and which of them is right. */
#include "apps/lm/data/questions.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_OF(record, ...) first_of(record, (const char *const[]){__VA_ARGS__, NULL})

static const json_t *first_of(const json_t *record, const char *const *keys)
{
    for (; *keys; keys++) {
        const json_t *found = json_object_get(record, *keys);
        if (found && !json_is_null(found))
            return found;
    }
    return NULL;
}

static const json_t *choices_of(const json_t *record)
{
    return FIRST_OF(record, "choices", "endings", "options");
}

bool record_is_question(const json_t *record)
{
    return choices_of(record) != NULL;
}

static int index_in(const json_t *list, const json_t *wanted)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), wanted))
            return (int)i;
    return -1;
}

/* What a letter from A, or a string of digits from 0, would mean. Otherwise -1. */
static long spelt_index(const char *spelt)
{
    if (isalpha((unsigned char)spelt[0]) && !spelt[1])
        return toupper((unsigned char)spelt[0]) - 'A';
    return spelt[0] && !spelt[strspn(spelt, "0123456789")] ? strtol(spelt, NULL, 10) : -1;
}

static bool read_answer(pool *scratch, const json_t *record, const json_t *texts, question *result)
{
    const json_t *answer = FIRST_OF(record, "answer", "answerKey", "label", "gold");
    const json_t *labels = json_object_get(choices_of(record), "label");
    int64_t index;
    if (!json_read_integer(answer, &index))
        index = -1;
    if (json_is_string(answer)) {
        int quoted = index_in(texts, answer);
        index = labels ? index_in(labels, answer) : spelt_index(json_string_value(answer));
        if (index >= result->choice_count || index < 0)
            index = quoted;
        else if (!labels && quoted >= 0 && quoted != index)
            return refuse(scratch->error,
                          "the answer %.60s is both a choice's text and another's place; give an "
                          "integer, counted from 0",
                          json_shown(scratch, answer));
    }
    result->answer = (int)index;
    return (index >= 0 && index < result->choice_count) ||
           refuse(scratch->error,
                  "the answer is %.60s, but must be a choice's number from 0 to %d, its letter or "
                  "its text",
                  json_shown(scratch, answer), result->choice_count - 1);
}

bool question_read(pool *scratch, const json_t *record, question *result)
{
    const json_t *texts = choices_of(record);
    texts = json_is_object(texts) ? json_object_get(texts, "text") : texts;
    *result = (question){json_string_value(FIRST_OF(record, "question", "prompt", "query", "ctx")),
                         POOL_NEW(scratch, const char *, json_array_size(texts)),
                         .choice_count = (int)json_array_size(texts)};
    if (!result->text || !result->text[strspn(result->text, " \t\r\n")])
        return refuse(scratch->error, "the record has choices, but no text as its \"question\"");
    if (result->choice_count < 2)
        return refuse(scratch->error, "the choices must be a list of at least two strings");
    for (int i = 0; i < result->choice_count; i++) {
        result->choices[i] = json_string_value(json_array_get(texts, (size_t)i));
        if (!result->choices[i] || !result->choices[i][0])
            return refuse(scratch->error, "choice %d is empty, or not a string", i + 1);
    }
    return read_answer(scratch, record, texts, result);
}
