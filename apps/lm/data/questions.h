/* Multiple-choice records, under the keys that MMLU, ARC and HellaSwag use. */
#pragma once

#include "apps/common/json.h"

typedef struct {
    const char *text;
    const char **choices;
    int choice_count, answer;
} question;

bool record_is_question(const json_t *record);
bool question_read(pool *scratch, const json_t *record, question *result);
