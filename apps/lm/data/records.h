/* Turns each form of record into examples. */
#pragma once

#include "apps/lm/data/examples.h"
#include "apps/lm/template/chat.h"

typedef enum {
    RECORD_UNKNOWN,
    RECORD_IDS,
    RECORD_CONVERSATION,
    RECORD_COMPLETION,
    RECORD_TEXT,
    RECORD_QUESTION,
} record_form;

/* Of a record that has the keys of several, the first of the above. It takes NULL. */
record_form record_form_of(const json_t *record);

/* With `takes_any_json`, a lone file that starts with no known record becomes a text, whatever its
 * name. Returns a warning if such a file's name and contents disagree, or else NULL. */
const char *corpus_settle_form(pool *memory, corpus *files, bool takes_any_json);

/* For one thread at a time. */
typedef struct {
    example_rules rules;
    token_encoder encoder;
    chat_format *chat; /* made for the first conversation */
    token_list tokens;
    example_set made;
} record_reader;

record_reader *record_reader_new(pool *memory, example_rules rules);
/* It may change the record. */
bool record_reader_add(record_reader *reader, json_t *record, pool *scratch);
/* A text, or a piece of one. */
bool record_reader_add_text(record_reader *reader, span source, bool starts, bool ends);
